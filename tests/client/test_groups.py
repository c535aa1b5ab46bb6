"""Grouped products through the Client, on the CPU backend."""

from importlib.util import find_spec

import numpy as np
import pytest

from gemmtune import Client, Problem
from gemmtune.client import BadOperand
from tests.client.cpu import DEFAULT, TUNED, assert_close, random, tuned
from tests.support import lacking

EXPERTS = Problem.linear(tokens=16, in_features=12, out_features=7, dtype="f32", groups=3)
WEIGHTS = random(3, 7, 12)


def ends(*values):
    return np.array(values, "int32")


def expected(x, offsets, unwritten=np.nan):
    out = np.full((len(x), 7), unwritten, "float32")
    for weight, start, end in zip(WEIGHTS, (0, *offsets), offsets, strict=False):
        out[start:end] = x[start:end] @ weight.T
    return out


@pytest.mark.parametrize("offsets", [ends(5, 9, 16), ends(0, 16, 16), ends(0, 0, 0), ends(2, 2, 11)], ids=str)
def test_each_group_multiplies_its_rows_and_the_rest_stay(client_with, launched, offsets):
    client, x = client_with(tuned(EXPERTS)), random(16, 12)
    outputs = np.full((3, 16, 7), 7, "float32")
    client.linear(x, WEIGHTS, offsets=offsets, out=outputs[0])
    client.matmul(x, WEIGHTS.transpose(0, 2, 1), outputs[1], offsets=offsets)
    client.run(EXPERTS, WEIGHTS, x, outputs[2], offsets=offsets)
    for out in outputs:
        assert_close(out, expected(x, offsets, unwritten=7))
    assert (launched, client.stats().tuned) == ([TUNED] * 3, 3)


def test_every_count_of_rows_in_the_range_runs_its_result_at_its_own_size(client_with, launched):
    client = client_with(tuned(EXPERTS))
    for rows in (9, 16, 12, 9, 17, 8):
        x, memory = random(rows, 12), np.full((20, 7), 7, "float32")
        client.linear(x, WEIGHTS, offsets=ends(3, 4, 20), out=memory[:rows])  # the last offset is too large
        assert_close(memory[:rows], expected(x, ends(3, 4, rows)))
        assert (memory[rows:] == 7).all()
    assert launched == [TUNED] * 4 + [DEFAULT] * 2
    assert client.solve(EXPERTS.with_n(11)).problem.n == 16


def test_weights_may_lie_either_way_apart_or_all_in_one_place(client_with):
    client, x, offsets = client_with(), random(2, 8, 12), ends(5, 9, 16)
    wanted = expected(x.reshape(16, 12), offsets)
    apart = np.repeat(WEIGHTS, 2, axis=0)[::2]
    assert_close(client.linear(x, apart, offsets=offsets), wanted.reshape(2, 8, 7))
    assert_close(client.matmul(x.reshape(16, 12), WEIGHTS.transpose(0, 2, 1).copy(), offsets=offsets), wanted)
    assert_close(client.linear(x, np.broadcast_to(WEIGHTS[0], (3, 7, 12)), offsets=offsets), x @ WEIGHTS[0].T)
    assert_close(client.linear(x[0, 0], WEIGHTS, offsets=ends(0, 1, 1)), WEIGHTS[1] @ x[0, 0])


def test_without_rows_nothing_runs_and_without_k_the_groups_rows_are_zero(client_with):
    client, out = client_with(), np.ones((4, 7), "float32")
    assert client.linear(random(0, 12), WEIGHTS, offsets=ends(0, 0, 0)).shape == (0, 7)
    client.linear(random(4, 0), random(3, 7, 0), offsets=ends(1, 1, 3), out=out)
    assert (out[:, 0].tolist(), client.stats().calls) == ([0, 0, 0, 1], 0)


def test_a_repeated_call_reads_its_own_offsets(client_with):
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    from torch import from_numpy

    client = client_with(tuned(EXPERTS))
    for offsets in (ends(5, 9, 16), ends(0, 1, 16), ends(2, 2, 10), ends(9, 9, 10), ends(1, 2, 16)):
        x = random(offsets[-1], 12)
        out = client.linear(from_numpy(x), from_numpy(WEIGHTS), offsets=from_numpy(offsets))
        assert_close(out.numpy(), expected(x, offsets))
    with pytest.raises(BadOperand, match="offsets: must be 3"):
        client.linear(from_numpy(x), from_numpy(WEIGHTS), offsets=from_numpy(offsets[:2]))


X, OFFSETS = random(16, 12), ends(5, 9, 16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.linear(X, WEIGHTS, offsets=OFFSETS.astype("f4")), "offsets: holds f32, but must be i32"),
        (lambda c: c.linear(X, WEIGHTS, offsets=OFFSETS.astype("i8")), "offsets: must be an array of int32"),
        (lambda c: c.linear(X, WEIGHTS, offsets=OFFSETS.astype(">i4")), "offsets: big-endian"),
        (lambda c: c.linear(X, WEIGHTS, offsets=ends(0, 5, 9, 16)), "offsets: must be 3 contiguous"),
        (lambda c: c.linear(X, WEIGHTS, offsets=OFFSETS.repeat(2)[::2]), "offsets: must be 3 contiguous"),
        (lambda c: c.linear(X, WEIGHTS[:0], offsets=ends()), "at least one group"),
        (lambda c: c.linear(X, WEIGHTS[0], offsets=OFFSETS), r"\(groups, out_features, 12\)"),
        (lambda c: c.linear(X, WEIGHTS), r"\(out_features, 12\)"),
        (lambda c: c.linear(X, WEIGHTS, random(7), offsets=OFFSETS), "takes no bias"),
        (lambda c: c.linear(random(12, 16).T, WEIGHTS, offsets=OFFSETS), "rows must be contiguous"),
        (lambda c: c.linear(random(2, 9, 12)[:, :8], WEIGHTS, offsets=OFFSETS), "evenly spaced"),
        (lambda c: c.matmul(X[None], random(3, 12, 7), offsets=OFFSETS), r"b of \(groups, k, out\)"),
        (lambda c: c.matmul(X, WEIGHTS, offsets=OFFSETS), "has 7 rows, but a has 12 columns"),
        (lambda c: c.run(EXPERTS, WEIGHTS, X, random(16, 7)), "offsets: is needed"),
        (lambda c: c.run(EXPERTS, WEIGHTS, X, random(16, 7), offsets=OFFSETS[:2]), "offsets: holds 8 bytes"),
        (lambda c: c.run(EXPERTS, WEIGHTS[:2], X, random(16, 7), offsets=OFFSETS), "a: holds 672 bytes"),
        (lambda c: c.run(EXPERTS, WEIGHTS, X, random(16, 7), offsets=OFFSETS.ctypes.data + 1), "aligned"),
    ],
)
def test_what_does_not_fit_is_refused_before_a_launch(client_with, launched, call, message):
    with pytest.raises(BadOperand, match=message):
        call(client_with())
    assert not launched


def test_solve_tunes_a_range_once(tmp_path):
    with Client(tmp_path / "results.db", device="cpu") as client:
        first, second = (client.solve(EXPERTS.with_n(rows), wait_s=0.2) for rows in (11, 14))
        assert (first.problem.n, first.created_at) == (16, second.created_at)
        assert_close(client.linear(X, WEIGHTS, offsets=OFFSETS), expected(X, OFFSETS))
        assert client.stats().misses == 0
