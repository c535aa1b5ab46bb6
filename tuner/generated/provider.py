"""The provider, and its plan for one problem."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import cast

from gemmtune.errors import Unfit, Untunable
from gemmtune.model import ITEM_BYTES, Problem, Solution
from gemmtune.model.solution import TRITON
from gemmtune.tuner.backends.protocols import GpuRuntime, Library, beside_captures
from gemmtune.tuner.generated import kernel, proposals, tilings
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.binaries import binaries_for
from gemmtune.tuner.generated.build import current_build
from gemmtune.tuner.generated.estimate import Gpu
from gemmtune.tuner.generated.variant import Form, Tiling, Variant
from gemmtune.tuner.space import ListedSpace


class TritonProvider:
    def __init__(self, library: Library) -> None:
        self.runtime = cast(GpuRuntime, library.runtime)
        self.compute_units = library.target.compute_units
        self.architecture = Architecture.of(library.target.arch)
        self.version = current_build()
        self.binaries = binaries_for(self.architecture)

    def plan(self, problem: Problem) -> "TritonPlan":
        return TritonPlan(self, problem)

    def compile(self, names: Iterable[str], *, urgent: bool = False) -> list[Future[None]]:
        requests = []
        for name in names:
            with suppress(Unfit):
                requests.append(self.binaries.request(self.variant(name), urgent=urgent))
        return requests

    def compile_fault(self, name: str) -> str | None:
        try:
            self.binaries.get(self.variant(name))
        except Unfit as error:
            return str(error) if error.reason == "unavailable" else None
        return None

    def variant(self, name: str) -> Variant:
        """Raises Unfit unless this build can compile it for this GPU."""
        if (build := name.rpartition(" by ")[2]) != self.version:
            raise Unfit("renamed", f"it was tuned with Triton and template {build[:40]}, not {self.version}")
        variant = Variant.parse(name)
        if why := tilings.obstacle(variant.tiling, variant.form, self.architecture):
            raise Unfit("unsupported", why)
        return variant

    def close(self) -> None:
        """Loaded kernels stay, since a graph may hold them."""


class TritonPlan:
    provider = TRITON

    def __init__(self, owner: TritonProvider, problem: Problem) -> None:
        self._owner, self._problem, self._form = owner, problem, Form.of(problem)
        inputs, architecture = {problem.a_type, problem.b_type}, owner.architecture
        if ITEM_BYTES[problem.a_type] == 1 and not inputs <= set(architecture.fp8_types):
            raise Untunable("no_solution", f"{architecture.name} does not multiply the types of {problem}")
        self._arguments = kernel.Arguments(problem)

    def set_scalars(self, alpha: float, beta: float) -> None:
        self._arguments.set_scalars(alpha, beta)

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self._arguments.set_vectors(pointers)

    def default(self, workspace_bytes: int) -> kernel.GeneratedKernel:
        """For a problem that the Lt library lacks. It waits for the compiler."""
        solution = self._solution(proposals.untuned(self._problem, self._form, self._owner.architecture))
        for _ in range(2):  # the first request may find a damaged file
            wait(self._owner.compile([solution.name], urgent=True))
        try:
            return self.rebuild(solution, workspace_bytes)
        except Unfit as error:
            raise Untunable("no_solution", f"no generated kernel runs {self._problem}: {error}") from error

    def rebuild(self, solution: Solution, workspace_bytes: int) -> kernel.GeneratedKernel:
        owner, problem = self._owner, self._problem
        tiling, form, _ = variant = owner.variant(solution.name)
        if form != self._form or not tilings.suits(tiling, problem):
            raise Unfit("unsupported", f"it was not made for problems like {problem}")
        confirmed = self._solution(tiling)
        if (needed_bytes := confirmed.workspace_bytes) > workspace_bytes:
            raise Unfit(
                "workspace", f"it needs {needed_bytes:,} bytes of workspace, over {workspace_bytes:,}"
            )
        binary = owner.binaries.get(variant)
        if (shared_bytes := kernel.shared_bytes(tiling, binary)) > owner.architecture.shared_bytes:
            raise Unfit("unsupported", f"it needs {shared_bytes:,} bytes of shared memory")
        early = owner.architecture.is_hopper_or_later
        with beside_captures(owner.runtime):
            return kernel.GeneratedKernel(
                owner.runtime, problem, self._arguments, confirmed, tiling, binary, starts_early=early
            )

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> ListedSpace:
        hinted = []
        for hint in hints:  # only its tiling is used, so it may be for any problem and from any build
            with suppress(Unfit):
                hinted.append(Variant.parse(hint.name).tiling)
        gpu = Gpu(self._owner.architecture, self._owner.compute_units)
        promising = proposals.promising(self._problem, self._form, gpu, hinted, exhaustive=exhaustive)
        return ListedSpace(
            each for each in map(self._solution, promising) if each.workspace_bytes <= workspace_bytes
        )

    def close(self) -> None:
        """It holds only host memory."""

    def _solution(self, tiling: Tiling) -> Solution:
        name = str(Variant(tiling, self._form, self._owner.version))
        needed_bytes = kernel.workspace_bytes(tiling, self._problem)
        return Solution(provider=TRITON, name=name, workspace_bytes=needed_bytes)
