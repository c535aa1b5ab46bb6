"""The checker against NumPy's real product, and against that product spoiled in known ways."""

import ctypes
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.model import Problem
from gemmtune.tuner import checking
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.check_inputs import scalars_for_checking
from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.runner import Rejected

CPU = open_library(Device("cpu"))


class Spoiled:
    def __init__(self, kernel, spoil):
        self.solution, self._kernel, self._spoil = kernel.solution, kernel, spoil

    def launch(self, a, b, c, d, *rest):
        self._kernel.launch(a, b, c, d, *rest)
        self._spoil(d)


def check(problem, *, computed=None, spoil=lambda d: None):
    """Check a kernel for `problem` that really computes it with the changes in `computed`."""
    alpha, beta = scalars_for_checking(problem)
    plan = CPU.plan(problem.replace(**{"alpha": alpha, "beta": beta} | (computed or {})))
    # The checker sets each launch's alpha and beta, unless this kernel is to have its own.
    scalars = CPU.plan(problem) if {"alpha", "beta"} & set(computed or ()) else plan
    with closing(Buffers(CPU.runtime, 0, problem, 0)) as buffers:
        plan.set_vectors(buffers.vectors())
        return checking.Checker(problem, buffers).check(scalars, Spoiled(plan.default(0), spoil), 0)


def poke(offset, value):
    def spoil(d):
        ctypes.c_float.from_address(d + 4 * offset).value = value

    return spoil


@st.composite
def problems(draw):
    m, n, k = (draw(st.sampled_from([1, 2, 17, 251, 300, 520])) for _ in range(3))
    batch, padding = draw(st.integers(1, 3)), draw(st.sampled_from([0, 3]))
    packed = Problem(
        m=m, n=n, k=k, dtype="f32", trans_a=draw(st.sampled_from("NT")), trans_b=draw(st.sampled_from("NT"))
    )
    interleaved = {"ldd": batch * (m + padding), "stride_d": m + padding}
    return Problem(
        **packed.model_dump(include={"m", "n", "k", "trans_a", "trans_b"}),
        **draw(st.sampled_from([{"ldd": m + padding}, interleaved])),
        dtype=draw(st.sampled_from(["f32", "f64"])),
        batch=batch,
        lda=packed.lda + padding,
        stride_b=draw(st.sampled_from([0, None])),
        alpha=draw(st.sampled_from([1, 3])),
        beta=draw(st.sampled_from([0, 1])),
        in_place=draw(st.booleans()),
        epilogue=draw(st.sampled_from(["none", "bias", "relu", "gelu_bias"])),
    )


@settings(max_examples=40)
@given(problems(), st.sampled_from([20_000, 1 << 22]))
def test_a_right_product_passes_in_any_layout(problem, piece_elements):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "_PIECE_ELEMENTS", piece_elements)
        checked = check(problem)
    assert checked.error <= checked.tolerance < 0.05


@pytest.mark.parametrize(("row", "column"), [(0, 0), (599, 699), (300, 3), (3, 400)])
def test_one_wrong_element_anywhere_is_found(row, column, monkeypatch):
    monkeypatch.setattr(checking, "_PIECE_ELEMENTS", 200_000)
    with pytest.raises(Rejected, match=rf"D\[{row}, {column}\] of batch entry 0 is 9"):
        check(Problem(m=600, n=700, k=16, dtype="f32"), spoil=poke(row + 600 * column, 9))


@pytest.mark.parametrize(
    ("fields", "computed", "message"),
    [
        ({}, {"n": 39}, "left unwritten"),
        ({}, {"k": 4095}, "is .*, not"),
        ({"m": 16, "n": 1, "k": 700_001}, {"k": 700_000}, "is .*, not"),
        ({"alpha": 1.0001, "beta": 1}, {"alpha": 1}, "is .*, not"),
        ({"beta": 1e-9, "in_place": True}, {"beta": 0}, "is .*, not"),
        ({"epilogue": "relu_bias"}, {"epilogue": "relu"}, "is .*, not"),
        ({"epilogue": "gelu"}, {"epilogue": "relu"}, "is .*, not"),
        ({"m": 64, "k": 64}, {"trans_a": "T"}, "is .*, not"),
        ({"batch": 2}, {"stride_a": 0}, "batch entry 1"),
    ],
)
def test_a_kernel_that_computes_something_else_is_caught(fields, computed, message):
    with pytest.raises(Rejected, match=message):
        check(Problem(**{"m": 50, "n": 40, "k": 4096, "dtype": "f32"} | fields), computed=computed)


@pytest.mark.parametrize(
    ("offset", "place"), [(-1, "before D"), (12 * 4 + 10, "after D"), (11, "padding of D")]
)
def test_a_write_outside_the_output_is_caught(offset, place):
    with pytest.raises(Rejected, match=place):
        check(Problem(m=10, n=5, k=8, ldd=12, dtype="f32"), spoil=poke(offset, 0))


def test_an_f32_kernel_that_rounds_like_tf32_is_caught():
    def keep_ten_bits(d):
        np.ctypeslib.as_array((ctypes.c_uint32 * 400).from_address(d))[:] &= 0xFFFFE000

    with pytest.raises(Rejected):
        check(Problem(m=20, n=20, k=512, dtype="f32"), spoil=keep_ten_bits)


def test_every_piece_is_compared_where_beta_may_select_other_code(monkeypatch):
    monkeypatch.setattr(checking, "_PIECE_ELEMENTS", 400)
    launches = count(1)

    def spoil_the_launch_with_a_beta_of_one(d):
        if next(launches) == 3:
            poke(40 * 15, 99)(d)

    with pytest.raises(Rejected, match=r"D\[0, 15\]"):
        check(Problem(m=40, n=80, k=8, dtype="f32", beta=1), spoil=spoil_the_launch_with_a_beta_of_one)
