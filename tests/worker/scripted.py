"""A tuner that needs no device, for tests of what is done with tuners. The stores are real."""

from dataclasses import dataclass
from threading import Event

from gemmtune.errors import Untunable
from gemmtune.model import Demand, Problem, Settings, Solution
from gemmtune.model.checks import CHECK_VERSION
from gemmtune.model.providers import DeviceProviders
from tests.factories import MI300X, make_result
from tests.support.waiting import PATIENCE_S


def layer(tokens, out_features=4096):
    return Problem.linear(tokens, 4096, out_features, "bf16")


def demands(*problems):
    return [Demand(problem=problem) for problem in problems]


@dataclass(frozen=True)
class Call:
    problem: Problem
    settings: Settings
    hints: tuple
    incumbent: Solution | None


class ScriptedTuner:
    """Solves a problem with the index n, once `before(tuner, problem)` has returned."""

    def __init__(self, target=MI300X, before=lambda tuner, problem: None, builds=(), refusals=None):
        self.target = target
        self.availability = DeviceProviders.of(builds, refusals or {})
        self.calls = []
        self.hanging = Event()
        self._aborted = Event()
        self._before = before

    @property
    def problems(self):
        return [call.problem for call in self.calls]

    def tune(self, problem, settings, guidance):
        self._aborted.clear()
        self.calls.append(Call(problem, settings, guidance.hints, guidance.incumbent))
        self._before(self, problem)
        solution = Solution(index=problem.n, name=f"kernel_{problem.n}")
        checked = {"verified": settings.verify, "check_version": CHECK_VERSION if settings.verify else 1}
        raced = [build for build in self.availability.builds if settings.wants(build.name)]
        return make_result(
            problem, self.target, solution=solution, settings=settings, providers=raced, **checked
        )

    def abort(self):
        self._aborted.set()

    def hang(self):
        """For `before`: tune until aborted."""
        self.hanging.set()
        assert self._aborted.wait(PATIENCE_S), "never aborted"
        raise Untunable("device_lost", "tuning was stopped")
