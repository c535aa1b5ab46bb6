import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from gemmtune import Client
from gemmtune.client import BadOperand
from gemmtune.client.stream_contexts import MAX_UNOWNED
from tests.hardware.architectures import FP8_ROWS, FP8_SCALAR, expected_of
from tests.support.tuned_gpu import DOWN, HIDDEN, TOKENS, UP, WIDTH, assert_near

# NumPy alone, so that the library is the one that gemmtune finds by itself.
ANOTHER_PROCESS = f"""
import ml_dtypes, numpy as np, sys, gemmtune
random = np.random.default_rng(0).standard_normal
x, weight = (random((rows, {HIDDEN})).astype(ml_dtypes.bfloat16) for rows in ({TOKENS}, {WIDTH}))
with gemmtune.Client(sys.argv[1], timeout_s=60) as client:
    expected = x.astype("f4") @ weight.astype("f4").T
    error = client.linear(x, weight).astype("f4") - expected
    assert np.linalg.norm(error) < 1e-2 * np.linalg.norm(expected)
    print(client.stats().model_dump_json())
"""


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OnlyInterface:
    def __init__(self, tensor):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__


@pytest.fixture
def client(gpu, tuned_db):
    with Client(tuned_db, device=gpu) as client:
        yield client


@pytest.fixture
def random(torch):
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, device="cuda").to(dtype)


def test_tuned_layers_are_confirmed_and_right(client, random):
    x, weight, bias = random(TOKENS, WIDTH), random(HIDDEN, WIDTH), random(HIDDEN)
    assert_near(client.linear(x, weight, bias), x.double() @ weight.double().T + bias)
    assert not client.solve(UP).is_default
    assert client.stats().model_dump(include={"hits", "misses", "rejections"}) == {
        "hits": 2,
        "misses": 0,
        "rejections": {},
    }


def test_a_result_is_served_to_a_client_in_another_process(tuned_db, start_server):
    server = start_server(db=tuned_db)
    printed = subprocess.check_output([sys.executable, "-c", ANOTHER_PROCESS, server.url])
    assert json.loads(printed)["hits"] == 1


def test_stored_results_verify(tuned_db, cli):
    assert [line["status"] for line in cli("verify", "--db", tuned_db, "--json").objects] == ["valid"] * 2


@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyInterface])
def test_either_protocol_alone_is_enough(client, torch, random, wrap):
    a, b, out = (random(*shape, dtype=torch.float16) for shape in ((3, 40, 24), (56, 24), (3, 40, 56)))
    client.matmul(wrap(a), wrap(b.T), wrap(out))
    assert_near(out, a.double() @ b.double().T)


@pytest.mark.parametrize("k", [64, 0])
def test_alpha_beta_bias_and_activation_apply(client, random, k):
    a, b, c, bias = random(48, k), random(k, 80), random(48, 96)[:, :80], random(80)
    out = client.matmul(a, b, alpha=0.5, beta=2, c=c, bias=bias, activation="relu")
    assert_near(out, (0.5 * a.double() @ b.double() + 2 * c + bias).relu())


def test_a_misaligned_operand_misses_and_is_right(client, random):
    x, weight = random(TOKENS * HIDDEN + 1)[1:].view(TOKENS, HIDDEN), random(WIDTH, HIDDEN)
    assert_near(client.linear(x, weight), x.double() @ weight.double().T)
    assert client.stats().misses == 1


@pytest.mark.parametrize("per_row", [False, True])
def test_scales_belong_to_their_operands(client, torch, random, per_row):
    if (kind := FP8_ROWS if per_row else FP8_SCALAR) not in expected_of(client.target).supported:
        pytest.skip(f"{client.target.arch} need not support {kind}")
    x, weight = (random(rows, 128, dtype=torch.float8_e4m3fn) for rows in (32, 64))
    for _ in ("checked", "repeated"):
        of_x, of_weight = (torch.rand(rows if per_row else 1, 1, device="cuda") + 1 for rows in (32, 64))
        out = client.linear(x, weight, scale_x=of_x, scale_weight=of_weight)
        assert_near(out, (x.double() * of_x) @ (weight.double() * of_weight).T)


