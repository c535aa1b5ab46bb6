"""After the Lt library's search: can another provider beat its winner?

Its stages are those of that search, with the Lt winner in the place of the default. Each provider's screening
and the race have budgets of their own. Waiting for a compiler counts against none.

Back to back, a generated kernel starts while the one before it ends. In a model something else usually runs
in between. So screening and the race are spaced. The winner must also lead back to back, and the smaller
gain is claimed.

Where the library has no kernel at all, the other providers search `alone`, with its share of the budget.
"""

import math
import time
from collections.abc import Sequence
from itertools import takewhile
from random import Random

from gemmtune.errors import Untunable, WrongIncumbent
from gemmtune.model import Choice, Guidance, Problem, ProviderBuild, Result, Settings, Solution, Target
from gemmtune.model.checks import CHECK_VERSION
from gemmtune.model.solution import NO_LT_KERNEL, REPACK, TRITON
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.final_rounds import FinalRounds
from gemmtune.tuner.race import FEWEST_DECISIVE_ROUNDS, rank, run_rounds
from gemmtune.tuner.repack.space import host_us
from gemmtune.tuner.runner import Offer, Rejected, RunnerWithProviders
from gemmtune.tuner.screening import screen_space
from gemmtune.tuner.search import worth_keeping
from gemmtune.tuner.sustained_load import paired_gain
from gemmtune.units import counted

# Of the budget. Screening uses a third of its share, or up to 60% while it finds faster kernels.
_SCREENING_SHARE, _RACING_SHARE = 0.2, 0.15
# What the library's search keeps if another provider has candidates.
_LT_SHARE, _LEAST_LT_BUDGET_S = 0.75, 1.0
_LEAST_BUDGET_S = 0.2
_SAMPLES_IN_LEAST_BUDGET = 40  # so that a long kernel is not passed over because the library's was slow
_COMPILED_PER_BUDGET_S, _FEWEST_COMPILED = 24, 16
_NOTED_WAIT_S = 5
_CONFIRMING_ROUNDS = 11  # enough to win with one round lost
# A candidate that screened slower than this times the Lt winner does not race.
_ENTRY_MARGIN = 1.03
# A smaller gain is not worth a compilation in every client, and may not hold after another kind of kernel.
# On an H100, gains have shrunk by up to 0.3 us when they were timed again in another process.
_LEAST_GAIN, _LEAST_GAIN_US = 1.01, 0.3


