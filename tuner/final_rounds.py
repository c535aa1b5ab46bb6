"""The last stages: only a kernel that is right, and that wins again in fresh rounds, replaces the default."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from statistics import median

from gemmtune.model import Choice, Problem, Solution
from gemmtune.tuner import sustained_load
from gemmtune.tuner.candidates import Candidates, Samples
from gemmtune.tuner.race import (
    CONFIRMING_ROUNDS,
    FEWEST_DECISIVE_ROUNDS,
    beats,
    is_ahead,
    run_rounds,
    spread,
    unique,
)
from gemmtune.tuner.runner import Checked

_MOST_WRONG = 24  # candidates that may fail their check before the search for a right one ends
_RESERVED_SHARE = 0.1  # of the budget, left for the picks within smaller workspaces
_OVERRUN_SHARE = 0.08  # of the budget, by which it may be exceeded to get enough rounds for a decision


class FinalRounds:
    def __init__(
        self,
        problem: Problem,
        candidates: Candidates,
        rng: Random,
        *,
        verify: bool,
        rounds: int = CONFIRMING_ROUNDS,
    ) -> None:
        self._most_rounds = rounds
        self._problem, self._candidates, self._rng, self._verify = problem, candidates, rng, verify
        self.slower_under_load: dict[int, Solution] = {}  # by workspace limit
        self.undecided_limits: set[int] = set()  # those for which the budget left too few rounds

    def first_right(
        self, ranking: Iterable[Solution], limit_bytes: int, default: Solution
    ) -> Solution | None:
        fitting = islice((each for each in ranking if each.workspace_bytes <= limit_bytes), _MOST_WRONG)
        return next((each for each in fitting if self._passes(each, limit_bytes, default)), None)

    def choose(
        self,
        limit_bytes: int,
        default: Solution,
        incumbent: Solution | None,
        challengers: Sequence[Solution | None],
    ) -> Choice | None:
        """The default wins, unless the incumbent is still ahead, or a challenger beats both."""
        entrants = unique(filter(None, [default, incumbent, *challengers]))
        entrants = [each for each in entrants if self._passes(each, limit_bytes, default)]
        at_stake = incumbent != default and incumbent in entrants
        samples = self._confirming_rounds(entrants, must_decide=at_stake)
        if not samples:
            return None
        winner = baseline = next(iter(samples))
        # The incumbent has proved itself before, so one unlucky round in a hurried search must not undo that.
        if incumbent in samples and is_ahead(samples[incumbent], samples[baseline]):
            winner = incumbent
        holder = winner
        for challenger in samples:
            if all(beats(samples[challenger], samples[rival]) for rival in (baseline, winner)):
                winner = challenger
        leaders = unique([baseline, holder, winner])
        winner, loaded_gain = self._confirm_under_load(limit_bytes, leaders, holder, samples)
        if len(samples) > 1 and len(samples[baseline]) < FEWEST_DECISIVE_ROUNDS:
            self.undecided_limits.add(limit_bytes)
        checked = self._check(winner, default) if self._verify else None
        # Of the gains in bursts and under load, only the smaller is claimed.
        time_us = max(median(samples[winner]), median(samples[baseline]) / loaded_gain)
        return Choice(
            workspace_limit_bytes=limit_bytes,
            solution=checked.solution if checked else winner,
            is_default=winner == default,
            time_us=time_us,
            # With no usable default there is no gain to claim, so the winner is its own baseline.
            default_time_us=median(samples[default]) if default in samples else time_us,
            spread=spread(samples[winner]),
            error=checked.error if checked else None,
            tolerance=checked.tolerance if checked else None,
        )

    def _confirm_under_load(
        self, limit_bytes: int, entrants: Sequence[Solution], holder: Solution, samples: Samples
    ) -> tuple[Solution, float]:
        """The winner, and its gain under load over the first entrant; infinite if that was not measured.

        Each entrant has displaced the one before. `holder` stays if the last one's gain is in doubt.
        """
        *rivals, winner = entrants
        winner_us = median(samples[winner])
        gain = min((median(samples[each]) / winner_us for each in rivals), default=math.inf)
        if not (sustained_load.is_small(gain) and sustained_load.load_matters(self._problem, winner_us)):
            return winner, math.inf
        if loaded := sustained_load.rounds_under_load(self._candidates, entrants, self._rng, self._allowed_s):
            if (confirmed := sustained_load.last_that_leads(loaded)) != winner:
                self.slower_under_load[limit_bytes] = winner
            return confirmed, sustained_load.paired_gain(loaded[confirmed], loaded[entrants[0]])
        if winner in self._candidates.rejections:
            return rivals[-1], math.inf
        if winner == holder or sustained_load.outlasts_any_shrinkage(gain):
            return winner, math.inf
        self.undecided_limits.add(limit_bytes)
        return holder, math.inf

    @property
    def _allowed_s(self) -> float:
        budget = self._candidates.budget
        return budget.left_s + _OVERRUN_SHARE * budget.limit_s

    def _passes(self, solution: Solution, limit_bytes: int, default: Solution) -> bool:
        if solution in self._candidates.rejections or solution.workspace_bytes > limit_bytes:
            return False
        if not self._verify:
            return True
        checked = self._check(solution, default)
        return checked is not None and checked.solution.workspace_bytes <= limit_bytes

    def _check(self, solution: Solution, default: Solution) -> Checked | None:
        """`other_scalars` is for exports, whose keys cover them. The default is never exported."""
        return self._candidates.check(solution, other_scalars=solution != default)

    def _confirming_rounds(self, entrants: Sequence[Solution], *, must_decide: bool) -> Samples:
        """Fresh rounds. The race's own times flatter its leader, which was chosen partly for being lucky."""
        candidates, budget = self._candidates, self._candidates.budget
        until_s = (1 - _RESERVED_SHARE) * budget.limit_s
        if any(
            sustained_load.load_matters(self._problem, candidates.screened_us.get(each, 0))
            for each in entrants
        ):
            until_s -= sustained_load.least_load_s(candidates, entrants)
        needed_s = FEWEST_DECISIVE_ROUNDS * candidates.round_s(entrants)
        decisive = len(entrants) > 1 and needed_s <= self._allowed_s
        samples = run_rounds(
            candidates,
            entrants,
            self._rng,
            least=FEWEST_DECISIVE_ROUNDS if decisive or must_decide else 1,
            most=self._most_rounds,
            until_s=until_s,
        )
        candidates.samples_us |= samples
        return samples
