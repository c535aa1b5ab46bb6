"""The template's arithmetic and its count of split K's parts, in Triton's interpreter."""

import os
from concurrent.futures import ProcessPoolExecutor
from itertools import count, repeat
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import pytest

from gemmtune.model import Problem
from gemmtune.tuner import repeatability
from gemmtune.tuner.checking import Checker
from gemmtune.tuner.generated.variant import Tiling
from gemmtune.tuner.runner import Rejected

WHOLE = Tiling(m=32, n=16, k=32, stages=2)
SPLIT = Tiling(m=16, n=16, k=32, stages=2, split=3, first="b")
ODD = Problem(m=37, n=19, k=101, dtype="f16", trans_a="T")
SMALL = Problem.linear(5, 96, 16, "f16")
BLOCKS = {"dtype": "f8e4m3", "d_type": "f16", "scale_a": "block2d", "scale_b": "block"}
KINDS = {
    "odd sizes": ODD,
    "NN, aligned": Problem(m=40, n=8, k=104, dtype="f16"),
    "NT, padded": ODD.replace(trans_a="N", trans_b="T", lda=44, ldb=21, ldd=38, ldc=38),
    "TT, with C apart": ODD.replace(trans_b="T", ldb=None, alpha=2, beta=1, ldc=40),
    "in place, to f32": ODD.replace(beta=1, in_place=True, c_type="f32", d_type="f32"),
    "a batch with one A": SMALL.replace(batch=3, stride_a=0, alignment=2),
    "bias and ReLU": ODD.replace(epilogue="relu_bias", bias_type="f32"),
    "GELU": SMALL.replace(epilogue="gelu_bias"),
    "more columns than a band": Problem(m=9, n=270, k=20, dtype="f16"),
    "fp8": Problem.linear(5, 128, 24, "f8e4m3", d_type="f16"),
    "fp8 with row scales": Problem.linear(
        19, 100, 21, "f8e4m3", b_type="f8e5m2", d_type="f16", scale_a="row", scale_b="row", bias=True
    ),
    "block scales, with a padded table": Problem.linear(5, 300, 140, **BLOCKS),
    "blocks of rows in both": Problem.linear(19, 200, 21, **BLOCKS | {"scale_a": "block"}, bias=True),
    "128 by 128 in B": Problem.linear(131, 140, 9, **BLOCKS | {"scale_a": "block", "scale_b": "block2d"}),
    "groups": Problem.linear(20, 96, 20, "f16", groups=2),
    "more groups than rows, NN and padded": Problem(
        m=9, n=3, k=96, dtype="f16", groups=5, ldd=11, stride_a=900
    ),
    "groups with a scale each": Problem.linear(4, 96, 8, "f8e4m3", d_type="f16", groups=2),
    "groups with row scales": Problem.linear(
        19, 96, 8, **BLOCKS | {"scale_a": "row", "scale_b": "row"}, groups=2
    ),
    "groups with block scales": Problem.linear(4, 140, 8, **BLOCKS, groups=2),
}


@pytest.fixture(scope="module")
def in_interpreter(triton):
    with patch.dict(os.environ, TRITON_INTERPRET="1"), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(int).result()  # starts the process while the variable is set
        os.environ.pop("TRITON_INTERPRET")
        yield lambda *call: pool.submit(*call).result()


def _error(problem, tiling, arch):
    from tests.providers.interpreter import interpreted

    with interpreted(problem, tiling, arch) as (problem, _, buffers, plan, kernel):
        checked = Checker(problem, buffers).check(plan, kernel, kernel.solution.workspace_bytes)
        return checked.error / checked.tolerance


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("tiling", "arch"), [(WHOLE, "gfx942"), (SPLIT, "gfx950")], ids=["whole", "split"])
def test_it_passes_the_tuners_check(in_interpreter, kind, tiling, arch):
    if KINDS[kind].batch > 1 or KINDS[kind].n > 100:  # the grid's last axis has another use
        tiling = tiling.model_copy(update={"split": 1})
    assert in_interpreter(_error, KINDS[kind], tiling, arch) <= 1


@pytest.mark.parametrize("kind", ["odd sizes", "bias and ReLU", "a batch with one A", "fp8 with row scales"])
def test_so_does_its_way_for_one_token(in_interpreter, kind):
    assert in_interpreter(_error, KINDS[kind].with_n(1), Tiling(m=8, n=1, k=64, stages=1), "gfx942") <= 1


def _outputs_after(leftovers):
    """For each pair of words in the counter: the output, and the words that the launch leaves."""
    from tests.providers.interpreter import interpreted

    with interpreted(SMALL, SPLIT, "sm_80") as (_, _, buffers, _, kernel):
        workspace, d, outputs = buffers.regions["workspace"], buffers.regions["d"], []
        for words in leftovers:
            buffers.tile(workspace, np.array(words, np.int64))
            buffers.fill(d, 0xFF)
            buffers.launch(kernel, 0, workspace.size_bytes)
            output, left = np.empty(d.size_bytes // 2, np.float16), np.empty(2, np.int64)
            buffers.read(d.pointer, output)
            buffers.read(workspace.pointer + workspace.size_bytes - left.nbytes, left)
            outputs.append((output.tolist(), left.tolist()))
        return outputs


def test_whatever_was_left_in_the_counters_the_bits_are_the_same_and_the_counters_end_at_zero(in_interpreter):
    leftovers = [(0, 0), (1, 0), (2, 2), (-1, -1), (-2, 1), (0, 2), (256, 257), (2**62 + 1, 2**40 + 2)]
    clean, *others = in_interpreter(_outputs_after, leftovers)
    assert np.isfinite(clean[0]).all()
    assert clean[1] == [0, 0]
    assert all(each == clean for each in others)


def _verdict(fault):
    from gemmtune.tuner.generated import kernel as launching
    from tests.providers.interpreter import interpreted

    with (
        interpreted(SMALL, SPLIT, "sm_80") as (_, runtime, buffers, _, kernel),
        patch.multiple(repeatability, _MOST_OUTPUTS=2, _ROUNDS=1),
        patch.object(launching, "_TICKETS", repeat(257) if fault == "one ticket" else launching._TICKETS),
    ):
        if fault == "a lost part":  # in the fourth launch
            whole, launches = kernel._launch, count(1)
            partly = kernel._launcher(kernel._shape._replace(blocks=(1, 2, 1)))
            kernel._launch = lambda stream: (partly if next(launches) == 4 else whole)(stream)
        try:
            repeatability.require_same_bits(runtime, buffers, kernel)
        except Rejected as rejected:
            return rejected.detail
    return "same bits"


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("", "same bits"), ("one ticket", "after an aborted launch"), ("a lost part", "over many launches")],
)
def test_the_check_of_its_bits_passes_it_and_catches_faulty_ones(in_interpreter, fault, verdict):
    assert verdict in in_interpreter(_verdict, fault)