class OtherSearch:
    """Make it before the Lt library's search, so that the compilers work meanwhile."""

    def __init__(
        self,
        runner: RunnerWithProviders,
        builds: Sequence[ProviderBuild],
        settings: Settings,
        guidance: Guidance,
        rng: Random,
    ) -> None:
        self._runner, self._builds, self._settings, self._rng = runner, builds, settings, rng
        self._avoid, self._incumbent = guidance.avoid, guidance.best
        self._offers: dict[str, Offer] = {}
        self._failed: set[str] = set()
        self._refusals: dict[str, str] = {}  # why a provider cannot express the problem
        self._notes: list[str] = []
        hints = [*filter(None, [guidance.best]), *guidance.hints]
        wanted = max(_FEWEST_COMPILED, round(_COMPILED_PER_BUDGET_S * settings.budget_s))
        for name in (build.name for build in builds):
            try:
                if offer := runner.offer_of(name, hints, None if settings.exhaustive else wanted):
                    self._offers[name] = offer
            except Rejected as rejected:
                if rejected.reason == "unsupported":
                    self._refusals[name] = rejected.detail
                else:
                    self._fail(name, rejected.detail)

    def lt_budget_s(self, whole_s: float) -> float:
        """What is left for the library's search."""
        return max(_LT_SHARE * whole_s, min(whole_s, _LEAST_LT_BUDGET_S)) if self._offers else whole_s

    def improve(self, result: Result) -> Result:
        """The same result, with a `best` if there is one."""
        candidates = self._candidates_once_compiled()
        default = result.default_solution or result.solution
        candidates.allow_lossy = result.problem.allows_lossy(default.lossy_reduction)
        added = {
            "best": self._best(candidates, result) if self._offers else None,
            "providers": self._took_part,
            "candidates_timed": result.candidates_timed + max(0, len(candidates.screened_us) - 1),
            "checking_s": result.checking_s + candidates.checking_s,
            "rejections": worth_keeping([*result.rejections, *candidates.rejections.values()]),
            "notes": (*result.notes, *self._notes),
        }
        return result.model_copy(update=added)

    def alone(self, problem: Problem, target: Target, lt_refusal: Untunable) -> Result:
        """A result that has only a `best`. Raises Untunable."""
        candidates, settings = self._candidates_once_compiled(), self._settings
        candidates.allow_lossy, limit_bytes = problem.allows_lossy(False), settings.workspace_on(target)
        incumbent = self._screen(candidates, _LT_SHARE, sample_s=0)
        ranking = rank(candidates, [*filter(None, [incumbent])], [limit_bytes], self._rng)
        final_rounds = FinalRounds(
            problem, candidates, self._rng, verify=settings.verify, rounds=_CONFIRMING_ROUNDS
        )
        leader = final_rounds.first_right(ranking, limit_bytes, NO_LT_KERNEL)
        # The current `best` has the default's place, so it stays unless it is beaten.
        winner = final_rounds.choose(limit_bytes, incumbent or leader, None, [leader]) if leader else None
        if winner is None:
            raise self._nothing_works(candidates, target, lt_refusal)
        return Result(
            problem=problem,
            target=target,
            solution=NO_LT_KERNEL,
            is_default=True,
            time_us=winner.time_us,
            default_time_us=winner.time_us,
            best=winner.model_copy(update={"is_default": False, "default_time_us": winner.time_us}),
            providers=self._took_part,
            verified=settings.verify,
            check_version=CHECK_VERSION if settings.verify else 1,
            candidates_timed=len(candidates.screened_us),
            checking_s=candidates.checking_s,
            rejections=worth_keeping(candidates.rejections.values()),
            notes=tuple(self._notes),
            settings=settings,
        )

    @property
    def _took_part(self) -> tuple[ProviderBuild, ...]:
        """One that failed is left out, so that the result does not count as cached once that is mended."""
        return tuple(build for build in self._builds if build.name not in self._failed)

    def _nothing_works(self, candidates: Candidates, target: Target, lt_refusal: Untunable) -> Untunable:
        faults = worth_keeping(candidates.rejections.values())
        if wrong := [each for each in faults if each.reason == "wrong_result"]:
            why = f"{lt_refusal}; and no other kernel passed: {wrong[0].detail}"
            is_current = self._incumbent and any(self._incumbent.matches(each.solution) for each in wrong)
            return (WrongIncumbent if is_current else Untunable)("wrong_result", why)
        if self._failed or any(each.reason in ("crashed", "hung") for each in faults):
            cause = faults[0].detail if faults else self._notes[-1]
            return Untunable("device_lost", f"{lt_refusal}. {cause}")  # another worker may succeed
        if target.backend == "cpu":
            return lt_refusal
        why = faults[0].detail if faults else self._refusals.get(TRITON, "no other provider has a kernel")
        if not any(build.name == TRITON for build in self._builds):
            why = f"it needs the provider {TRITON}, which is not available or was left out"
        return Untunable("no_solution", f"{lt_refusal}; {why}")

    def _candidates_once_compiled(self) -> Candidates:
        began_s = time.monotonic()
        for name, offer in list(self._offers.items()):
            self._await_compilers(name, offer.to_compile)
        if (waited_s := time.monotonic() - began_s) > _NOTED_WAIT_S:
            self._notes.append(
                f"It waited {waited_s:.0f} s for kernels to compile, which are kept for later."
            )
        candidates = Candidates(self._runner, Budget(None, time.monotonic), self._avoid)
        candidates.is_spaced = True
        return candidates

    def _await_compilers(self, name: str, solutions: Sequence[Solution]) -> None:
        try:
            faults = self._runner.await_compilers(solutions) if solutions else []
        except Rejected as rejected:
            faults = [rejected.detail] * len(solutions)
        if faults and len(faults) == len(solutions):
            self._fail(name, faults[0])
        elif faults:
            self._notes.append(f"{counted(len(faults), 'kernel')} could not be compiled: {faults[0]}")

    def _fail(self, name: str, why: str) -> None:
        self._offers.pop(name, None)
        self._failed.add(name)
        self._notes.append(f"The provider {name} took no part: {why}")

    def _best(self, candidates: Candidates, result: Result) -> Choice | None:
        if not (reading := candidates.screen(result.solution, lossy=True)):
            return None
        lt, limit_bytes = reading.solution, result.settings.workspace_on(result.target)
        candidates.count_as_checked(lt)
        incumbent = self._screen(candidates, _SCREENING_SHARE, candidates.sample_s(reading.time_us))
        for each in candidates.fastest_first():
            # Timing in graphs hides the host. Its launches must not take longer than the Lt winner runs.
            if each.provider == REPACK and host_us(result.problem, each) > reading.time_us:
                candidates.rejections[each] = Rejected("unsupported", "the host cannot keep up").of(each)
        others_us = (candidates.screened_us[each] for each in candidates.fastest_first() if each != lt)
        if not incumbent and next(others_us, math.inf) > _ENTRY_MARGIN * reading.time_us:
            return None

        candidates.budget = self._budget(_RACING_SHARE, candidates.sample_s(reading.time_us))
        ranking = rank(candidates, [lt, *filter(None, [incumbent])], [limit_bytes], self._rng)
        final_rounds = FinalRounds(
            result.problem, candidates, self._rng, verify=self._settings.verify, rounds=_CONFIRMING_ROUNDS
        )
        leader = final_rounds.first_right(takewhile(lambda each: each != lt, ranking), limit_bytes, lt)
        spaced = final_rounds.choose(limit_bytes, lt, incumbent, [leader]) if leader or incumbent else None
        if spaced is None or spaced.is_default:
            return None
        gain = min(spaced.speedup, self._gain_back_to_back(candidates, spaced.solution, lt))
        if gain < _LEAST_GAIN or result.time_us * (1 - 1 / gain) < _LEAST_GAIN_US:
            return None
        times_us = {"time_us": result.time_us / gain, "default_time_us": result.default_time_us}
        return spaced.model_copy(update=times_us)

    def _screen(self, candidates: Candidates, share: float, sample_s: float) -> Solution | None:
        """Returns the current `best`, if it still runs."""
        current = self._incumbent
        held = candidates.screen(current) if current and current.provider in self._offers else None
        for offer in self._offers.values():
            candidates.budget, timed = self._budget(share, sample_s), len(candidates.screened_us)
            screen_space(candidates, offer.space, exhaustive=self._settings.exhaustive, timed_before=timed)
        return held.solution if held else None

    def _gain_back_to_back(self, candidates: Candidates, winner: Solution, lt: Solution) -> float:
        candidates.is_spaced = False
        rounds = FEWEST_DECISIVE_ROUNDS
        samples = run_rounds(candidates, [winner, lt], self._rng, least=rounds, most=rounds, until_s=0)
        return paired_gain(samples[winner], samples[lt]) if len(samples) == 2 else 0.0

    def _budget(self, share: float, sample_s: float) -> Budget:
        settings = self._settings
        least_s = min(settings.budget_s, max(_LEAST_BUDGET_S, _SAMPLES_IN_LEAST_BUDGET * sample_s))
        limit_s = None if settings.exhaustive else max(least_s, share * settings.budget_s)
        return Budget(limit_s, time.monotonic)
