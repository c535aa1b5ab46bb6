"""The provider, its plan for one problem, and the launch of a solution's copies and calls."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gemmtune.errors import LibraryError, Unfit, Untunable
from gemmtune.model import SMALL_WORKSPACE_BYTES, Problem, Solution
from gemmtune.model.solution import REPACK
from gemmtune.model.value import INT32_MAX
from gemmtune.tuner.backends.protocols import Block, Kernel, Library, Plan, beside_captures
from gemmtune.tuner.repack.pieces import MOST_PIECES, PieceSize, can_divide_k, divide, granule, scratch_slots
from gemmtune.tuner.repack.space import VERSION, RepackSpace, promising_sizes, unwrap, wrap
from gemmtune.tuner.repack.steps import SCRATCH, Call, Copy, steps_of

# Takes the addresses of the operands and the scratch memory, and a stream.
_Step = Callable[[Mapping[str, int], int], None]
_MOST_PADDING = 128  # elements
_MOST_SCRATCH_BYTES = 1 << 30  # a copy counts in 32 bits


class RepackProvider:
    version = VERSION

    def __init__(self, library: Library) -> None:
        self._library = library
        # Any code that copying needs is loaded now, and not within an application's GEMM.
        with beside_captures(library.runtime):
            library.runtime.copier([Block(1, 1, 1, 1, 1, 1)], starts_early=True)

    def plan(self, problem: Problem) -> "RepackPlan":
        if problem.is_empty or problem.batch > 1 or (problem.beta and problem.c_type != problem.d_type):
            raise Untunable(
                "no_solution", f"{problem} is not repacked: it is a batch, or C is not of D's type"
            )
        if problem.groups or problem.has_block_scales:
            raise Untunable("no_solution", f"{problem} is not repacked: it has groups or block scales")
        if max(problem.m, problem.n, problem.k) > INT32_MAX - _MOST_PADDING:
            raise Untunable("no_solution", f"{problem} is not repacked: padded, it would be too large")
        return RepackPlan(self._library, problem)

    def close(self) -> None:
        """The library is its stream's."""


@dataclass(frozen=True, slots=True)
class RepackKernel:
    solution: Solution
    steps: Sequence[_Step]
    addresses: dict[str, int]  # the plan's, which has the vectors

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        if workspace_bytes < self.solution.workspace_bytes:
            raise LibraryError(f"it needs {self.solution.workspace_bytes:,} bytes of workspace")
        addresses = self.addresses | {"a": a, "b": b, "c": c, "d": d, SCRATCH: workspace}
        for step in self.steps:
            step(addresses, stream)


