"""Tuning one problem at a time on one device, in a child process that is kept between problems."""

import getpass
import logging
import math
import socket
import time
from random import Random
from typing import Self

from gemmtune import __version__
from gemmtune.errors import DeviceUnavailable, Untunable
from gemmtune.model import Guidance, Problem, Rejection, Result, Settings, Solution, Target
from gemmtune.model.providers import DeviceProviders
from gemmtune.tuner import pytorch_race
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.deadlines import Deadlines
from gemmtune.tuner.devices import Device
from gemmtune.tuner.isolation import ChildLost, IsolatedRunner, Supervisor
from gemmtune.tuner.other_search import OtherSearch
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.search import Search

_NO_GUIDANCE = Guidance()
_log = logging.getLogger("gemmtune.tuner")


class Tuner:
    """Keep one for many problems: a kernel's first launch in a process costs milliseconds."""

    def __init__(self, device: Device, *, hang_timeout_s: float = 20.0) -> None:
        self.device = device
        self._hang_timeout_s = hang_timeout_s
        self._races_pytorch = pytorch_race.is_wanted(device)
        self._supervisor = Supervisor(device)

    @property
    def target(self) -> Target:
        return self._supervisor.target

    @property
    def availability(self) -> DeviceProviders:
        return self._supervisor.availability

    def tune(self, problem: Problem, settings: Settings, guidance: Guidance = _NO_GUIDANCE) -> Result:
        """Raises Untunable."""
        if problem.is_empty:
            raise Untunable("empty", f"{problem} is empty: there is nothing to tune")
        problem = problem.as_tuned()
        settings = settings.model_copy(update={"workspace_bytes": settings.workspace_on(self.target)})
        builds = tuple(each for each in self.availability.builds if settings.wants(each.name))
        with self._supervisor.for_one_problem():
            pytorch_version = self._load_pytorch()
            budget = Budget(None if settings.exhaustive else settings.budget_s, time.monotonic)
            deadlines = Deadlines(problem, self.target, budget.limit_s, self._hang_timeout_s)
            runner = IsolatedRunner(self._supervisor, problem, settings.workspace_on(self.target), deadlines)
            deadlines.require_feasible()
            others = OtherSearch(runner, builds, settings, guidance, Random())
            budget.limit_s = others.lt_budget_s(budget.limit_s)
            search = Search(runner, problem, self.target, settings, budget, Random(), guidance.avoid)
            try:
                result = search.run(guidance.hints, guidance.incumbent, guidance.alternatives)
            except Untunable as refusal:
                if refusal.reason != "no_solution" or not problem.may_lack_lt_kernel:
                    raise
                result = others.alone(problem, self.target, refusal)
            else:
                result = self._improve(others, result)
            if pytorch_version and runner.is_open:
                result = self._race_pytorch(runner, result, pytorch_version)
        return result.model_copy(update={"created_by": _signature(), "tuning_s": budget.elapsed_s})

    def check(self, problem: Problem, solution: Solution, workspace_bytes: int) -> Rejection | None:
        """Why a solution is not right for a problem when it is offered that workspace, if it is not.

        Raises Untunable if the check cannot be made, as when the problem does not fit the device.
        """
        with self._supervisor.for_one_problem():
            deadlines = Deadlines(problem, self.target, math.inf, self._hang_timeout_s)
            runner = IsolatedRunner(self._supervisor, problem, workspace_bytes, deadlines)
            try:
                runner.check(solution, other_scalars=False)
            except Rejected as rejected:
                return rejected.of(solution)
        return None

    def abort(self) -> None:
        """From another thread: make the running `tune` raise. The next one starts a new child."""
        self._supervisor.abort()

    def close(self) -> None:
        self._supervisor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _improve(self, others: OtherSearch, result: Result) -> Result:
        try:
            return others.improve(result)
        except Untunable as error:  # the library's result stands, and says that nothing else has raced
            if self._supervisor.aborted:
                raise
            return result.model_copy(
                update={"notes": (*result.notes, f"No other provider took part: {error}")}
            )

    def _load_pytorch(self) -> str | None:
        """Its version, if it is to race. The first call in each child takes seconds."""
        if not self._races_pytorch:
            return None
        child, began_s = self._supervisor.child(), time.monotonic()
        try:
            return str(child.call("load_pytorch"))
        except (ChildLost, DeviceUnavailable) as error:
            self._stop_racing_pytorch(error)
            return None
        finally:
            child.growth.preparing_s += time.monotonic() - began_s

    def _race_pytorch(self, runner: IsolatedRunner, result: Result, version: str) -> Result:
        try:
            return pytorch_race.with_baselines(runner, result, version, Random())
        except (Rejected, Untunable) as error:  # the search's result stands without the race
            self._stop_racing_pytorch(error.detail if isinstance(error, Rejected) else error)
            return result

    def _stop_racing_pytorch(self, why: object) -> None:
        if self._supervisor.aborted:
            return
        self._races_pytorch = False
        self._supervisor.close()  # a half-loaded PyTorch must not disturb the next search
        _log.warning("PyTorch's own calls are not raced on %s, because it failed there: %s", self.device, why)


def _signature() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = "unknown"
    return f"{user}@{socket.gethostname()} (gemmtune {__version__})"[:200]
