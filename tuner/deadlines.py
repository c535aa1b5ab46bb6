"""How long the child may be silent, and which problems are too slow to tune within a budget."""

from gemmtune.errors import Untunable
from gemmtune.model import Problem, Target

# Operations a second: of the slowest whole device, and of the fastest single core or CU.
_SLOWEST_CPU_FLOPS, _SLOWEST_GPU_FLOPS = 1e9, 1e11
_FASTEST_CORE_FLOPS, _FASTEST_CU_FLOPS = 2e11, 1e14
_LAUNCHES_PER_CALL = 100  # far more than any call makes, since a candidate may be much slower than the best
# A launch may take this many budgets, and this long at least. A problem needs ten launches or more.
_BUDGETS_PER_LAUNCH, _ALWAYS_ALLOWED_S = 5, 2.0
_LONGEST_CALL_S, _LONGEST_HOST_S = 86_400, 3600


class Deadlines:
    """For one problem. `budget_s` is infinite for an exhaustive search. Its methods may raise Untunable."""

    def __init__(self, problem: Problem, target: Target, budget_s: float, hang_timeout_s: float) -> None:
        self._problem, self._hang_timeout_s = problem, hang_timeout_s
        on_cpu = target.backend == "cpu"
        fastest_flops = max(1, target.compute_units) * (_FASTEST_CORE_FLOPS if on_cpu else _FASTEST_CU_FLOPS)
        self._least_launch_s = problem.flops / fastest_flops
        self._most_launch_s = problem.flops / (_SLOWEST_CPU_FLOPS if on_cpu else _SLOWEST_GPU_FLOPS)
        self._allowed_launch_s = max(_ALWAYS_ALLOWED_S, _BUDGETS_PER_LAUNCH * budget_s)
        self._best_s: float | None = None
        self._hangs = 0

    def require_feasible(self) -> None:
        if self._least_launch_s > self._allowed_launch_s:
            raise self._too_slow(f"one launch would take over {self._least_launch_s:.0f} s")

    def learn(self, time_us: float) -> None:
        self._best_s = min(time_us / 1e6, self._best_s or time_us / 1e6)
        if self._best_s > self._allowed_launch_s:
            raise self._too_slow(f"one launch takes {self._best_s:.1f} s")

    def learn_of_hang(self, detail: str) -> None:
        """One hang is a kernel's fault. Two before any reading are put down to a large problem's size."""
        self._hangs += 1
        if self._hangs > 1 and self._best_s is None and self._most_launch_s > self.timing_s:
            raise self._too_slow(detail)

    @property
    def timing_s(self) -> float:
        launches_s = _LAUNCHES_PER_CALL * (self._best_s or self._most_launch_s)
        return self._hang_timeout_s + min(launches_s, 2 * self._allowed_launch_s, _LONGEST_CALL_S)

    @property
    def check_s(self) -> float:
        """The host reads the operands back and compares them, which is slow for a large problem."""
        host_s = self._problem.traffic_bytes / 1e7 + self._problem.flops / 1e9
        return self.timing_s + min(host_s, _LONGEST_HOST_S)

    def _too_slow(self, why: str) -> Untunable:
        return Untunable("too_large", f"{self._problem} is too slow for its budget: {why}; raise the budget")
