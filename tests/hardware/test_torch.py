import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gemmtune import Client
from gemmtune.tuner.devices import open_library
from tests.support.tuned_gpu import DOWN, HIDDEN, TOKENS, UP, WIDTH, assert_near, kernels_of


@pytest.fixture
def gt(torch):
    from gemmtune.integrations import torch as gt

    yield gt
    gt.use()


@pytest.fixture
def client(gpu, tuned_db):
    with Client(tuned_db, device=gpu) as client:
        yield client


@pytest.fixture
def plain(torch):
    nn = torch.nn
    layers = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH, bias=False))
    return layers.to("cuda", torch.bfloat16)


@pytest.fixture
def model(gt, plain, client):
    return gt.enable(copy.deepcopy(plain), client)


@pytest.fixture
def x(torch):
    return torch.randn(1, TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16)


@pytest.fixture
def stored_kernels(torch, gpu, client):
    """What the two stored solutions launch when they are run without the client."""
    memory = [torch.zeros(80 << 20, dtype=torch.uint8, device="cuda") for _ in range(3)]
    source, out, workspace = (block.data_ptr() for block in memory)
    names = set()
    with closing(open_library(gpu)) as library:
        for problem in (UP, DOWN):
            with closing(library.plan(problem)) as plan:
                kernel = plan.rebuild(client.dispatcher.refresher.index.find(problem).solution, 80 << 20)
                plan.set_vectors({"bias": source})
                names |= kernels_of(
                    torch, lambda k=kernel: k.launch(source, source, out, out, workspace, 80 << 20, 0)
                )
    assert names
    return names


def test_the_recorder_sees_the_problems_that_were_tuned(gt, torch, plain, x):
    with torch.inference_mode(), gt.record() as recording:
        plain(x)
    assert [demand.problem.key for demand in recording.demands] == [UP.key, DOWN.key]


def test_the_profiler_sees_the_tuned_kernels(torch, model, plain, x, stored_kernels):
    with torch.inference_mode():
        assert stored_kernels <= kernels_of(torch, lambda: model(x))
        assert not stored_kernels <= kernels_of(torch, lambda: plain(x))
        assert_near(model(x), plain(x))


def test_a_graph_replays_the_tuned_kernels(torch, model, plain, client, x, stored_kernels):
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph):
            out = model(x)
        client.close()
        x.normal_()
        assert stored_kernels <= kernels_of(torch, graph.replay)
        assert_near(out, plain(x))


def test_a_capture_with_no_workspace_ready_goes_to_pytorch(torch, model, plain, x):
    with torch.no_grad():
        model(x)
        expected = plain(x)
        for stream in [torch.cuda.Stream() for _ in range(3)]:  # only one workspace is kept spare
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                out = model(x)
            graph.replay()
            assert_near(out, expected)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_runs_the_tuned_kernels(torch, model, plain, x, stored_kernels, mode):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, mode=mode)
    with torch.no_grad():
        for _ in range(3):
            assert_near(compiled(x.normal_()), plain(x))
        assert stored_kernels <= kernels_of(torch, lambda: compiled(x))


def test_gradients_under_autocast_are_pytorchs(torch, model, plain, client, x):
    for each in (model, plain):
        with torch.autocast("cuda", torch.bfloat16):
            each.float()(x.float()).square().sum().backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad, tolerance=2e-2)
    assert client.stats().hits == 2


def test_threads_run_one_model_on_their_own_streams(torch, model, plain, client, x):
    expected = plain(x).detach()
    torch.cuda.synchronize()

    def work(_):
        with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
            for out in [model(x) for _ in range(25)]:
                assert_near(out, expected)

    for _ in range(2):  # the second pool's threads take over the first one's handles
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    assert client.stats().hits == 400
