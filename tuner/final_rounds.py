"""The last stages: only a kernel that is right, and that wins again in fresh rounds, replaces the default."""

from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from statistics import median

from gemmtune.model import Choice, Solution
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.race import FEWEST_DECISIVE_ROUNDS, beats, run_rounds, spread, unique

_CONFIRMING_ROUNDS = 21
_MOST_WRONG = 24  # candidates that may fail their check before the search for a right one ends
_RESERVED_SHARE = 0.1  # of the budget, left for the picks within smaller workspaces
_OVERRUN_SHARE = 0.08  # of the budget, by which it may be exceeded to get enough rounds for a decision


class FinalRounds:
    def __init__(self, candidates: Candidates, rng: Random, *, verify: bool) -> None:
        self._candidates, self._rng, self._verify = candidates, rng, verify

    def first_right(self, ranking: Iterable[Solution], limit_bytes: int) -> Solution | None:
        fitting = (solution for solution in ranking if solution.workspace_bytes <= limit_bytes)
        return next((each for each in islice(fitting, _MOST_WRONG) if self._passes(each, limit_bytes)), None)

    def choose(
        self, limit_bytes: int, default: Solution, challengers: Sequence[Solution | None]
    ) -> Choice | None:
        """The default wins, unless a challenger beats both it and the winner so far."""
        entrants = unique(filter(None, [default, *challengers]))
        samples = self._confirming_rounds([each for each in entrants if self._passes(each, limit_bytes)])
        if not samples:
            return None
        winner = baseline = next(iter(samples))
        for challenger in samples:
            if all(beats(samples[challenger], samples[rival]) for rival in (baseline, winner)):
                winner = challenger
        checked = self._candidates.check(winner) if self._verify else None
        return Choice(
            workspace_limit_bytes=limit_bytes,
            solution=checked.solution if checked else winner,
            is_default=winner == default,
            time_us=median(samples[winner]),
            # With no usable default there is no gain to claim, so the winner is its own baseline.
            default_time_us=median(samples.get(default, samples[winner])),
            spread=spread(samples[winner]),
            error=checked.error if checked else None,
            tolerance=checked.tolerance if checked else None,
        )

    def _passes(self, solution: Solution, limit_bytes: int) -> bool:
        if solution in self._candidates.rejections or solution.workspace_bytes > limit_bytes:
            return False
        if not self._verify:
            return True
        checked = self._candidates.check(solution)
        return checked is not None and checked.solution.workspace_bytes <= limit_bytes

    def _confirming_rounds(self, entrants: Sequence[Solution]) -> dict[Solution, list[float]]:
        """Fresh rounds. The race's own times flatter its leader, which was chosen partly for being lucky."""
        candidates, budget = self._candidates, self._candidates.budget
        allowed_s = max(budget.left_s, 0) + _OVERRUN_SHARE * budget.limit_s
        decisive = len(entrants) > 1 and FEWEST_DECISIVE_ROUNDS * candidates.round_s(entrants) <= allowed_s
        samples = run_rounds(
            candidates,
            entrants,
            self._rng,
            least=FEWEST_DECISIVE_ROUNDS if decisive else 1,
            most=_CONFIRMING_ROUNDS,
            until_s=(1 - _RESERVED_SHARE) * budget.limit_s,
        )
        candidates.samples_us |= samples
        return samples
