"""Tuning one problem at a time on one device, in a child process that is kept between problems."""

import getpass
import math
import socket
import time
from random import Random
from typing import Self

from gemmtune import __version__
from gemmtune.errors import Untunable
from gemmtune.model import Guidance, Problem, Rejection, Result, Settings, Solution, Target
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.deadlines import Deadlines
from gemmtune.tuner.devices import Device
from gemmtune.tuner.isolation import IsolatedRunner, Supervisor
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.search import Search

_NO_GUIDANCE = Guidance()


class Tuner:
    """Keep one for many problems: a kernel's first launch in a process costs milliseconds."""

    def __init__(self, device: Device, *, hang_timeout_s: float = 20.0) -> None:
        self.device = device
        self._hang_timeout_s = hang_timeout_s
        self._supervisor = Supervisor(device)

    @property
    def target(self) -> Target:
        return self._supervisor.target

    def tune(self, problem: Problem, settings: Settings, guidance: Guidance = _NO_GUIDANCE) -> Result:
        """Raises Untunable."""
        if problem.is_empty:
            raise Untunable("empty", f"{problem} is empty: there is nothing to tune")
        settings = settings.model_copy(update={"workspace_bytes": settings.workspace_on(self.target)})
        with self._supervisor.for_one_problem():
            budget = Budget(None if settings.exhaustive else settings.budget_s, time.monotonic)
            deadlines = Deadlines(problem, self.target, budget.limit_s, self._hang_timeout_s)
            runner = IsolatedRunner(self._supervisor, problem, settings.workspace_on(self.target), deadlines)
            deadlines.require_feasible()
            search = Search(runner, problem, self.target, settings, budget, Random(), guidance.avoid)
            result = search.run(guidance.hints, guidance.incumbent, guidance.alternatives)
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


def _signature() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = "unknown"
    return f"{user}@{socket.gethostname()} (gemmtune {__version__})"[:200]
