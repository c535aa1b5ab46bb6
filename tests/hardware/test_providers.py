"""Generated kernels and repacking on a real GPU: in the tuner's check, and wherever a client runs them."""

from contextlib import closing

import pytest
from more_itertools import unique_everseen

from benchmarks.kinds import KINDS, problem_of
from gemmtune import Client
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.errors import Unfit
from gemmtune.model import Baseline, Choice, Problem, Result, Settings
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.devices import open_runtime
from gemmtune.tuner.generated.binaries import FOLDER_VARIABLE
from gemmtune.tuner.generated.variant import Variant
from gemmtune.tuner.providers import DISABLING_VARIABLE, Providers
from gemmtune.tuner.repack.pieces import can_divide_k
from gemmtune.tuner.repack.space import unwrap
from gemmtune.tuner.tuner import Tuner
from tests.support.tuned_gpu import assert_near, kernels_of

WORKSPACE_BYTES = 32 << 20
# Few enough tiles for a split, and edges within a tile.
SMALL = {"m": 208, "n": 40, "k": 2064}
ODD = {"m": 203, "n": 37, "k": 2061}
UP, DOWN = Problem.linear(24, 4096, 203, "bf16", bias=True), Problem.linear(24, 203, 512, "bf16")


@pytest.fixture(scope="module")
def providers(gpu, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(DISABLING_VARIABLE)
        patch.setenv(FOLDER_VARIABLE, str(tmp_path_factory.mktemp("kernels")))
        runtime = open_runtime(gpu)
        runtime.make_current()
        with closing(Providers(gpu, runtime)) as providers:
            yield providers


@pytest.fixture(scope="module")
def tuner(gpu, providers):
    with Tuner(gpu) as tuner:
        yield tuner


def proposals(providers, name, problem, *, exhaustive=False):
    if name not in providers.others:
        pytest.skip(providers.availability().refusals[name])
    try:
        with closing(providers.plan(name, problem)) as plan:
            return iter(plan.space(WORKSPACE_BYTES, [], exhaustive=exhaustive).propose, None)
    except Unfit as refusal:
        pytest.skip(str(refusal))


def way_of(solution):
    tiling = Variant.parse(solution.name).tiling
    first = tiling.has_loaders and tiling.first
    return tiling.is_for_one_token, tiling.loads, first, tiling.split > 1 and tiling.join


def kinds_with(sizes, *left_out):
    fixed = ("m", "lda", "ldd", *left_out)
    wanted = {kind: each for kind, each in KINDS.items() if each.keys().isdisjoint(fixed)}
    return [
        pytest.param(Problem(**{"dtype": "bf16", "trans_a": "T"} | each | sizes), id=kind)
        for kind, each in wanted.items()
    ]


ONE_TOKEN = [
    pytest.param(Problem.linear(1, k, 1001, dtype, bias=True), id=f"one token, {dtype}")
    for k, dtype in ((4160, "bf16"), (2061, "f16"), (4160, "f8e4m3"))
]
LAYOUTS = [pytest.param(problem_of(kind), id=kind) for kind in KINDS if "ldd" in KINDS[kind]]


@pytest.mark.parametrize(
    "problem", [*kinds_with(SMALL), *kinds_with(ODD, "compute_type"), *LAYOUTS, *ONE_TOKEN]
)
def test_each_way_of_the_template_is_right_and_repeats_its_bits(providers, tuner, problem):
    ways = list(unique_everseen(proposals(providers, "triton", problem, exhaustive=True), key=way_of))
    providers.compile(ways)
    assert ways
    assert [tuner.check(problem, each, WORKSPACE_BYTES) for each in ways] == [None] * len(ways)


def test_a_last_tile_that_moves_back_adds_to_c_only_once(providers, tuner):
    problem = Problem(m=1000, n=75, k=528, dtype="f16", trans_a="T", beta=1, in_place=True, epilogue="bias")
    tilings = {each: Variant.parse(each.name).tiling for each in proposals(providers, "triton", problem)}
    moving = [each for each, tiling in tilings.items() if tiling.uses_maps and tiling.n < problem.n]
    if not (ways := list(unique_everseen(moving, key=way_of))):
        pytest.skip("this GPU has no tensor maps")
    providers.compile(ways)
    assert [tuner.check(problem, each, WORKSPACE_BYTES) for each in ways] == [None] * len(ways)


@pytest.mark.parametrize(
    "problem", [*kinds_with(ODD), *kinds_with(ODD | {"m": 40_003, "n": 600, "k": 72})[:4]]
)
def test_repacking_is_right(providers, tuner, problem):
    if (first := next(proposals(providers, "repack", problem), None)) is None:
        pytest.skip("the library has no kernel for the pieces")
    assert tuner.check(problem, first, WORKSPACE_BYTES) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "f16"},
        {"trans_a": "N"},
        {"d_type": "f32"},
        {"epilogue": "relu_bias", "bias_type": "f32"},
        {"dtype": "f8e4m3"},
    ],
    ids=str,
)
def test_repacking_along_k_is_right(providers, tuner, fields):
    problem = Problem(**{"dtype": "bf16", "trans_a": "T"} | fields | {"m": 523, "n": 517, "k": 70_003})
    if not can_divide_k(problem, can_round=providers.lt.runtime.can_round):
        pytest.skip("this GPU's copies do not round")
    divided = next(each for each in proposals(providers, "repack", problem) if unwrap(each)[0].k < problem.k)
    assert tuner.check(problem, divided, WORKSPACE_BYTES) is None


