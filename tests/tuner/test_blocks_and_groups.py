"""The check on block scales and groups: it catches every mutant, and refuses no right kernel."""

import ctypes
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from gemmtune.model import Problem, Settings, Solution
from gemmtune.tuner import routings
from gemmtune.tuner.arrays import NUMPY_TYPES
from gemmtune.tuner.backends.cpu.runtime import HostRuntime
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.checking import Checker
from gemmtune.tuner.devices import Device
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.timing import Stopwatch, Timer
from gemmtune.tuner.tuner import Tuner

BLOCKS = {"dtype": "f8e4m3", "scale_a": "block2d", "scale_b": "block"}
BLOCK_FAULTS = [
    "takes A's scales from the block before",
    "takes B's scales from the block before",
    "takes one scale of A from the next block",
    "takes the first rows' scales for the last row",
    "reads the 128x128 table as unpadded",
    "reads the 1x128 table as row-major",
    "scales by blocks of 256",
]
GROUP_FAULTS = [
    "uses the first weight for all",
    "skips no weight for an empty group",
    "ends each group a row late",
    "stops a group after 32 rows",
    "writes the rows after the last offset",
    "trusts an offset that is too large",
    "trusts a negative offset",
]


@dataclass
class Plain:
    """Both a plan and its kernel. It addresses the tables by itself, as the cuBLAS manual describes them."""

    problem: Problem
    fault: str = ""
    solution = Solution(name="plain")

    def set_scalars(self, alpha, beta):
        self.alpha = alpha

    def set_vectors(self, pointers):
        self.vectors = pointers

    def launch(self, a, b, c, d, *_):
        p = self.problem
        x = _array(b, p.b_type, (p.n, p.k), (p.ldb, 1)).astype(float) * self._scales("b", p.n, 0)
        for group, (start, end) in enumerate(self._spans()):
            own = 0 if self.fault == "uses the first weight for all" else group
            steps = (p.lda, 1) if p.trans_a == "T" else (1, p.lda)
            weight = _array(a, p.a_type, (p.groups or 1, p.m, p.k), (p.stride_a, *steps))[own].astype(float)
            values = (
                x.take(range(start, end), axis=0, mode="clip") @ (weight * self._scales("a", p.m, group)).T
            )
            first = d + start * p.ldd * NUMPY_TYPES[p.d_type].itemsize
            if len(values):
                _array(first, p.d_type, values.shape, (p.ldd, 1))[...] = self.alpha * values

    def _spans(self):
        p, fault = self.problem, self.fault
        if not p.groups:
            return [(0, p.n)]
        ends = _array(self.vectors["offsets"], "i32", (p.groups,), (1,)).astype(int)
        ends[:-1] += fault == "ends each group a row late"
        ends = ends.clip(
            -1 * (fault == "trusts a negative offset"), p.n + (fault == "trusts an offset that is too large")
        )
        if fault == "writes the rows after the last offset":
            ends[-1] = p.n
        spans = list(pairwise([0, *ends]))
        if fault == "stops a group after 32 rows":
            return [(start, min(end, start + 32)) for start, end in spans]
        return [each for each in spans if each[0] < each[1]] if fault.startswith("skips no") else spans

    def _scales(self, side, rows, group):
        """One for each element of a matrix of rows by K."""
        mode, fault, k = getattr(self.problem, f"scale_{side}"), self.fault, self.problem.k
        if mode == "none":
            return 1
        blocks, row, block = -(-k // 128), np.arange(rows)[:, None], np.arange(k) // 128
        if fault == f"takes {side.upper()}'s scales from the block before":
            block = (block - 1).clip(0)
        if fault == "takes one scale of A from the next block" and side == "a":
            block = block + (block == blocks // 2 - 1)
        if fault == "scales by blocks of 256":
            block = block // 2 * 2
        if fault == "takes the first rows' scales for the last row" and side == "a":
            row = row * (row < rows - 1)
        ld = blocks if "unpadded" in fault else -(-blocks // 4) * 4
        places, size = {
            "scalar": (0, 1),
            "row": (row, rows),
            "block": (row * blocks + block if "row-major" in fault else block * rows + row, rows * blocks),
            "block2d": (row // 128 * ld + block, -(-rows // 128) * ld),
        }[mode]
        group *= fault != "uses the first group's scales for all"
        return _array(self.vectors[f"scale_{side}"] + 4 * group * size, "f32", (size,), (1,))[places]


def _array(pointer, dtype, shape, steps):
    item = NUMPY_TYPES[dtype]
    span = 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    memory = memoryview((ctypes.c_char * (span * item.itemsize)).from_address(int(pointer)))
    return np.ndarray(shape, item, memory, strides=[step * item.itemsize for step in steps])


def survivors(problem, faults):
    """The faults that pass the check. The right kernel must pass it after them."""
    passed = []
    with closing(Buffers(HostRuntime(), 0, problem, 0)) as buffers:
        checker, kernel = Checker(problem, buffers), Plain(problem)
        buffers.attach(kernel)
        for kernel.fault in faults:
            with suppress(Rejected):
                checker.check(kernel, kernel, 0)
                passed.append(kernel.fault)
        kernel.fault = ""
        checker.check(kernel, kernel, 0)
    return passed


@pytest.mark.parametrize(
    ("m", "n", "k"), [(129, 3, 257), (300, 5, 2304), (260, 2, 7168 + 128), (3000, 7, 300)]
)
def test_a_scale_from_the_wrong_block_is_caught(m, n, k):
    assert survivors(Problem.linear(n, k, m, **BLOCKS), BLOCK_FAULTS) == []


@pytest.mark.parametrize(
    "fields", [{"dtype": "bf16"}, {"dtype": "f16", "trans_a": "N", "ldd": 40}, BLOCKS], ids=str
)
@pytest.mark.parametrize("groups", [2, 9, 100])
def test_a_wrong_routing_is_caught(fields, groups):
    problem = Problem(**{"m": 24, "n": 64, "k": 150, "trans_a": "T", "groups": groups} | fields)
    assert survivors(problem, GROUP_FAULTS) == []


@pytest.mark.parametrize("scales", [("scalar", "scalar"), ("row", "row"), ("block2d", "block")], ids=str)
def test_a_scale_from_the_wrong_group_is_caught(scales):
    problem = Problem.linear(8, 200, 46, "f8e4m3", groups=3, scale_a=scales[0], scale_b=scales[1])
    assert survivors(problem, ["uses the first group's scales for all"]) == []


@pytest.mark.parametrize("seed", range(25))
def test_no_right_kernel_is_refused(seed):
    rng = Random(seed)
    groups = rng.choice([0, 0, 1, 3])
    problem = Problem(
        m=rng.choice([1, 23, 128, 700]),
        n=rng.choice([1, 4, 37, 260]),
        k=rng.choice([1, 128, 667, 1280, 2304]),
        dtype=rng.choice(["f8e4m3", "f8e5m2", "f8e4m3fnuz"]),
        d_type=rng.choice(["bf16", "f16", "f32"]),
        trans_a=rng.choice("NT"),
        alpha=rng.choice([1, 1.5]),
        groups=groups,
        scale_a=rng.choice(["block", "block2d"]),
        scale_b="block" if groups else rng.choice(["block", "block2d"]),
    )
    assert survivors(problem, []) == []


@pytest.mark.parametrize("n", [1, 2, 8, 1000])
@pytest.mark.parametrize("groups", [1, 2, 7, 128])
def test_the_valid_routings_are_in_order_and_the_realistic_ones_use_all_rows(n, groups):
    problem = Problem.linear(n, 8, 8, "bf16", groups=groups)
    assert all(each[-1] == n for each in routings.realistic(problem))
    for offsets in (*routings.realistic(problem), *routings.hard(problem)):
        assert len(offsets) == groups
        assert (np.diff([0, *offsets, n]) >= 0).all()


class Steady(HostRuntime):
    def elapsed_us(self, start, stop):
        return 100.0


def test_every_kernel_is_timed_on_the_same_several_routings():
    problem, runtime = Problem.linear(64, 8, 8, "f32", groups=8), Steady()

    class Noting(Plain):
        def launch(self, *_):
            self.seen.add(tuple(_array(self.vectors["offsets"], "i32", (8,), (1,))))

    with closing(Buffers(runtime, 0, problem, 0)) as buffers:
        timer, kernels = Timer(Stopwatch(runtime), buffers), [Noting(problem), Noting(problem)]
        for name, kernel in enumerate(kernels):
            kernel.solution, kernel.seen = Solution(name=str(name)), set()
            buffers.attach(kernel)
        timer.screen(kernels[0], None)  # the first one gets further launches
        kernels[0].seen.clear()
        for kernel in kernels:
            timer.sample_us(kernel)
    assert kernels[0].seen == kernels[1].seen
    assert len(kernels[0].seen) > 2


def test_a_grouped_problem_is_tuned_at_the_most_rows_of_its_range():
    problem = Problem.linear(70, 96, 80, "f32", groups=4)
    with Tuner(Device("cpu")) as tuner:
        result = tuner.tune(problem, Settings(budget_s=0.1))
    assert (result.problem.n, result.problem.key, result.verified) == (128, problem.key, True)
    assert not result.rejections
