"""Block scales and groups on a real GPU, against float64: through a Client and PyTorch's operators."""

from contextlib import closing

import pytest

from gemmtune import Client
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.model import Baseline, Choice, Problem, Result, Settings
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.solution import NO_LT_KERNEL, TRITON
from gemmtune.tuner.devices import open_runtime
from gemmtune.tuner.generated.binaries import FOLDER_VARIABLE
from gemmtune.tuner.providers import DISABLING_VARIABLE, Providers
from gemmtune.tuner.tuner import Tuner
from tests.support.torch_layers import Layer
from tests.support.tuned_gpu import assert_near

WORKSPACE_BYTES = 32 << 20
BEATEN = Baseline(version="any", time_us=1000, is_beaten=True)
BLOCKS = {"scale_a": "block2d", "scale_b": "block"}
ROWS, CANARY = 64, 7

# K=2304 has 18 blocks, so its 128x128 table is padded. The outputs end within a block.
PADDED, UNPADDED = (Problem.linear(8, k, 304, "f8e4m3", **BLOCKS) for k in (2304, 1024))
EXPERTS = {
    "bf16": Problem.linear(ROWS, 528, 208, "bf16", groups=6),
    "f16": Problem.linear(ROWS, 528, 208, "f16", groups=6),
    "fp8 rows": Problem.linear(ROWS, 528, 208, "f8e4m3", groups=6, scale_a="row", scale_b="row"),
    "fp8 blocks": Problem.linear(ROWS, 640, 208, "f8e4m3", groups=6, **BLOCKS),
}
SEARCHED = [PADDED, EXPERTS["bf16"]]
# A search compiles for many seconds, so these get their first proposal.
PROPOSED = [UNPADDED, PADDED.with_n(1), PADDED.with_n(3), *list(EXPERTS.values())[1:]]
ROUTINGS = [
    (11, 22, 32, 43, 54, 64),
    (0, 0, 64, 64, 64, 64),  # one expert has everything
    (0, 1, 1, 18, 18, 64),
    (0, 0, 0, 0, 0, 64),
    (3, 3, 20, 21, 37, 37),  # rows after the last offset
]
BAD_OFFSETS = [
    (64, 0, 64, 0, 64, 0),
    (50, 40, 30, 20, 10, 5),
    (10, 20, 65, 100, 1000, 2**31 - 1),
    (-5, -(2**31), 2**31 - 1, -1, 70, 3),
]


@pytest.fixture(scope="module")
def kernel_folder(tmp_path_factory):
    return str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="module")
