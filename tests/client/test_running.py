import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gemmtune import Client, GemmtuneError, Problem, Solution
from gemmtune.client import BadOperand, stream_contexts
from gemmtune.model import Choice
from tests.client.cpu import CPU, DEFAULT, LAYER, TUNED, assert_close, random, run_layer, tuned
from tests.factories import H100


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(array):
    room = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    room[...] = array
    return room


def test_a_stored_solution_is_the_one_that_runs(client_with, launched):
    client = client_with(tuned())
    run_layer(client)
    assert launched == [TUNED]
    assert (client.stats().hits, client.stats().misses) == (1, 0)
    assert client.solve(LAYER).solution.name == TUNED


def test_an_untuned_problem_runs_the_default_with_one_warning(client_with, launched, caplog):
    client = client_with()
    run_layer(client)
    run_layer(client)
    assert launched == [DEFAULT] * 2
    assert client.stats().misses == 2
    assert len(caplog.records) == 1
    assert client.solve(LAYER) is None


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (tuned(name="from another release"), "unknown"),
        (tuned(target=H100), "stale"),
        (tuned(verified=False), "unverified"),
        (tuned(solution=Solution(name=TUNED, workspace_bytes=1)), "workspace"),
        (tuned(solution=Solution(index=3)), "unknown"),
    ],
)
def test_a_doubtful_result_gives_the_default_one_warning_and_a_count(
    client_with, launched, caplog, result, reason
):
    client = client_with(result)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_layer, [client] * 3))
    assert launched == [DEFAULT] * 3
    assert client.stats().rejections == {reason: 3}
    [warning] = caplog.messages
    assert reason in warning


def test_an_unchecked_result_runs_when_allowed(client_with):
    assert client_with(tuned(verified=False), allow_unverified=True).solve(LAYER)


def test_a_winner_that_needs_too_much_workspace_gives_way_to_its_alternative(client_with):
    modest = Choice(
        workspace_limit_bytes=0,
        solution=Solution(name=TUNED),
        is_default=False,
        time_us=45,
        default_time_us=50,
    )
    result = tuned(solution=Solution(name="greedy", workspace_bytes=1 << 30), alternatives=(modest,))
    assert client_with(result).solve(LAYER).solution.name == TUNED


def test_a_solution_that_fails_to_launch_is_replaced_by_the_default(client_with, tuned_launch_fails):
    client = client_with(tuned())
    run_layer(client)
    assert client.stats().rejections == {"launch_failed": 1}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (random(5, 6), random(6, 7)),
        (random(6, 5).T, random(7, 6).T),
        (random(5, 9)[:, :6], random(6, 10)[:, 3:]),
        (random(3, 5, 6), random(3, 6, 7)),
        (random(2, 3, 5, 6), random(6, 7)),
        (random(5, 6), random(3, 6, 7)),
        (random(5, 3, 6).swapaxes(0, 1), random(1, 6, 7)),
        (random(6), random(6, 7)),
        (random(4, 5, 6), random(6)),
        (random(6), random(6)),
        (random(1, 1), random(1, 1)),
        (random(0, 6), random(6, 7)),
        (random(0, 5, 6), random(6, 7)),
        (random(5, 0), random(0, 7)),
        (random(3, 5, 0), random(3, 0, 7)),
        (random(5, 6, dtype="float64"), random(6, 7, dtype="float64")),
    ],
    ids=lambda array: "x".join(map(str, array.shape)),
)
def test_matmul_agrees_with_numpy(client_with, a, b):
    assert_close(client_with().matmul(a, b), a @ b)


@pytest.mark.parametrize(
    "x", [random(12), random(2, 3, 12), random(4, 3, 12)[:, -1:], random(4, 3, 12)[:, :2], random(2, 0, 12)]
)
def test_linear_takes_any_leading_dimensions(client_with, x):
    weight, bias = random(7, 12), random(7)
    expected = np.maximum(x @ weight.T + bias, 0)
    assert_close(client_with().linear(x, weight, bias, activation="relu"), expected)


@pytest.mark.parametrize("k", [6, 0])
def test_alpha_beta_and_bias_apply_and_padding_is_left_alone(client_with, k):
    a, b, c, bias = random(5, k), random(k, 7), random(5, 11)[:, :7], random(7)
    padded = np.full((5, 9), np.nan, "float32")
    client = client_with()
    for alpha, beta in ((2, 3), (-1, 0.5)):  # one key, so one plan
        client.matmul(a, b, padded[:, :7], alpha=alpha, beta=beta, c=c, bias=bias)
        assert_close(padded[:, :7], alpha * a @ b + beta * c + bias)
    assert np.isnan(padded[:, 7:]).all()


def test_beta_without_c_adds_to_the_output(client_with):
    a, b, out = random(5, 6), random(6, 7), random(5, 7)
    problem = Problem(m=7, n=5, k=6, dtype="f32", beta=1, in_place=True)
    client = client_with(tuned(problem))
    assert_close(client.matmul(a, b, out.copy(), beta=1), a @ b + out)
    assert client.stats().hits == 1


def test_the_pointers_real_alignment_is_part_of_the_key(client_with, launched):
    x, weight = misaligned(random(5, 12)), random(7, 12)
    client_with(tuned()).linear(x, weight)
    client_with(tuned(LAYER.replace(alignment=4))).linear(x, weight)
    assert launched == [DEFAULT, TUNED]


def test_dlpack_alone_is_enough(client_with):
    a, b, out = random(6, 5).T, random(6, 9)[:, 2:], random(5, 7)
    client_with().matmul(OnlyDLPack(a), OnlyDLPack(b), OnlyDLPack(out))
    assert_close(out, a @ b)