class RepackPlan:
    """The workspace holds the copies, and after them the library's own workspace."""

    provider = REPACK

    def __init__(self, library: Library, problem: Problem) -> None:
        self._library, self._problem = library, problem
        self._can_round = library.runtime.can_round
        self._plans: dict[Problem, Plan] = {}
        self._scalars = (problem.alpha, problem.beta)
        self._vectors: dict[str, int] = {}

    def set_scalars(self, alpha: float, beta: float) -> None:
        if (alpha, beta) != self._scalars:
            self._scalars = (alpha, beta)
            for problem in self._plans:
                self._pass_on_scalars(problem)

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self._vectors.update(pointers)

    def default(self, workspace_bytes: int) -> Kernel:
        raise Untunable("no_solution", "a repacking is only ever chosen by timing")

    def rebuild(self, solution: Solution, workspace_bytes: int) -> RepackKernel:
        size, inner = unwrap(solution)
        if not self._is_possible(size):
            raise Unfit("unsupported", f"{self._problem} cannot be divided into pieces of {size}")
        pieces = divide(self._problem, size)
        slots, scratch_bytes = scratch_slots(pieces)
        if scratch_bytes > self._scratch_limit_bytes(workspace_bytes):
            raise Unfit("workspace", f"its copies take {scratch_bytes:,} bytes, which is too much workspace")
        try:
            kernels, library_bytes = self._kernels(
                [piece.problem for piece in pieces], inner, workspace_bytes - scratch_bytes
            )
        except Untunable as error:
            raise Unfit("unsupported", str(error)) from error
        steps = [
            self._call(step, kernels[step.piece.problem], scratch_bytes, library_bytes)
            if isinstance(step, Call)
            else self._copy(step)
            for step in steps_of(pieces, slots)
        ]
        facts = {
            "workspace_bytes": scratch_bytes + library_bytes,
            "lossy_reduction": any(kernel.solution.lossy_reduction for kernel in kernels.values()),
        }
        confirmed = wrap(size, kernels[pieces[0].problem].solution).model_copy(update=facts)
        return RepackKernel(confirmed, steps, self._vectors)

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> RepackSpace:
        inner_hints = []
        for hint in hints:
            with suppress(Unfit):
                inner_hints.append(unwrap(hint)[1])
        spaces = {}
        limit_bytes = self._scratch_limit_bytes(workspace_bytes)
        for size in promising_sizes(self._problem, limit_bytes, can_round=self._can_round):
            pieces = divide(self._problem, size)
            left_bytes = workspace_bytes - scratch_slots(pieces)[1]
            with suppress(Untunable):
                spaces[size] = self._plan(pieces[0].problem).space(left_bytes, inner_hints, exhaustive=False)
        return RepackSpace(spaces)

    def close(self) -> None:
        while self._plans:
            self._plans.popitem()[1].close()

    def _is_possible(self, size: PieceSize) -> bool:
        problem, step = self._problem, granule(self._problem)
        start_aligned = all(
            each == whole or each % step == 0
            for each, whole in zip(size, PieceSize.whole(problem), strict=True)
        )
        can_sum = size.k >= problem.k or can_divide_k(problem, can_round=self._can_round)
        return start_aligned and can_sum and size.count(problem) <= MOST_PIECES

    def _scratch_limit_bytes(self, workspace_bytes: int) -> int:
        return min(workspace_bytes - SMALL_WORKSPACE_BYTES, _MOST_SCRATCH_BYTES)

    def _kernels(
        self, problems: Sequence[Problem], inner: Solution, limit_bytes: int
    ) -> tuple[dict[Problem, Kernel], int]:
        """A kernel for each, and the workspace that they are all given.

        The first piece runs the tuned solution, as does another of about its size. The rest run the default.
        """
        first, *others = dict.fromkeys(problems)
        kernels = {first: self._plan(first).rebuild(inner, limit_bytes)}
        given_bytes = max(SMALL_WORKSPACE_BYTES, kernels[first].solution.workspace_bytes)
        for problem in others:
            if 2 * problem.flops > first.flops:
                with suppress(Unfit):
                    kernels[problem] = self._plan(problem).rebuild(inner, given_bytes)
            if problem not in kernels:
                kernels[problem] = self._plan(problem).default(given_bytes)
        return kernels, given_bytes

    def _plan(self, problem: Problem) -> Plan:
        if problem not in self._plans:
            self._plans[problem] = self._library.plan(problem)
            self._pass_on_scalars(problem)
        return self._plans[problem]

    def _pass_on_scalars(self, of_piece: Problem) -> None:
        """With no C, a piece's own beta says whether it adds to the pieces before it along K."""
        alpha, beta = self._scalars
        self._plans[of_piece].set_scalars(alpha, beta if self._problem.beta else of_piece.beta)

    def _call(self, call: Call, kernel: Kernel, scratch_bytes: int, library_bytes: int) -> _Step:
        plan, places = self._plan(call.piece.problem), call.places
        matrices = [places.get(name, places["d"]) for name in "abcd"]
        vectors = {name: place for name, place in places.items() if name not in ("a", "b", "c", "d")}

        def step(addresses: Mapping[str, int], stream: int) -> None:
            if vectors:
                plan.set_vectors({name: addresses[base] + offset for name, (base, offset) in vectors.items()})
            a, b, c, d = [addresses[base] + offset for base, offset in matrices]
            kernel.launch(a, b, c, d, addresses[SCRATCH] + scratch_bytes, library_bytes, stream)

        return step

    def _copy(self, copies: Sequence[Copy]) -> _Step:
        copier = self._library.runtime.copier([copy.block for copy in copies], starts_early=True)
        ends = [(*copy.to, *copy.source) for copy in copies]

        def step(addresses: Mapping[str, int], stream: int) -> None:
            copier(
                [(addresses[to] + at, addresses[source] + start) for to, at, source, start in ends], stream
            )

        return step
