"""`install` and the race against PyTorch, on a real GPU."""

import time
from contextlib import closing
from functools import partial

import pytest

from gemmtune import Client
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.model import Baseline, Problem, Result, Settings
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.devices import open_library
from gemmtune.tuner.tuner import Tuner
from tests.support.torch_products import float_products, narrow_products
from tests.support.tuned_gpu import HIDDEN, TOKENS, WIDTH, assert_near, kernels_of

BEATEN = Baseline(version="any", time_us=1000, is_beaten=True)


@pytest.fixture
def gt(torch):
    from gemmtune.integrations import torch as gt

    yield gt
    gt.uninstall()
    gt.use()


@pytest.fixture
def install_for(gt, gpu, tmp_path):
    """Installs the library's default for all that a function multiplies, as if that had beaten PyTorch."""

    def install(function, fast_accum=BEATEN, **options):
        with gt.record() as recording:
            function()
        results = []
        with closing(open_library(gpu)) as library:
            for demand in recording.demands:
                with closing(library.plan(demand.problem)) as plan:
                    solution = plan.default(32 << 20).solution
                times = {
                    "time_us": 10,
                    "default_time_us": 10,
                    "pytorch": BEATEN,
                    "pytorch_fast_accum": fast_accum,
                }
                place = {"problem": demand.problem, "target": library.target}
                results.append(Result(**place, solution=solution, is_default=True, verified=True, **times))
        write_snapshot(Snapshot.of(tuple(results)), tmp_path / "snapshot.jsonl")
        gt.install(tmp_path / "snapshot.jsonl", **options)

    return install


@pytest.fixture
def model(torch):
    nn = torch.nn
    layers = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH, bias=False))
    return layers.to("cuda", torch.bfloat16).requires_grad_(False)


@pytest.fixture
def x(torch):
    return torch.randn(TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16)


def wait_for_a_pause(gt, torch):
    tiny = torch.ones(8, 8, device="cuda")
    before = gt.stats().pauses
    deadline_s = time.monotonic() + 30
    while time.monotonic() < deadline_s:
        tiny @ tiny
        if gt.stats().pauses > before:
            return
    pytest.fail("a host-bound loop with nothing to gain was never left to PyTorch")


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float32", "narrow"])
def test_every_form_of_product_gives_pytorchs_result(gt, torch, install_for, kind):
    if kind == "narrow":
        products = narrow_products(torch, "cuda")
    else:
        products = float_products(torch, "cuda", getattr(torch, kind))
    if kind == "bfloat16":
        a = torch.randn(32, 32, device="cuda").bfloat16()
        products["mm to f32"] = lambda: torch.mm(a, a, out_dtype=torch.float32)
        products["gelu"] = lambda: torch._addmm_activation(a[0], a, a, use_gelu=True)
    expected = {name: product() for name, product in products.items()}
    install_for(lambda: [product() for product in products.values()])
    for done, (name, product) in enumerate(products.items(), start=1):
        actual = product()
        assert (gt.stats().tuned, actual.dtype) == (done, expected[name].dtype), (name, gt.stats())
        assert_near(actual, expected[name])


def test_fast_accumulation_stays_with_pytorch_unless_it_was_raced(gt, torch, install_for):
    if torch.version.hip:
        pytest.skip("use_fast_accum changes nothing on ROCm")
    product = narrow_products(torch, "cuda")["row scales, fast"]
    install_for(product, fast_accum=None)
    product()
    assert (gt.stats().tuned, gt.stats().rejections) == (0, {"unraced": 1})


def test_pytorch_raises_its_own_errors_for_what_the_library_could_run(gt, torch):
    a = torch.ones(16, 64, device="cuda")
    a8, f8, one = a.to(torch.int8), a.to(torch.float8_e4m3fn), a[0, 0]
    gt.install()
    for call in (
        lambda: torch._int_mm(a8, a8.T),
        lambda: torch._scaled_mm(f8, f8[:8].T, one, one, out_dtype=torch.bfloat16),
        lambda: torch._scaled_mm(f8, f8.T, one, one, a[0, :16].half(), out_dtype=torch.bfloat16),
        lambda: torch.mm(a, a.T.cpu()),
    ):
        with pytest.raises((RuntimeError, ValueError)):
            call()
    assert gt.stats().calls == 0


