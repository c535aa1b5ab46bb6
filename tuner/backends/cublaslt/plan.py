"""Choosing, rebuilding and launching cuBLASLt algorithms for one problem."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np
from nvmath.bindings import cublasLt as lt

from gemmtune.errors import LibraryError, OutOfMemory, Unfit, Untunable
from gemmtune.model import Problem, Solution, parse_dtype
from gemmtune.model.solution import LT
from gemmtune.tuner.arrays import NUMPY_TYPES
from gemmtune.tuner.backends.cublaslt.algo import Algo, HeuristicResult
from gemmtune.tuner.backends.cublaslt.catalog import Algorithm, describe
from gemmtune.tuner.backends.cublaslt.descriptors import Descriptors, put
from gemmtune.tuner.backends.cublaslt.grid import Grid
from gemmtune.tuner.backends.cublaslt.guided import GuidedSpace
from gemmtune.tuner.backends.cublaslt.survey import kind_of, survey

_HEURISTIC_PICKS = 8  # it never gives more
_ALLOC_FAILED = 3  # cublasStatus_t
_Preference = lt.MatmulPreferenceAttribute


class CublasKernel:
    __slots__ = ("_algo", "_fixed", "_has_c", "_plan", "solution")

    def __init__(self, plan: "CublasPlan", algo: Algo, solution: Solution) -> None:
        self.solution = solution
        self._plan, self._algo = plan, algo  # these own the memory that `_fixed` points to
        # With beta 0 callers pass D as C. cuBLASLt refuses that if their types differ, so null is passed.
        self._has_c = bool(plan.problem.beta) or plan.problem.c_type == plan.problem.d_type
        alpha, descriptors = plan.scalars.ctypes.data, plan.descriptors
        beta = alpha + plan.scalars.itemsize
        self._fixed = (plan.handle, descriptors.operation, alpha, beta, *descriptors.layouts, algo.address)

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        handle, operation, alpha, beta, in_a, in_b, in_c, in_d, algo = self._fixed
        try:
            lt.matmul(
                handle, operation, alpha, a, in_a, b, in_b, beta, c if self._has_c else 0, in_c, d, in_d,
                algo, workspace, workspace_bytes, stream,
            )  # fmt: skip
        except lt.cuBLASLtError as error:
            kind = OutOfMemory if error.status == _ALLOC_FAILED else LibraryError
            raise kind(f"cublasLtMatmul failed: {error}") from error


class CublasPlan:
    provider = LT

    def __init__(
        self, handle: int, multiprocessors: int, surveys: dict[object, list[Algorithm]], problem: Problem
    ) -> None:
        self.handle, self.problem = handle, problem
        self._multiprocessors, self._surveys = multiprocessors, surveys
        try:
            self.descriptors = Descriptors(problem)
        except lt.cuBLASLtError as error:
            raise Untunable(
                "no_solution", f"{problem} is not supported here: cuBLASLt says {error}"
            ) from error
        scalar_type = NUMPY_TYPES[parse_dtype(self.descriptors.scale_type)]
        self.scalars = np.array([problem.alpha, problem.beta]).astype(scalar_type)

    def set_scalars(self, alpha: float, beta: float) -> None:
        self.scalars[:] = alpha, beta

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self.descriptors.set_vectors(pointers)

    def default(self, workspace_bytes: int) -> CublasKernel:
        picks = self._heuristic(workspace_bytes, 1)
        if not picks:
            raise Untunable(
                "no_solution", f"{self.problem} is not supported here: cuBLASLt has no kernel for it"
            )
        return picks[0]

    def rebuild(self, solution: Solution, workspace_bytes: int) -> CublasKernel:
        if (config := solution.config) is None:
            raise Unfit("unknown", "the solution has no cuBLASLt configuration")
        try:
            algo = Algo(self.handle, self.descriptors, config.id)
            algo.configure(**config.model_dump(exclude={"id"}))
            rebuilt, alignment_bytes = algo.config(), algo.alignment_bytes()
        except lt.cuBLASLtError as error:
            raise Unfit("unknown", f"cuBLASLt has no such algorithm for these types ({error})") from error
        if rebuilt != config:
            raise Unfit("unknown", "cuBLASLt cannot hold this configuration's values")
        if (needed_bytes := algo.workspace_bytes()) is None:
            raise Unfit("unsupported", f"cuBLASLt does not support it for {self.problem}")
        if alignment_bytes > self.problem.alignment:
            raise Unfit("alignment", f"it needs pointers aligned to {alignment_bytes} bytes")
        if needed_bytes > workspace_bytes:
            raise Unfit(
                "workspace", f"it needs {needed_bytes:,} bytes of workspace, over {workspace_bytes:,}"
            )
        confirmed = describe(self.problem, config, needed_bytes)
        if solution.name not in ("", confirmed.name):
            raise Unfit("renamed", f"its configuration is {confirmed.name}, not the stored name")
        return CublasKernel(self, algo, confirmed)

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> GuidedSpace:
        problem, kind = self.problem, kind_of(self.problem)
        if kind not in self._surveys:
            self._surveys[kind] = survey(self.handle, self.descriptors, problem.alignment)
        picks = [kernel.solution for kernel in self._heuristic(workspace_bytes, _HEURISTIC_PICKS)]
        lossy = problem.allows_lossy(self.default(workspace_bytes).solution.lossy_reduction)
        grid = Grid(problem, self._multiprocessors, self._surveys[kind], workspace_bytes, lossy)
        heuristic, guesses = ([each.config for each in source if each.config] for source in (picks, hints))
        return GuidedSpace(grid, heuristic, guesses, exhaustive=exhaustive)

    def close(self) -> None:
        self.descriptors.close()

    def _heuristic(self, workspace_bytes: int, count: int) -> list[CublasKernel]:
        results, found = (HeuristicResult * count)(), ctypes.c_int32()
        preference, setter = lt.matmul_preference_create(), lt.matmul_preference_set_attribute
        try:
            put(setter, preference, _Preference.MAX_WORKSPACE_BYTES, ctypes.c_uint64(workspace_bytes))
            for operand in "ABCD":
                alignment = ctypes.c_uint32(min(self.problem.alignment, 256))
                put(setter, preference, _Preference[f"MIN_ALIGNMENT_{operand}_BYTES"], alignment)
            problem = (self.descriptors.operation, *self.descriptors.layouts)
            answer = (count, ctypes.addressof(results), ctypes.addressof(found))
            lt.matmul_algo_get_heuristic(self.handle, *problem, preference, *answer)
        except lt.cuBLASLtError as error:
            if error.status == _ALLOC_FAILED:
                raise OutOfMemory(f"cuBLASLt's heuristic failed: {error}") from error
            return []
        finally:
            lt.matmul_preference_destroy(preference)
        algos = [(Algo(self.handle, self.descriptors, r), r.workspace_bytes) for r in results[: found.value]]
        return [CublasKernel(self, algo, describe(self.problem, algo.config(), size)) for algo, size in algos]