def test_an_odd_vocabulary_gains_from_another_provider(providers, tuner):
    result = tuner.tune(Problem.linear(16, 1024, 30_001, "bf16"), Settings(budget_s=0.5))
    assert result.best.time_us < result.time_us
    assert not [each for each in result.rejections if result.saw_fail(each.solution)]


@pytest.fixture(scope="module")
def snapshot(providers, tmp_path_factory):
    """A generated kernel for the first layer, and a repacking for the second."""
    results = []
    for name, problem in (("triton", UP), ("repack", DOWN)):
        best = Choice(
            workspace_limit_bytes=WORKSPACE_BYTES,
            solution=next(proposals(providers, name, problem)).model_copy(
                update={"workspace_bytes": 8 << 20}
            ),
            is_default=False,
            time_us=5,
            default_time_us=1000,
        )
        with closing(providers.lt.plan(problem)) as plan:
            lt = {
                "solution": plan.default(0).solution,
                "is_default": True,
                "time_us": 1000,
                "default_time_us": 1000,
            }
        beaten = Baseline(version="any", time_us=1000, is_beaten=True)
        results.append(
            Result(
                problem=problem, target=providers.lt.target, **lt, verified=True, best=best, pytorch=beaten
            )
        )
    write_snapshot(Snapshot.of(results), path := tmp_path_factory.mktemp("snapshot") / "snapshot.jsonl")
    return path


@pytest.mark.parametrize("mode", ["eager", "graph", "compiled"])
@pytest.mark.parametrize("way", ["client", "enable", "install"])
def test_they_run_wherever_a_client_does(torch, gpu, snapshot, way, mode, monkeypatch):
    from gemmtune.integrations import torch as gt

    if (way, mode) == ("client", "compiled"):
        pytest.skip("a Client's own calls cannot be traced")
    up, down = torch.nn.Linear(4096, 203), torch.nn.Linear(203, 512, bias=False)
    model = torch.nn.Sequential(up, down).to("cuda", torch.bfloat16).requires_grad_(False)
    x = torch.randn(24, 4096, device="cuda", dtype=torch.bfloat16)
    expected = (x.double() @ up.weight.double().T + up.bias.double()) @ down.weight.double().T
    monkeypatch.setenv("GEMMTUNE_EAGER", "always")
    with (
        Client(snapshot, device=gpu) as client,
        torch._inductor.config.patch(shape_padding=False, comprehensive_padding=False),
    ):
        try:
            if way == "install":
                gt.install(client)
            step = {
                "client": lambda x: client.linear(client.linear(x, up.weight, up.bias), down.weight),
                "enable": model if way != "enable" else gt.enable(model, client),
                "install": model,
            }[way]
            outputs = []
            run = _runner(torch, mode, step, x, outputs)
            names = kernels_of(torch, run)
        finally:
            gt.uninstall()
            gt.use()
        assert_near(outputs[-1], expected)
        assert client.stats().fallbacks == {}
    assert "gemmtune_gemm" in names
    assert "gemmtune_copy" in names or gpu.kind == "hip"


def test_where_bits_must_not_change_the_first_product_waits_for_its_kernel(
    torch, snapshot, monkeypatch, tmp_path
):
    from gemmtune.integrations import torch as gt

    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    shapes = ((24, 4096), (203, 4096), (203,))
    x, weight, bias = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)
    try:
        gt.install(snapshot, eager="always")
        first, second = (torch.nn.functional.linear(x, weight, bias) for _ in range(2))
        stats = gt.stats()
    finally:
        gt.uninstall()
        gt.use()
    assert torch.equal(first, second)
    assert (stats.tuned, stats.fallbacks, len(list(tmp_path.glob("*.kernel")))) == (2, {}, 1)


def _runner(torch, mode, step, x, outputs):
    if mode == "compiled":
        torch.compiler.reset()
        step = torch.compile(step)
    if mode != "graph":
        return lambda: outputs.append(step(x))
    step(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs.append(step(x))
    return graph.replay
