"""A GEMM of any type in NumPy, with the rounding of real kernels, and with faults that can be switched on."""

import ctypes
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from gemmtune.model import Problem, Solution
from gemmtune.model.operands import operands_of
from gemmtune.tuner.arrays import NUMPY_TYPES, activate, is_integer
from gemmtune.tuner.backends.cpu.runtime import HostRuntime
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.checking import Checker

_STEP = 16  # tensor cores round after this many terms


def _has_k(least):
    return lambda problem: problem.k >= least


def _is_int8(problem):
    return problem.a_type == "i8" and problem.k >= 16


# Each fault, and the problems for which it changes the formula.
FAULTS = {
    "writes zeros": _has_k(1),
    "drops the first term": _has_k(1),
    "drops the last term": _has_k(1),
    "drops a middle term": _has_k(3),
    "drops the last 32 terms": _has_k(33),
    "counts the last term twice": _has_k(1),
    "repeats an element of B": _has_k(64),
    "repeats an element of A": _has_k(64),
    "reverses the end of B": lambda problem: min(problem.k, problem.m) >= 16,
    "ignores alpha": lambda problem: problem.alpha != 1,
    "ignores C": lambda problem: problem.beta,
    "takes beta for 1": lambda problem: problem.beta not in (0, 1),
    "ignores C when beta is 1": lambda problem: problem.beta,
    "ignores the bias": lambda problem: problem.has_bias,
    "adds the bias twice": lambda problem: problem.has_bias,
    "ignores the activation": lambda problem: problem.epilogue not in ("none", "bias"),
    "takes GELU for ReLU": lambda problem: problem.epilogue.startswith("gelu"),
    "ignores scale_a": lambda problem: problem.scale_a != "none",
    "ignores scale_b": lambda problem: problem.scale_b != "none",
    "uses scale_a for both": lambda problem: problem.scale_a == "scalar",
    "uses scale_b for both": lambda problem: problem.scale_b == "scalar",
    "uses one scale for all rows": lambda problem: problem.scale_a == "row" and problem.m > 16,
    "uses one scale for all columns": lambda problem: problem.scale_b == "row" and problem.n > 16,
    "reads half of a": _is_int8,
    "reads half of b": _is_int8,
    "overwrites a": _has_k(1),
    "overwrites b": _has_k(1),
    "overwrites c": lambda problem: problem.beta and not problem.in_place,
    "overwrites c when beta is 1": lambda problem: problem.beta and not problem.in_place,
    "overwrites bias": lambda problem: problem.has_bias,
    "overwrites scale_b": lambda problem: problem.scale_b != "none",
}