def test_threads_launch_on_their_own_streams_at_once(client, torch, random):
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            x, weight = random(TOKENS, HIDDEN), random(WIDTH, HIDDEN)
            for out in [client.linear(x, weight) for _ in range(50)]:
                assert_near(out, x.double() @ weight.double().T)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert client.stats().hits == 200


def test_a_graph_needs_no_warm_up_on_its_stream_and_outlives_the_client(client, torch, random):
    x, weight, graph = random(TOKENS, HIDDEN), random(WIDTH, HIDDEN), torch.cuda.CUDAGraph()
    client.linear(x, weight)
    with torch.cuda.graph(graph):
        out = client.linear(x, weight)
    assert client.solve(DOWN)
    client.close()
    x.normal_()
    graph.replay()
    assert_near(out, x.double() @ weight.double().T)


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_threads_come_and_go_while_another_captures(client, torch, random, mode):
    threads, graph = MAX_UNOWNED + 4, torch.cuda.CUDAGraph()
    x, weight, outs = random(TOKENS, HIDDEN), random(WIDTH, HIDDEN), random(threads + 2, TOKENS, WIDTH)
    streams, together = [torch.cuda.Stream() for _ in range(threads + 1)], Barrier(threads, timeout=20)

    def work(index):
        client.linear(x, weight, out=outs[index], stream=streams[index])

    with torch.cuda.graph(graph, capture_error_mode=mode):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda index: (work(index), together.wait()), range(threads)))
        with ThreadPoolExecutor(1) as pool:  # this call frees what the others have left
            pool.submit(work, threads).result()
        client.linear(x, weight, out=outs[-1])
    graph.replay()
    torch.cuda.synchronize()
    for out in outs:
        assert_near(out, x.double() @ weight.double().T)


def test_a_finished_threads_workspace_is_freed_only_after_its_work(gpu, tuned_db, torch, random):
    threads = MAX_UNOWNED + 4
    x, weight, outs = random(TOKENS, HIDDEN), random(WIDTH, HIDDEN), random(threads + 1, TOKENS, WIDTH)
    stream, together = torch.cuda.Stream(), Barrier(threads, timeout=20)
    torch.cuda.synchronize()

    def work(index):
        client.linear(x, weight, out=outs[index], stream=stream)
        together.wait()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)  # GPU cycles; the stream is still busy when the threads have ended
        client.linear(x, weight, out=outs[index], stream=stream)

    with Client(tuned_db, device=gpu, workspace="1GiB") as client:
        client.linear(x, weight, out=outs[-1])
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
        assert not stream.query()
        free_bytes = torch.cuda.mem_get_info()[0]
        client.linear(x, weight, out=outs[-1])
        assert stream.query()
        assert round((torch.cuda.mem_get_info()[0] - free_bytes) / 2**30) == 4
    for out in outs:
        assert_near(out, x.double() @ weight.double().T)


def test_a_client_starts_from_its_local_copy_with_the_service_down(gpu, tuned_db, start_server, random):
    server, x, weight = start_server(db=tuned_db), random(TOKENS, HIDDEN), random(WIDTH, HIDDEN)
    Client(server.url, device=gpu).close()
    server.stop()
    with Client(server.url, device=gpu, timeout_s=1) as client:
        assert_near(client.linear(x, weight), x.double() @ weight.double().T)
        assert client.stats().hits == 1


def test_closing_gives_the_memory_back(gpu, tuned_db, torch, random):
    x, weight, out = random(TOKENS, HIDDEN), random(WIDTH, HIDDEN), random(TOKENS, WIDTH)
    free_bytes = []
    for _ in range(5):
        with Client(tuned_db, device=gpu) as client:
            client.linear(x, weight, out=out)
        free_bytes.append(torch.cuda.mem_get_info()[0])
    assert free_bytes[0] - free_bytes[-1] < 32 << 20


def test_the_cpus_client_refuses_gpu_memory(tuned_db, random):
    with Client(tuned_db, device="cpu") as client, pytest.raises(BadOperand, match="another device"):
        client.matmul(np.ones((4, 4), "f4"), random(4, 4).float())
