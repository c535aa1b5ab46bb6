"""This machine's part in an export: its GPU, and the target that goes with it."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

from gemmtune.errors import DeviceUnavailable
from gemmtune.formats.exports.exporter import UNLIMITED_BYTES, NotExportable
from gemmtune.model import Backend, Problem, Rejection, Solution, Target
from gemmtune.model.solution import LT
from gemmtune.model.target import match_target, nearest_target
from gemmtune.tuner.backends.protocols import Plan
from gemmtune.tuner.confirmation import confirm
from gemmtune.tuner.devices import Device, find_devices, open_runtime
from gemmtune.tuner.providers import Providers
from gemmtune.tuner.tuner import Tuner


class LocalGpu:
    """The `Gpu` of `row_checks.py`: the libraries in this process, and a tuner's child for launches."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._resources = ExitStack()
        self._providers = self._resources.enter_context(closing(Providers(device, open_runtime(device))))
        self.target = self._providers.lt.target
        self._listed: set[Hashable] = set()
        self._checked: dict[tuple[str, Solution, int], Rejection | None] = {}

    def confirm(self, problem: Problem, solution: Solution) -> None:
        with self._plan(problem, solution) as plan:
            confirm(plan, solution, UNLIMITED_BYTES)

    def is_listed(self, problem: Problem, solution: Solution) -> bool:
        # The list depends on the types and transposes, which a kernel is built for, so it can be kept.
        if solution.kernel not in self._listed:
            with self._plan(problem, solution) as plan:
                space = plan.space(UNLIMITED_BYTES, (), exhaustive=True)
            self._listed.update(listed.kernel for listed in iter(space.propose, None))
        return solution.kernel in self._listed

    def needed_bytes(self, problem: Problem, solution: Solution, offered_bytes: int) -> int:
        with self._plan(problem, solution) as plan:
            return plan.rebuild(solution, offered_bytes).solution.workspace_bytes

    def check(self, problem: Problem, solution: Solution, workspace_bytes: int) -> Rejection | None:
        # A problem can have dozens of keys, all with the same row.
        asked = (problem.key, solution, workspace_bytes)
        if asked not in self._checked:
            self._checked[asked] = self._tuner.check(problem, solution, workspace_bytes)
        return self._checked[asked]

    def close(self) -> None:
        self._resources.close()

    def _plan(self, problem: Problem, solution: Solution) -> closing[Plan]:
        """Raises Untunable if the provider cannot express the problem, and Unfit if it is missing."""
        provider = {LT: self._providers.lt, **self._providers.others}.get(solution.provider)
        return closing(
            provider.plan(problem) if provider else self._providers.plan(solution.provider, problem)
        )

    @cached_property
    def _tuner(self) -> Tuner:
        """Starting one takes seconds, and some exports launch nothing."""
        return self._resources.enter_context(Tuner(self.device))


@contextmanager
def open_gpu(device_name: str, *, must_work: bool) -> Iterator[LocalGpu | None]:
    """This machine's GPU, if any. A broken one counts as none, unless `must_work` or the user named it."""
    gpu = None
    try:
        device = find_devices(device_name)[0]
        if device.kind != "cpu":
            gpu = LocalGpu(device)
    except DeviceUnavailable:
        if must_work or device_name != "auto":
            raise
    if gpu is None:
        yield None
        return
    with closing(gpu):
        yield gpu


def choose_export_target(
    targets: Sequence[Target], name: str | None, own: Target | None, backends: Collection[Backend]
) -> Target:
    """The target that the user named, else this machine's own, else the only one with one of `backends`."""
    if name:
        return match_target(targets, name)
    if own is None:
        return match_target([target for target in targets if target.backend in backends] or targets, None)
    same_backend = [target for target in targets if target.backend == own.backend]
    if same_backend and own not in same_backend:
        nearest = nearest_target(own, same_backend)
        raise NotExportable(
            f"the results are stale here: none is for this machine's {own}. Those of {nearest.id} were tuned "
            f"with {'; '.join(own.differences(nearest))}. Run `gemmtune retune` here, or export for other "
            "machines with --target"
        )
    return own