def results(gpu, torch, kernel_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(DISABLING_VARIABLE)
        patch.setenv(FOLDER_VARIABLE, kernel_folder)
        runtime = open_runtime(gpu)
        runtime.make_current()
        with closing(Providers(gpu, runtime)) as providers:
            if not providers.lt.target.arch.startswith("sm_90") or TRITON not in providers.others:
                pytest.skip("PyTorch has block scales only on sm_90, and groups need Triton")
            found = {problem: first_proposal(providers, problem) for problem in PROPOSED}
            providers.compile([each.best.solution for each in found.values()])
            with Tuner(gpu) as tuner:
                return found | {problem: tuner.tune(problem, Settings(budget_s=0.5)) for problem in SEARCHED}


def first_proposal(providers, problem):
    with closing(providers.plan(TRITON, problem)) as plan:
        solution = plan.space(WORKSPACE_BYTES, [], exhaustive=True).propose()
    times = {"time_us": 5, "default_time_us": 5}
    best = Choice(workspace_limit_bytes=WORKSPACE_BYTES, solution=solution, is_default=False, **times)
    place = {"problem": problem, "target": providers.lt.target}
    return Result(**place, solution=NO_LT_KERNEL, is_default=True, verified=True, best=best, **times)


@pytest.fixture
def client(gpu, results, kernel_folder, tmp_path, monkeypatch):
    """Every result counts as having beaten PyTorch, so that it is applied there too."""
    monkeypatch.delenv(DISABLING_VARIABLE)
    monkeypatch.setenv(FOLDER_VARIABLE, kernel_folder)
    beating = [each.model_copy(update={"pytorch": BEATEN}) for each in results.values()]
    write_snapshot(Snapshot.of(beating), tmp_path / "snapshot.jsonl")
    with Client(tmp_path / "snapshot.jsonl", device=gpu) as client:
        yield client


@pytest.fixture
def gt(client):
    from gemmtune.integrations import torch as gt

    gt.install(client, eager="always")
    yield gt
    gt.uninstall()
    gt.use()


def assert_all_hit(client):
    stats = client.stats()
    assert (stats.hits, stats.fallbacks) == (stats.calls, {}), stats


def on_gpu(torch, ends):
    return torch.tensor(ends, dtype=torch.int32, device="cuda")


def run_between_canaries(torch, client, layer, ends):
    """The output, whose rows held the canary before."""
    dtype = layer.x.dtype if layer.scale_x is None else torch.bfloat16
    memory = torch.full((9, len(layer.x), layer.weight.shape[1]), CANARY, dtype=dtype, device="cuda")
    client.linear(layer.x, layer.weight, out=memory[4], offsets=on_gpu(torch, ends), **layer.scales)
    assert (memory[:4] == CANARY).all()
    assert (memory[5:] == CANARY).all()
    return memory[4]


def by_pytorch(torch, layer, way, offsets=None):
    functional, weight = torch.nn.functional, layer.weight.mT
    recipes, factors = functional.ScalingType, (layer.x, weight)
    scale_x, scale_weight, half = layer.scale_x, layer.scale_weight, {"out_dtype": torch.bfloat16}
    return {
        "_scaled_mm": lambda: torch._scaled_mm(*factors, scale_x, scale_weight.T, **half),
        "F.scaled_mm": lambda: functional.scaled_mm(
            *factors, scale_x, recipes.BlockWise1x128, scale_weight.T, recipes.BlockWise128x128
        ),
        "_grouped_mm": lambda: torch._grouped_mm(*factors, offs=offsets),
        "F.grouped_mm": lambda: functional.grouped_mm(*factors, offs=offsets),
        "_scaled_grouped_mm": lambda: torch._scaled_grouped_mm(
            *factors, scale_x, scale_weight, offsets, **half
        ),
        "F.scaled_grouped_mm": lambda: functional.scaled_grouped_mm(
            *factors, scale_x, recipes.RowWise, scale_weight, recipes.RowWise, offs=offsets
        ),
    }[way]


def captured(torch, product):
    """Gives a function that replays it. A capture fails if anything waits for the GPU."""
    product()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = product()

    def replay():
        out.fill_(CANARY)
        graph.replay()
        return out

    return replay


def test_a_search_checks_its_winner_and_races_pytorch(results):
    experts = results[EXPERTS["bf16"]]
    assert (experts.has_lt_kernel, experts.best.solution.provider) == (False, TRITON)
    assert results[PADDED].has_lt_kernel
    assert all(results[problem].verified for problem in SEARCHED)
    assert experts.pytorch is not None


@pytest.mark.parametrize(("tokens", "is_tuned"), [(8, True), (1, True), (3, True), (12, False), (5, False)])
def test_a_client_runs_block_scales_at_any_token_count(torch, client, tokens, is_tuned):
    layer = Layer(torch, PADDED.with_n(tokens), "cuda")
    layer.scale_weight[:, 18:] = torch.nan  # no kernel may use the padding
    unpadded = layer.scale_weight[:, :18]
    assert_near(
        client.matmul(layer.x, layer.weight.T, scale_a=layer.scale_x, scale_b=unpadded.T), layer.expected()
    )
    replay = captured(torch, lambda: client.linear(layer.x, layer.weight, **layer.scales))
    assert_near(replay(), layer.expected())
    stats = client.stats()
    assert (stats.hits if is_tuned else stats.misses, stats.calls, stats.fallbacks) == (3, 3, {})


@pytest.mark.parametrize("sizes", [(4, 128, 304), (8, 96, 64), (8, 2304, 64)], ids=str)
def test_one_block_of_k_or_of_rows_is_right(torch, client, sizes):
    layer = Layer(torch, Problem.linear(*sizes, "f8e4m3", **BLOCKS), "cuda")
    unpadded = layer.scale_weight[:, : layer.scale_x.shape[1]]
    out = client.linear(layer.x, layer.weight, scale_x=layer.scale_x, scale_weight=unpadded)
    assert_near(out, layer.expected())


@pytest.mark.parametrize("kind", EXPERTS)
def test_a_client_runs_hard_routings_at_any_count_of_rows_in_the_range(torch, client, kind):
    for rows in (ROWS, 41):
        layer = Layer(torch, EXPERTS[kind].with_n(rows), "cuda")
        for routing in ROUTINGS:
            ends = [min(end, rows) for end in routing]
            out = run_between_canaries(torch, client, layer, ends)
            assert_near(out[: ends[-1]], layer.expected(ends))
            assert (out[ends[-1] :] == CANARY).all()
        assert (run_between_canaries(torch, client, layer, [0] * 6) == CANARY).all()
    assert_all_hit(client)
    assert client.stats().tuned == 2 * (len(ROUTINGS) + 1)


@pytest.mark.parametrize("kind", EXPERTS)
def test_bad_offsets_write_nothing_outside_the_output(torch, client, kind):
    for rows in (ROWS, 41):
        layer = Layer(torch, EXPERTS[kind].with_n(rows), "cuda")
        for ends in BAD_OFFSETS:
            run_between_canaries(torch, client, layer, ends)
    assert_all_hit(client)


def test_an_untuned_range_runs_a_generated_default(torch, client):
    layer, ends = Layer(torch, EXPERTS["bf16"].with_n(70), "cuda"), (0, 1, 1, 18, 18, 70)
    assert_near(run_between_canaries(torch, client, layer, ends), layer.expected(ends))
    assert client.stats().misses == 1


def assert_replays_follow_the_offsets(torch, layer, product, offsets):
    replay = captured(torch, product)
    for ends in ROUTINGS:
        offsets.copy_(on_gpu(torch, ends))
        assert_near(replay()[: ends[-1]], layer.expected(ends))


@pytest.mark.parametrize("kind", EXPERTS)
def test_a_clients_graph_follows_its_offsets(torch, client, kind):
    layer, offsets = Layer(torch, EXPERTS[kind], "cuda"), on_gpu(torch, ROUTINGS[0])
    assert_replays_follow_the_offsets(
        torch, layer, lambda: client.linear(layer.x, layer.weight, offsets=offsets, **layer.scales), offsets
    )
    assert_all_hit(client)


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        ("bf16", "_grouped_mm"),
        ("bf16", "F.grouped_mm"),
        ("f16", "_grouped_mm"),
        ("fp8 rows", "_scaled_grouped_mm"),
        ("fp8 rows", "F.scaled_grouped_mm"),
    ],
)
def test_pytorchs_grouped_operators_are_reached(torch, gt, kind, way):
    fewer, ends = Layer(torch, EXPERTS[kind].with_n(41), "cuda"), (0, 1, 1, 18, 18, 41)
    out = by_pytorch(torch, fewer, way, on_gpu(torch, ends))()
    assert gt.stats().tuned == 1, gt.stats()
    assert_near(out, fewer.expected(ends))
    layer, offsets = Layer(torch, EXPERTS[kind], "cuda"), on_gpu(torch, ROUTINGS[0])
    assert_replays_follow_the_offsets(torch, layer, by_pytorch(torch, layer, way, offsets), offsets)
    assert gt.stats().tuned == 3