def test_a_capture_during_a_pause_runs_kernels_that_were_never_warmed_up(gt, torch, gpu, tuned_db, model, x):
    expected, untuned_kernels = model(x), kernels_of(torch, lambda: model(x))
    gt.install(tuned_db)
    for stream in [torch.cuda.Stream() for _ in range(3)]:
        wait_for_a_pause(gt, torch)
        before, graph = gt.stats().tuned, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            out = model(x)
        assert gt.stats().tuned == before + 2
        graph.replay()
        assert_near(out, expected)
    assert kernels_of(torch, graph.replay) != untuned_kernels


def test_a_training_step_is_captured_with_its_backward_pass(gt, torch, install_for, model, x):
    parameters = list(model.requires_grad_().parameters())

    def step():
        return torch.autograd.grad(model(x).float().square().mean(), parameters)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        expected = step()
        install_for(step)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        gradients = step()
    graph.replay()
    assert (gt.stats().tuned, gt.stats().calls) == (5, 5)
    for actual, wanted in zip(gradients, expected, strict=True):
        assert_near(actual, wanted)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_is_reached(gt, torch, install_for, model, x, mode):
    torch.compiler.reset()
    hidden = model[:2](x[:192])  # Inductor would pad an odd token count
    expected, compiled = model[2](hidden), torch.compile(model[2], mode=mode)
    install_for(lambda: model[2](hidden), eager="never" if mode == "reduce-overhead" else "auto")
    for _ in range(3):
        assert_near(compiled(hidden), expected)
    assert gt.stats().tuned >= 1


@pytest.mark.parametrize("kind", ["fp8", "int8", "batched"])
def test_compiled_code_launches_each_kind_itself(gt, torch, install_for, caplog, kind):
    torch.compiler.reset()
    a, b = (4 * torch.randn(2, rows, 128, device="cuda", dtype=torch.bfloat16) for rows in (64, 256))
    scales = torch.rand(64, 1, device="cuda") + 1, torch.rand(1, 256, device="cuda") + 1
    fp8 = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn
    product, operands = {
        "fp8": (partial(torch._scaled_mm, out_dtype=a.dtype), (a[0].to(fp8), b[0].to(fp8).T, *scales)),
        "int8": (torch._int_mm, (a[0].to(torch.int8), b[0].to(torch.int8).T)),
        "batched": (torch.bmm, (a, b.mT)),
    }[kind]
    expected, compiled = product(*operands), torch.compile(lambda *operands: product(*operands))
    install_for(lambda: product(*operands))
    for _ in range(3):
        assert_near(compiled(*operands), expected)
    assert (gt.stats().tuned, "gemmtune fails" in caplog.text) == (3, False)


def test_a_recording_counts_each_replay(gt, torch, cli, tuned_db, model, x, tmp_path):
    gt.install(tuned_db, record=tmp_path / "workload.jsonl")
    model(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x)
    for _ in range(5):
        graph.replay()
    assert [line["calls"] for line in cli("shapes", tmp_path / "workload.jsonl", "--json").objects] == [7, 7]


def test_tuned_kernels_come_back_when_the_gpu_becomes_the_limit(gt, torch, install_for):
    large = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    install_for(lambda: large @ large)
    wait_for_a_pause(gt, torch)
    deadline_s = time.monotonic() + 30
    while not gt.stats().tuned and time.monotonic() < deadline_s:
        for _ in range(200):
            large @ large
    assert gt.stats().tuned


def test_a_step_is_compared_under_graphs(gt, gpu, tuned_db, model, x):
    with Client(tuned_db, device=gpu) as client:
        comparison = gt.compare(lambda: model(x), client, pairs=6, graph=True)
    assert comparison.tuned_calls == 2
    assert comparison.difference < 1e-2
    assert comparison.untuned_difference == 0


def test_pytorchs_own_call_is_raced_for_each_kind(torch, gpu):
    fp8 = "f8e4m3fnuz" if torch.version.hip else "f8e4m3"
    problems = [
        Problem.linear(48, 1024, 768, "bf16", bias=True),
        Problem.linear(48, 1024, 768, fp8, scale_a="row", scale_b="row"),
        Problem.linear(48, 1024, 768, fp8, bias=True),
        Problem.linear(48, 1024, 768, "i8"),
        Problem(m=256, n=64, k=128, batch=12, dtype="f16", trans_b="T", beta=1, in_place=True),
        Problem(m=2048, n=2048, k=2048, dtype="bf16"),
    ]
    with Tuner(gpu) as tuner:
        for problem in problems:
            result = tuner.tune(problem, Settings(budget_s=0.4))
            assert result.pytorch.version == torch.__version__, problem
            assert 0.5 < result.pytorch.time_us / result.default_time_us < 4, problem
            assert bool(result.pytorch_fast_accum) == (problem.a_type == "f8e4m3")
