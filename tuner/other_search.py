"""After the Lt library's search: can another provider beat its winner?

Its stages are those of that search, with the Lt winner in the place of the default. Each provider's screening
and the race have budgets of their own, on top of the search's. Waiting for a compiler counts against none.

Back to back, a generated kernel starts while the one before it ends. In a model something else usually runs
in between. So the race is spaced, the winner must also lead back to back, and the smaller gain is claimed.
"""

import math
import time
from collections.abc import Sequence
from itertools import takewhile
from random import Random

from gemmtune.model import Choice, Guidance, Result, Settings, Solution
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.final_rounds import FinalRounds
from gemmtune.tuner.race import FEWEST_DECISIVE_ROUNDS, rank, run_rounds
from gemmtune.tuner.runner import RunnerWithProviders
from gemmtune.tuner.screening import screen_space
from gemmtune.tuner.search import worth_keeping
from gemmtune.tuner.sustained_load import paired_gain

# Of the search's budget. Screening uses a third of its own, or up to 60% while it finds faster kernels.
_SCREENING_SHARE, _RACING_SHARE = 0.2, 0.15
_LEAST_BUDGET_S = 0.2
_SAMPLES_IN_LEAST_BUDGET = 40  # so that a long kernel is not passed over because the library's was slow
# A candidate that screened slower than this times the Lt winner does not race.
_ENTRY_MARGIN = 1.03
# A smaller gain is not worth a compilation or the copies in every client.
_LEAST_GAIN = 1.01


class OtherSearch:
    """Make it before the Lt library's search, so that the compilers work meanwhile."""

    def __init__(
        self,
        runner: RunnerWithProviders,
        providers: Sequence[str],
        settings: Settings,
        guidance: Guidance,
        rng: Random,
    ) -> None:
        self._runner, self._settings, self._guidance, self._rng = runner, settings, guidance, rng
        hints = [*filter(None, [guidance.best]), *guidance.hints]
        spaces = (runner.space_of(name, hints, settings.exhaustive) for name in providers)
        self._spaces = [space for space in spaces if space]
        self._incumbent = guidance.best if guidance.best and guidance.best.provider in providers else None

    def improve(self, result: Result) -> Result:
        """The same result, with a `best` if there is one."""
        if not self._spaces:
            return result
        notes = filter(None, [self._runner.await_compilers()])
        candidates = Candidates(self._runner, Budget(None, time.monotonic), self._guidance.avoid)
        default = result.default_solution or result.solution
        candidates.allow_lossy = result.problem.allows_lossy(default.lossy_reduction)
        best = self._best(candidates, result)
        added = {
            "best": best,
            "candidates_timed": result.candidates_timed + max(0, len(candidates.screened_us) - 1),
            "checking_s": result.checking_s + candidates.checking_s,
            "rejections": worth_keeping([*result.rejections, *candidates.rejections.values()]),
            "notes": (*result.notes, *notes),
        }
        return result.model_copy(update=added)

    def _best(self, candidates: Candidates, result: Result) -> Choice | None:
        if not (reading := candidates.screen(result.solution, lossy=True)):
            return None
        lt, limit_bytes = reading.solution, result.settings.workspace_on(result.target)
        candidates.count_as_checked(lt)
        held = self._incumbent and candidates.screen(self._incumbent)
        incumbent = held.solution if held else None
        for space in self._spaces:
            candidates.budget = self._budget(_SCREENING_SHARE, candidates.sample_s(reading.time_us))
            timed = len(candidates.screened_us)
            screen_space(candidates, space, exhaustive=self._settings.exhaustive, timed_before=timed)
        others_us = (candidates.screened_us[each] for each in candidates.fastest_first() if each != lt)
        if not incumbent and next(others_us, math.inf) > _ENTRY_MARGIN * reading.time_us:
            return None

        candidates.budget = self._budget(_RACING_SHARE, candidates.sample_s(reading.time_us))
        candidates.is_spaced = True
        ranking = rank(candidates, [lt, *filter(None, [incumbent])], [limit_bytes], self._rng)
        final_rounds = FinalRounds(result.problem, candidates, self._rng, verify=self._settings.verify)
        leader = final_rounds.first_right(takewhile(lambda each: each != lt, ranking), limit_bytes, lt)
        spaced = final_rounds.choose(limit_bytes, lt, incumbent, [leader]) if leader or incumbent else None
        if spaced is None or spaced.is_default:
            return None
        gain = min(spaced.default_time_us / spaced.time_us, self._gain_back_to_back(candidates, spaced.solution, lt))
        if gain < _LEAST_GAIN:
            return None
        return spaced.model_copy(update={"time_us": result.time_us / gain, "default_time_us": result.default_time_us})

    def _gain_back_to_back(self, candidates: Candidates, winner: Solution, lt: Solution) -> float:
        candidates.is_spaced = False
        rounds = FEWEST_DECISIVE_ROUNDS
        samples = run_rounds(candidates, [winner, lt], self._rng, least=rounds, most=rounds, until_s=0)
        return paired_gain(samples[winner], samples[lt]) if len(samples) == 2 else 0.0

    def _budget(self, share: float, sample_s: float) -> Budget:
        settings = self._settings
        least_s = min(settings.budget_s, max(_LEAST_BUDGET_S, _SAMPLES_IN_LEAST_BUDGET * sample_s))
        return Budget(None if settings.exhaustive else max(least_s, share * settings.budget_s), time.monotonic)