@pytest.mark.parametrize(
    ("problem", "way"),
    [(UNPADDED, "_scaled_mm"), (UNPADDED, "F.scaled_mm"), (PADDED, "F.scaled_mm")],
    ids=str,
)
def test_pytorchs_block_scaled_operators_are_reached(torch, gt, problem, way):
    layer = Layer(torch, problem, "cuda")
    product, expected = by_pytorch(torch, layer, way), layer.expected()
    assert_near(product(), expected)
    assert_near(captured(torch, product)(), expected)
    assert gt.stats().tuned == 3, gt.stats()
    gt.uninstall()
    assert_near(product(), expected)  # so PyTorch itself takes these tables, and reads them as we do


@pytest.mark.parametrize(
    ("problem", "way"), [(EXPERTS["bf16"], "_grouped_mm"), (UNPADDED, "_scaled_mm")], ids=["groups", "blocks"]
)
def test_compiled_code_is_reached(torch, gt, caplog, problem, way):
    torch.compiler.reset()
    layer, ends = Layer(torch, problem, "cuda"), ROUTINGS[2] if problem.groups else None
    compiled = torch.compile(by_pytorch(torch, layer, way, ends and on_gpu(torch, ends)), fullgraph=True)
    for _ in range(3):
        assert_near(compiled(), layer.expected(ends))
    assert (gt.stats().tuned, "gemmtune fails" in caplog.text) == (3, False), gt.stats()


def test_pytorch_raises_its_own_errors_for_what_our_kernels_could_run(torch, gt):
    one, three, dense = (
        Layer(torch, each, "cuda") for each in (PADDED.with_n(1), PADDED.with_n(3), UNPADDED)
    )
    experts, offsets = Layer(torch, EXPERTS["bf16"], "cuda"), on_gpu(torch, ROUTINGS[0])
    scaled, half = (dense.x, dense.weight.T), {"out_dtype": torch.bfloat16}
    unaligned = experts.x.new_zeros(ROWS, 532)[:, :528]
    calls = [
        by_pytorch(torch, one, "F.scaled_mm"),
        by_pytorch(torch, three, "F.scaled_mm"),
        lambda: torch._scaled_mm(*scaled, dense.scale_x, dense.scale_weight.T, use_fast_accum=True, **half),
        lambda: torch._scaled_mm(*scaled, dense.scale_x.contiguous(), dense.scale_weight.T, **half),
        lambda: torch._grouped_mm(unaligned, experts.weight.mT, offsets),
        lambda: torch._grouped_mm(experts.x, experts.weight.mT, offsets.long()),
    ]

    def errors():
        for call in calls:
            with pytest.raises((RuntimeError, ValueError)) as error:
                call()
            yield error.type, str(error.value)[:100]

    installed = list(errors())
    assert gt.stats().calls == 0
    gt.uninstall()
    assert installed == list(errors())


def test_an_unpadded_table_is_left_to_pytorch_by_name(torch, gt):
    layer = Layer(torch, PADDED, "cuda")
    # PyTorch reads past the end of this table, so there must be memory behind it.
    layer.scale_weight = layer.scale_weight.view(-1)[: 3 * 18].view(3, 18)
    by_pytorch(torch, layer, "_scaled_mm")()
    [kind] = gt.stats().untunable
    assert ("need padding" in kind, gt.stats().tuned) == (True, 0)