@dataclass
class Simulated:
    """Both a plan and its kernel. With `splits`, parts of K are summed in the output's type."""

    problem: Problem
    fault: str = ""
    splits: int = 0
    interleaved: bool = False  # each split takes every n-th block of K, not one run of it
    truncates: bool = False  # as tensor cores do, in the place of rounding their f32 sums
    vectors: dict = field(default_factory=dict)

    @property
    def solution(self):
        return Solution(name="simulated", lossy_reduction=bool(self.splits))

    def set_scalars(self, alpha, beta):
        self.alpha, self.beta = alpha, beta

    def launch(self, a, b, c, d, *_):
        pointers = {"a": a, "b": b, "c": c, "d": d, **self.vectors}
        memory = {
            name: _view(pointers[name], each.layout) for name, each in operands_of(self.problem).items()
        }
        result = self._formula(
            {name: view.astype(np.float64) for name, view in memory.items() if name != "d"}
        )
        memory["d"][...] = _rounded(result * (self.fault != "writes zeros"), self.problem.d_type)
        if self.fault.startswith("overwrites") and (self.beta == 1 or "when" not in self.fault):
            last = memory[self.fault.split()[1]][-1:, -1:]
            last[...] = last.astype(np.float64) == 0

    def _formula(self, inputs):
        problem, fault = self.problem, self.fault
        scale = self._scale(inputs) * (1 if fault == "ignores alpha" else self.alpha)
        total = 0
        for part in self._partial_sums(inputs):
            total = self._in_sum_type(total + self._in_sum_type(scale * part))
        if self.beta and fault != "ignores C" and (fault, self.beta) != ("ignores C when beta is 1", 1):
            total = self._in_sum_type(total + (1 if fault == "takes beta for 1" else self.beta) * inputs["c"])
        if problem.has_bias:
            total = total + inputs["bias"] * {"ignores the bias": 0, "adds the bias twice": 2}.get(fault, 1)
        other = {"ignores the activation": "none", "takes GELU for ReLU": "relu"}
        return activate(other.get(fault, problem.epilogue), total)

    def _scale(self, inputs):
        rows, columns = inputs.get("scale_a", np.ones((1, 1))), inputs.get("scale_b", np.ones((1, 1))).T
        rows, columns = {
            "ignores scale_a": (1, columns),
            "ignores scale_b": (rows, 1),
            "uses scale_a for both": (rows, rows),
            "uses scale_b for both": (columns, columns),
            "uses one scale for all rows": (rows[0], columns),
            "uses one scale for all columns": (rows, columns[0, 0]),
        }.get(self.fault, (rows, columns))
        return rows * columns

    def _partial_sums(self, inputs):
        problem, k = self.problem, self.problem.k
        a = inputs["a"] if problem.trans_a == "N" else inputs["a"].T
        b = inputs["b"] if problem.trans_b == "N" else inputs["b"].T
        for name, along_k in (("a", a.T), ("b", b)):
            if self.fault == f"reads half of {name}":
                along_k[...] = (along_k + 8) % 16 - 8
            if self.fault == f"repeats an element of {name.upper()}":
                along_k[8:16] = along_k[7]
        if self.fault == "reverses the end of B":
            b[-4:] = b[-4:][::-1].copy()
        dropped = {"first term": 0, "last term": -1, "middle term": k // 2, "last 32 terms": slice(-32, None)}
        if self.fault.startswith("drops"):
            a[:, dropped[self.fault.split(maxsplit=2)[2]]] = 0
        if self.fault == "counts the last term twice":
            a[:, -1] *= 2
        if not self.splits:
            yield self._sum(a, b)
            return
        places, splits = np.arange(k), self.splits
        split_of = places // 32 % splits if self.interleaved else places * splits // k
        for split in np.random.default_rng(0).permutation(splits):
            terms = np.flatnonzero(split_of == split)
            yield self._sum(_rows(a.T, terms).T, _rows(b, terms))

    def _sum(self, a, b):
        if self.truncates:
            total = 0
            for start in range(0, len(b), _STEP):
                fraction, exponent = np.frexp(total + a[:, start : start + _STEP] @ b[start : start + _STEP])
                total = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)
            return total
        if self.problem.compute_type != "f16":
            exact = self.problem.compute_type in ("f64", "i32")
            return a @ b if exact else (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float64)
        total = 0
        for start in range(0, len(b), _STEP):
            total = _rounded(total + a[:, start : start + _STEP] @ b[start : start + _STEP], "f16")
        return total

    def _in_sum_type(self, values):
        return _rounded(values, self.problem.d_type) if self.splits else values


@contextmanager
def checking(problem):
    """Checks kernels against references that are computed once, as in tuning."""
    with closing(Buffers(HostRuntime(), 0, problem, 0)) as buffers:
        checker = Checker(problem, buffers)

        def check(kernel):
            kernel.vectors = buffers.vectors()
            return checker.check(kernel, kernel, 0)

        yield check


def _view(pointer, matrix):
    dtype = NUMPY_TYPES[matrix.dtype]
    memory = memoryview((ctypes.c_char * matrix.span_bytes).from_address(pointer))
    strides = (dtype.itemsize, matrix.ld * dtype.itemsize)
    return np.ndarray((matrix.rows, matrix.cols), dtype, memory, strides=strides)


def _rows(matrix, chosen):
    """Like `matrix[chosen]`, which is several times slower where rows are short or not contiguous."""
    return matrix.take(chosen, axis=0) if matrix.flags.c_contiguous else matrix.T.take(chosen, axis=1).T


def _rounded(values, dtype):
    if is_integer(dtype):
        limits = np.iinfo(NUMPY_TYPES[dtype])
        return np.rint(values).clip(limits.min, limits.max)
    return np.asarray(values).astype(NUMPY_TYPES[dtype]).astype(np.float64)
