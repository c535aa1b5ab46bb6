"""Choosing, rebuilding and listing hipBLASLt's solutions for one problem."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial

from gemmtune.errors import LibraryError, Unfit, Untunable
from gemmtune.model import Problem, Solution, Target
from gemmtune.model.dtypes import fp8_mismatch
from gemmtune.model.solution import LT
from gemmtune.tuner.backends.hipblaslt import names
from gemmtune.tuner.backends.hipblaslt.descriptors import VERSION_1_0, Algo, Descriptors
from gemmtune.tuner.backends.hipblaslt.extension import Extension
from gemmtune.tuner.backends.hipblaslt.space import TilingSpace
from gemmtune.tuner.backends.protocols import Kernel, LibraryKernel
from gemmtune.tuner.space import Space

_EVERY_ALGO = 20_000  # several times what any release has for one kind of GEMM
_UNLIMITED_BYTES = 2**63 - 1


class HipblasLtPlan:
    """Without the extension, the heuristic's list is all there is, and solutions have no names."""

    provider = LT

    def __init__(self, handle: int, extension: Extension | None, target: Target, problem: Problem) -> None:
        self._extension = extension
        self._target = target
        self._problem = problem
        version = int(target.version)
        # Before 1.0 the library takes either fp8 encoding for the GPU's own, and returns wrong numbers.
        if version < VERSION_1_0 and (mismatch := fp8_mismatch(problem.matrix_types, target.arch)):
            raise self._no_solution(mismatch)
        self._gemm = Descriptors(handle, version, problem)
        self._offers: dict[int, dict[int, Algo]] = {}
        self._picks: dict[int, Algo | None] = {}

    def set_scalars(self, alpha: float, beta: float) -> None:
        self._gemm.set_scalars(alpha, beta)

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self._gemm.set_vectors(pointers)

    def default(self, workspace_bytes: int) -> Kernel:
        if algo := self._pick(workspace_bytes):
            return self._kernel(algo)
        if self._pick(_UNLIMITED_BYTES):
            raise self._no_solution(f"every kernel for it needs over {workspace_bytes} bytes of workspace")
        mismatch = fp8_mismatch(self._problem.matrix_types, self._target.arch)
        raise self._no_solution(mismatch or "it has no kernel for these types, sizes and options")

    def rebuild(self, solution: Solution, workspace_bytes: int) -> Kernel:
        # hipblasLtMatmul launches any index, whatever it was built for, so everything is checked here.
        index = solution.index
        if index is None or index < 0:
            raise Unfit("unknown", "the solution has no hipBLASLt index")
        found = None
        if self._extension:
            found = self._extension.find(self._gemm.handle, index)
            if found is None:
                raise Unfit("unknown", f"this build of hipBLASLt has no solution with index {index}")
        if solution.name and not (found and solution.name == self._name(found)):
            raise Unfit("renamed", f"index {index} is another solution in this build of hipBLASLt")
        if algo := self._supported(index, found, workspace_bytes):
            return self._kernel(algo)
        if algo := self._supported(index, found, _UNLIMITED_BYTES):
            needs = f"needs {algo.workspace_bytes} bytes of workspace, and {workspace_bytes} are allowed"
            raise Unfit("workspace", f"index {index} {needs}")
        raise Unfit("unsupported", f"index {index} does not support {self._problem} on this GPU")

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> Space:
        listed = self._extension.list_algos(self._gemm) if self._extension else []
        offered = self._offered(workspace_bytes)
        fitted = (self._supported(algo.index, algo, workspace_bytes) for algo in listed)
        usable = [algo for algo in fitted if algo] or list(offered.values())
        pick = self._pick(workspace_bytes)
        candidates = self._distinct([pick, *usable] if pick else usable)

        ranking = [pick.index] if pick else []
        ranking += _ranked_part(list(offered), [algo.index for algo in listed])
        ranked = dict.fromkeys(candidates[index] for index in ranking if index in candidates)
        unranked = [solution for solution in dict.fromkeys(candidates.values()) if solution not in ranked]
        # An imported hint has only an index. Replace it by the candidate that launches the same kernel.
        hints = [hint if hint.name else candidates.get(hint.index, hint) for hint in hints]
        return TilingSpace(list(ranked), unranked, hints)

    def close(self) -> None:
        self._gemm.close()

    def _supported(self, index: int, found: Algo | None, workspace_bytes: int) -> Algo | None:
        if self._extension and found:
            if algo := self._extension.fit(self._gemm, found, workspace_bytes):
                return algo
            # Where TF32 falls back on f32 kernels, the support check refuses them all, even the library's
            # own pick. Only in that case is being in the heuristic's list enough.
            if not self._refuses_own_pick(self._extension, workspace_bytes):
                return None
        return self._offered(workspace_bytes).get(index)

    def _refuses_own_pick(self, extension: Extension, workspace_bytes: int) -> bool:
        pick = self._pick(workspace_bytes)
        return pick is not None and extension.fit(self._gemm, pick, workspace_bytes) is None

    def _pick(self, workspace_bytes: int) -> Algo | None:
        if workspace_bytes not in self._picks:
            self._picks[workspace_bytes] = next(iter(self._heuristic(1, workspace_bytes)), None)
        return self._picks[workspace_bytes]

    def _offered(self, workspace_bytes: int) -> dict[int, Algo]:
        """All that the heuristic offers, in its order. It takes about as long as 10,000 launches."""
        if workspace_bytes not in self._offers:
            algos = self._heuristic(_EVERY_ALGO, workspace_bytes)
            self._offers[workspace_bytes] = {algo.index: algo for algo in algos}
        return self._offers[workspace_bytes]

    def _heuristic(self, count: int, workspace_bytes: int) -> list[Algo]:
        try:
            algos = self._gemm.heuristic(count, workspace_bytes)
        except LibraryError as error:
            raise self._no_solution(f"{error}; it may have no kernels for this architecture") from error
        return [algo for algo in algos if algo.workspace_bytes <= workspace_bytes]

    def _distinct(self, algos: Iterable[Algo]) -> dict[int | None, Solution]:
        """For each index, the first solution that launches the same. hipblaslt-bench reports that one too."""
        firsts: dict[object, Solution] = {}
        by_index: dict[int | None, Solution] = {}
        for algo in algos:
            name = self._name(algo)
            launch = (name, algo.workspace_bytes) if names.is_complete(name) else algo.index
            if launch not in firsts:
                firsts[launch] = _solution(algo.index, name, algo.workspace_bytes)
            by_index.setdefault(algo.index, firsts[launch])
        return by_index

    def _kernel(self, algo: Algo) -> Kernel:
        solution = _solution(algo.index, self._name(algo), algo.workspace_bytes)
        return LibraryKernel(solution, partial(self._gemm.launch, algo))

    def _name(self, algo: Algo) -> str:
        return self._extension.name(self._gemm.handle, algo) if self._extension else ""

    def _no_solution(self, why: str) -> Untunable:
        where = f"hipBLASLt {self._target.version} on {self._target.arch}"
        return Untunable("no_solution", f"{self._problem} is not supported by {where}: {why}")


@lru_cache(maxsize=4096)
def _solution(index: int, name: str, workspace_bytes: int) -> Solution:
    is_lossy = names.sums_with_atomics(name, workspace_bytes)
    return Solution(index=index, name=name, workspace_bytes=workspace_bytes, lossy_reduction=is_lossy)


def _ranked_part(offered: list[int], listed: list[int]) -> list[int]:
    """The part of the heuristic's answer that it really ranked. The rest is padding, in listing order."""
    place = {index: position for position, index in enumerate(listed)}
    end, following = len(offered), len(listed)
    while end and place.get(offered[end - 1], following) < following:
        end -= 1
        following = place[offered[end]]
    return offered[:end]
