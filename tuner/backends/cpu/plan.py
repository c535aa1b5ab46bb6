"""The ways to run one problem through NumPy."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from gemmtune.errors import Unfit, Untunable
from gemmtune.model import Matrix, Problem, Solution
from gemmtune.model.operands import operands_of
from gemmtune.model.solution import LT
from gemmtune.tuner.arrays import NUMPY_TYPES, activate
from gemmtune.tuner.space import ListedSpace

_SHORTEST_PART = 64
_THREAD_COUNT = threading.Lock()  # BLAS has one thread count for the whole process


class Recipe(NamedTuple):
    threads: int = 0  # 0 leaves BLAS's own choice
    order: str = "direct"  # "swapped" computes the transposed product, which packs the other operand
    axis: str = "m"
    parts: int = 1

    @property
    def name(self) -> str:
        split = f"{self.axis}{self.parts}" if self.parts > 1 else "none"
        return f"threads={self.threads or 'auto'} order={self.order} split={split}"


@cache
def blas_libraries() -> list[Any]:
    """NumPy's own BLAS, not one that SciPy or PyTorch brought along."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if "numpy" in library.filepath] or list(found)


class CpuPlan:
    provider = LT

    def __init__(self, problem: Problem, cores: int) -> None:
        types = {problem.a_type, problem.b_type, problem.c_type, problem.d_type, problem.compute_type}
        if types not in ({"f32"}, {"f64"}):
            raise Untunable(
                "no_solution", f"{problem} is not supported on the CPU, which has f32 and f64 only"
            )
        if problem.uses_pointer_arrays or (problem.scale_a, problem.scale_b) != ("none", "none"):
            raise Untunable(
                "no_solution", f"{problem} is not supported on the CPU: no scales or pointer arrays"
            )
        self._problem, self._cores = problem, cores
        self._matrices = (problem.a, problem.b, problem.c, problem.d)
        self._alpha, self._beta, self._bias, self._offsets = problem.alpha, problem.beta, 0, 0

    def set_scalars(self, alpha: float, beta: float) -> None:
        self._alpha, self._beta = alpha, beta

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self._bias, self._offsets = pointers.get("bias", 0), pointers.get("offsets", 0)

    def default(self, workspace_bytes: int) -> "CpuKernel":
        return CpuKernel(self, Recipe(), Solution(name=Recipe().name))

    def rebuild(self, solution: Solution, workspace_bytes: int) -> "CpuKernel":
        recipe = next((recipe for recipe in self._recipes() if recipe.name == solution.name), None)
        if recipe is None:
            raise Unfit("unknown", f"the CPU backend has no solution {solution.name[:80]!r} for this problem")
        return CpuKernel(self, recipe, Solution(name=recipe.name))

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> ListedSpace:
        hinted = {hint.kernel for hint in hints}
        solutions = (Solution(name=recipe.name) for recipe in self._recipes())
        return ListedSpace(sorted(solutions, key=lambda solution: solution.kernel not in hinted))

    def close(self) -> None:
        """There is nothing to release."""

    def run(self, recipe: Recipe, a: int, b: int, c: int, d: int) -> None:
        """A column-major matrix reads as its transpose here, so the product is op(B)' op(A)'."""
        problem, (a_matrix, b_matrix, c_matrix, d_matrix) = self._problem, self._matrices
        right = _view(a, a_matrix, problem.trans_a)
        left, out = _view(b, b_matrix, problem.trans_b), _view(d, d_matrix)
        if problem.groups:
            self._run_groups(recipe, left, right, out)
            return
        addend = self._beta * _view(c, c_matrix) if self._beta else None
        _multiply(recipe, left, right, out)
        if self._alpha != 1:
            out *= self._alpha
        if addend is not None:
            out += addend
        if problem.has_bias and problem.bias_type:
            out += _view(self._bias, Matrix(problem.bias_type, problem.m, 1, 0, 0, 1)).astype(out.dtype)
        if problem.epilogue not in ("none", "bias"):
            out[...] = activate(problem.epilogue, out)

    def _run_groups(self, recipe: Recipe, left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> None:
        ends = _view(self._offsets, operands_of(self._problem)["offsets"].layout).ravel().clip(0)
        for group, (start, end) in enumerate(pairwise([0, *ends])):
            own = out[:, start:end]
            _multiply(recipe, left[:, start:end], right[group : group + 1], own)
            own *= self._alpha

    def _recipes(self) -> list[Recipe]:
        fewer = [2**power for power in range(self._cores.bit_length()) if 2**power < self._cores]
        splits = [("m", 1)] + [
            (axis, parts)
            for parts, axis in product((2, 4, 16), "mnk")
            if getattr(self._problem, axis) >= parts * _SHORTEST_PART
        ]
        ways = product(splits, ("direct", "swapped"), [0, *fewer])
        return [Recipe(threads, order, *split) for split, order, threads in ways]


@dataclass(frozen=True, slots=True)
class CpuKernel:
    plan: CpuPlan
    recipe: Recipe
    solution: Solution

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        # If another thread has set BLAS's thread count just now, run with its count rather than wait.
        if not self.recipe.threads or not _THREAD_COUNT.acquire(blocking=False):
            return self.plan.run(self.recipe, a, b, c, d)
        before = [(library, library.num_threads) for library in blas_libraries()]
        try:
            for library, _ in before:
                library.set_num_threads(self.recipe.threads)
            return self.plan.run(self.recipe, a, b, c, d)
        finally:
            for library, threads in before:
                library.set_num_threads(threads)
            _THREAD_COUNT.release()


def _view(pointer: int, matrix: Matrix, trans: str = "N") -> NDArray[Any]:
    dtype = NUMPY_TYPES[matrix.dtype]
    memory = memoryview((ctypes.c_char * matrix.span_bytes).from_address(pointer))
    strides = tuple(step * dtype.itemsize for step in (matrix.stride, matrix.ld, 1))
    view: NDArray[Any] = np.ndarray((matrix.batch, matrix.cols, matrix.rows), dtype, memory, strides=strides)
    return view if trans == "N" else view.swapaxes(1, 2)


def _multiply(recipe: Recipe, left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> None:
    def product_into(left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
        if recipe.order == "direct":
            np.matmul(left, right, out=out)
        else:
            out[...] = np.matmul(right.swapaxes(1, 2), left.swapaxes(1, 2)).swapaxes(1, 2)
        return out

    size = {"n": out.shape[1], "m": out.shape[2], "k": left.shape[2]}[recipe.axis]
    for start, stop in pairwise(size * part // recipe.parts for part in range(recipe.parts + 1)):
        if recipe.axis == "m":
            product_into(left, right[:, :, start:stop], out[:, :, start:stop])
        elif recipe.axis == "n":
            product_into(left[:, start:stop], right, out[:, start:stop])
        elif start == 0:
            product_into(left[:, :, :stop], right[:, :stop], out)
        else:
            out += product_into(left[:, :, start:stop], right[:, start:stop], np.empty_like(out))
