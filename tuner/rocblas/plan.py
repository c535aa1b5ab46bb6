"""Listing and confirming rocBLAS's solutions for one problem.

An index is confirmed by finding it in rocBLAS's list of those that can compute the problem. The flag
`rocblas_gemm_flags_check_solution_index` would not do: it passes an index for which rocBLAS silently runs its
default, and where a GEMM becomes a gemv it is ignored and the kernel is launched.
"""

import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from random import Random

from gemmtune.errors import Unfit
from gemmtune.model import Problem, Solution
from gemmtune.model.solution import ROCBLAS
from gemmtune.tuner.backends.protocols import Kernel, LibraryKernel
from gemmtune.tuner.rocblas.gemm import Gemm, no_solution
from gemmtune.tuner.rocblas.handles import HandlePool
from gemmtune.tuner.rocblas.names import DEFAULT_INDEX, Build
from gemmtune.tuner.space import ListedSpace, Space

_OVERRIDE_VARIABLE = "ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH"
_AMPLE_BYTES = 1 << 40


class RocblasPlan:
    """Atomics are allowed only for solutions that rocBLAS refuses otherwise, and never for its default."""

    provider = ROCBLAS

    def __init__(self, handles: HandlePool, build: Build, problem: Problem) -> None:
        self._build, self._problem = build, problem
        self._gemm = Gemm(handles, problem)
        self._lists: dict[tuple[int, bool], frozenset[int]] = {}

    def set_scalars(self, alpha: float, beta: float) -> None:
        self._gemm.set_scalars(alpha, beta)

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        """rocBLAS takes no problem that has any."""

    def default(self, workspace_bytes: int) -> Kernel:
        try:
            return self.rebuild(Solution(provider=ROCBLAS, index=DEFAULT_INDEX), workspace_bytes)
        except Unfit as error:
            raise no_solution(self._problem, str(error)) from error

    def rebuild(self, solution: Solution, workspace_bytes: int) -> Kernel:
        index = solution.index
        if index is None:
            raise Unfit("unknown", "the solution has no rocBLAS index")
        if solution.name and solution.name != self._build.name_of(index):
            here = f"{self._build.version} build {self._build.digest}"
            raise Unfit("renamed", f"index {index} was tuned with another rocBLAS than this one, {here}")
        if index == DEFAULT_INDEX and os.environ.get(_OVERRIDE_VARIABLE):
            raise Unfit("renamed", f"{_OVERRIDE_VARIABLE} changes rocBLAS's default")
        is_lossy = index not in self._listed(workspace_bytes, False)
        if is_lossy and index not in self._listed(workspace_bytes, True):
            if index in self._listed(_AMPLE_BYTES, True):
                raise Unfit("workspace", f"index {index} needs over {workspace_bytes} bytes of workspace")
            raise Unfit("unsupported", f"rocBLAS does not list index {index} for {self._problem} on this GPU")
        needed_bytes = self._needed_bytes(index, workspace_bytes, is_lossy)
        return LibraryKernel(
            self._solution(index, needed_bytes, is_lossy), partial(self._gemm.launch, index, is_lossy)
        )

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> Space:
        """A candidate's workspace is left for `rebuild` to find."""
        precise = self._listed(workspace_bytes, False)
        listed = precise | self._listed(workspace_bytes, True)
        hinted = [hint.index for hint in hints if hint.index is not None and self._is_from_this_build(hint)]
        # Indices say nothing about speed, and neighbours are alike, so a budget should see a sample of all.
        rest = Random(0).sample(sorted(listed), len(listed))
        order = dict.fromkeys(index for index in (DEFAULT_INDEX, *hinted, *rest) if index in listed)
        return ListedSpace(self._solution(index, 0, index not in precise) for index in order)

    def close(self) -> None:
        """It holds nothing of rocBLAS's."""

    def _is_from_this_build(self, hint: Solution) -> bool:
        """One that was imported has no name, and is given the benefit of the doubt."""
        return hint.name in ("", self._build.name_of(hint.index or 0))

    def _solution(self, index: int, workspace_bytes: int, is_lossy: bool) -> Solution:
        return Solution(
            provider=ROCBLAS,
            index=index,
            name=self._build.name_of(index),
            workspace_bytes=workspace_bytes,
            lossy_reduction=is_lossy,
        )

    def _listed(self, workspace_bytes: int, allow_atomics: bool) -> frozenset[int]:
        terms = (workspace_bytes, allow_atomics)
        if terms not in self._lists:
            own = frozenset(filter(self._is_own, self._gemm.list_indices(*terms)))
            self._lists[terms] = _shared(own | {DEFAULT_INDEX} if own and not allow_atomics else own)
        return self._lists[terms]

    def _is_own(self, index: int) -> bool:
        """Before 5.0 a negative index runs the default. From 5.2 a positive one is hipBLASLt's."""
        return self._build.release >= (5, 0) if index < 0 else self._build.release < (5, 2)

    def _needed_bytes(self, index: int, limit_bytes: int, allow_atomics: bool) -> int:
        # Offered less than it wants, the default picks another kernel, and Stream-K another schedule.
        reported_bytes = self._gemm.reported_bytes(index, allow_atomics)
        if reported_bytes or self._gemm.reports_workspace:
            return min(reported_bytes, limit_bytes)
        # Find the least power of two with which the solution is listed.
        wanted = self._listed(limit_bytes, False) if index == DEFAULT_INDEX else {index}
        if wanted <= self._listed(0, allow_atomics):
            return 0
        sizes = [*(1 << bits for bits in range(8, min(limit_bytes, _AMPLE_BYTES).bit_length())), limit_bytes]
        return sizes[bisect_left(sizes, True, key=lambda size: wanted <= self._listed(size, allow_atomics))]


@lru_cache(maxsize=256)
def _shared(indices: frozenset[int]) -> frozenset[int]:
    """An equal set that is already in use. A client keeps thousands of plans, most with the same lists."""
    return indices