def test_run_takes_a_problem_with_arrays_or_addresses(client_with):
    problem = Problem(m=3, n=4, k=5, dtype="f32", trans_b="T", lda=6, alpha=2)
    a, b, d = random(5, 6), random(5, 4), random(4, 3)
    client_with().run(problem, a, b.ctypes.data, d)
    assert_close(d, 2 * b.T @ a[:, :3])


SQUARE = random(4, 4)
READ_ONLY = np.broadcast_to(random(4, 4), (4, 4))
CUBE = Problem(m=4, n=4, k=4, dtype="f32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.matmul(random(4, 5), SQUARE), "has 4 rows"),
        (lambda client: client.matmul(random(2, 4, 4), random(3, 4, 4)), "does not broadcast"),
        (lambda client: client.matmul(SQUARE, SQUARE, random(4, 5)), "out: has the shape"),
        (lambda client: client.matmul(SQUARE, SQUARE, SQUARE), "overlaps"),
        (lambda client: client.matmul(SQUARE, SQUARE, READ_ONLY), "read-only"),
        (lambda client: client.matmul(SQUARE, SQUARE, OnlyDLPack(READ_ONLY)), "read-?only"),
        (lambda client: client.matmul(SQUARE[::-1], SQUARE), "a: has a negative stride"),
        (lambda client: client.matmul(random(8, 8)[::2, ::2], SQUARE), "unit stride"),
        (lambda client: client.matmul(SQUARE.astype("uint8"), SQUARE), "a: unsigned"),
        (lambda client: client.matmul(SQUARE.astype(">f4"), SQUARE), "big-endian"),
        (lambda client: client.matmul([[1.0]], SQUARE), "a: a list has neither"),
        (lambda client: client.matmul(SQUARE, SQUARE, beta=1), "c: is needed"),
        (lambda client: client.matmul(SQUARE, SQUARE, beta=1, c=random(4)), "c: has the shape"),
        (lambda client: client.matmul(SQUARE, SQUARE, alpha=float("nan")), "alpha"),
        (lambda client: client.matmul(SQUARE, SQUARE, bias=random(3)), "bias: must be 4"),
        (lambda client: client.matmul(SQUARE, SQUARE, bias=random(4, 1)), "bias: must be 4"),
        (lambda client: client.matmul(SQUARE, SQUARE, scale_a=random(3)), "scale_a: must be 4"),
        (lambda client: client.matmul(SQUARE, SQUARE, activation="swish"), "activation"),
        (lambda client: client.matmul(OnlyDLPack(SQUARE), SQUARE), "out: is needed"),
        (lambda client: client.linear(SQUARE, random(3, 5)), "weight: must have"),
        (lambda client: client.run(CUBE, SQUARE, random(15), random(16)), "b: holds 60 bytes"),
        (lambda client: client.run(CUBE, SQUARE, SQUARE.astype("float64"), random(16)), "b: holds f64"),
        (lambda client: client.run(CUBE, SQUARE, 0, random(16)), "b: 0 is not an address"),
        (lambda client: client.run(CUBE, SQUARE, SQUARE, None), "d: is needed"),
        (
            lambda client: client.run(CUBE.replace(epilogue="bias"), SQUARE, SQUARE, random(16)),
            "bias: is needed",
        ),
    ],
)
def test_a_bad_operand_is_refused_by_name_and_nothing_runs(client_with, launched, call, message):
    with pytest.raises(BadOperand, match=message):
        call(client_with())
    assert not launched


def test_threads_share_a_client_without_mixing_their_arguments(client_with):
    client = client_with(tuned(LAYER.replace(epilogue="bias")))
    x, weight = random(5, 12), random(7, 12)

    def work(number):
        bias = np.full(7, number, "float32")
        for _ in range(50):
            assert_close(client.linear(x, weight, bias), x @ weight.T + number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert client.stats().hits == 200


def test_old_plans_make_room_for_new_ones(client_with, monkeypatch):
    monkeypatch.setattr(stream_contexts, "MAX_PREPARED", 3)
    client = client_with(tuned())
    for tokens in (5, 1, 2, 3, 4, 5):
        client.linear(random(tokens, 12), random(7, 12))
    assert len(client.dispatcher.context(0).prepared) == 3
    assert client.stats().hits == 2


def test_a_closed_client_says_so_and_keeps_its_counts(client_with):
    client = client_with(tuned())
    run_layer(client)
    client.close()
    with pytest.raises(GemmtuneError, match="closed"):
        run_layer(client)
    assert client.stats().hits == 1


def test_variables_stand_in_for_arguments(client_with, tmp_path, monkeypatch):
    client_with(tuned()).save(tmp_path / "saved.jsonl")
    monkeypatch.setenv("GEMMTUNE_DB", str(tmp_path / "saved.jsonl"))
    monkeypatch.setenv("GEMMTUNE_DEVICE", "CPU")
    assert Client().solve(LAYER).target == CPU
    monkeypatch.setenv("GEMMTUNE_DISABLE", "1")
    assert Client().solve(LAYER) is None
    monkeypatch.setenv("GEMMTUNE_REFRESH_S", "soon")
    with pytest.raises(GemmtuneError, match="refresh_s"):
        Client()


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys, gemmtune; gemmtune.Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "gemmtune.client" in loaded
    assert not loaded & {"sqlalchemy", "fastapi", "torch", "rocm", "nvmath", "cuda"}
