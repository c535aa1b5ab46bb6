"""From a problem to its result: screen, race, check, confirm. It knows no vendor and no process."""

from collections.abc import Iterable, Sequence
from random import Random
from statistics import median

from gemmtune.errors import Untunable
from gemmtune.model import SMALL_WORKSPACE_BYTES, Choice, Problem, Result, Settings, Solution, Target, Timing
from gemmtune.model.result import NOISY_SPREAD
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.final_rounds import FinalRounds
from gemmtune.tuner.race import rank
from gemmtune.tuner.runner import Runner
from gemmtune.tuner.screening import has_time_to_screen, screen_space

_SETUP_SHARE = 0.1  # of the budget; more than this is a library's first load
_RACED_HINTS = 2
_REJECTIONS_KEPT, _QUANTILES_KEPT = 40, 200


class Search:
    def __init__(
        self,
        bench: Runner,
        problem: Problem,
        target: Target,
        settings: Settings,
        budget: Budget,
        rng: Random,
        avoid: Sequence[Solution] = (),
    ) -> None:
        self._bench, self._problem, self._target, self._settings = bench, problem, target, settings
        self._budget, self._rng = budget, rng
        self._field = Candidates(bench, budget, avoid)
        self._judge = FinalRounds(self._field, rng, verify=settings.verify)
        full_bytes = settings.workspace_on(target)
        self._limits = [full_bytes, *(size for size in (SMALL_WORKSPACE_BYTES, 0) if size < full_bytes)]

    def run(self, hints: Sequence[Solution] = (), incumbent: Solution | None = None) -> Result:
        field, budget, full_bytes = self._field, self._budget, self._limits[0]
        default = self._default(full_bytes)
        field.allow_lossy = self._problem.allows_lossy(default.lossy_reduction)
        space = self._bench.space(hints, self._settings.exhaustive)
        budget.excuse(budget.spent_s - 2 * field.round_s([default]) - _SETUP_SHARE * budget.limit_s)

        holders = self._screened([incumbent] if incumbent else [])
        guesses = self._screened(hint for hint in hints[:_RACED_HINTS] if has_time_to_screen(field))
        cut_short = screen_space(field, space, exhaustive=self._settings.exhaustive)

        ranking = rank(field, [default, *holders, *guesses], self._limits, self._rng)
        leader = self._judge.first_right(ranking, full_bytes)
        if ranking and leader != ranking[0]:
            # A wrong kernel is often a fast one, and has then kept right ones out of the race.
            self._judge.first_right(field.fastest_first(), full_bytes)
            ranking = rank(field, [default, *holders], self._limits, self._rng)
            leader = self._judge.first_right(ranking, full_bytes)
        winner = self._judge.choose(full_bytes, default, [*holders, leader])
        if winner is None:
            raise self._nothing_works(default)
        return self._result(winner, self._alternatives(winner, ranking), default, cut_short)

    def _default(self, limit_bytes: int) -> Solution:
        default = self._bench.default(limit_bytes)
        reading = self._field.screen(default, lossy=self._problem.allows_lossy(default.lossy_reduction))
        return reading.solution if reading else default

    def _screened(self, solutions: Iterable[Solution]) -> list[Solution]:
        return [reading.solution for reading in map(self._field.screen, solutions) if reading]

    def _alternatives(self, winner: Choice, ranking: Sequence[Solution]) -> list[Choice]:
        """A pick for each smaller workspace that the last one does not fit, unless launches are too long."""
        choices, budget = [winner], self._budget
        for limit_bytes in self._limits[1:]:
            affordable = 8 * winner.time_us / 1e6 < max(budget.left_s, 0) + 0.02 * budget.limit_s
            if choices[-1].solution.workspace_bytes <= limit_bytes or not affordable:
                continue
            try:
                default = self._default(limit_bytes)
            except Untunable as refusal:
                if refusal.reason != "no_solution":
                    raise
                continue
            leader = self._judge.first_right(ranking, limit_bytes)
            choices += filter(None, [self._judge.choose(limit_bytes, default, [leader])])
        return choices[1:]

    def _nothing_works(self, default: Solution) -> Untunable:
        rejection = self._field.rejections[default]
        why = f"no kernel passed for {self._problem}; the default's fault: {rejection.detail}"
        if rejection.reason in ("crashed", "hung"):
            return Untunable("device_lost", why)
        return Untunable("wrong_result" if rejection.reason == "wrong_result" else "no_solution", why)

    def _result(
        self, winner: Choice, alternatives: Sequence[Choice], default: Solution, cut_short: str | None
    ) -> Result:
        field = self._field
        notes = [cut_short] if cut_short else []
        if fault := field.rejections.get(default):
            notes.append(f"The library's default was rejected, so no speed-up is claimed: {fault.detail}.")
        if winner.spread > NOISY_SPREAD:
            notes.append(f"Times varied by {winner.spread:.0%}: something else may be using the device.")
        finalists = (
            Timing(solution=solution, time_us=median(samples), samples_us=tuple(round(t, 3) for t in samples))
            for solution, samples in field.samples_us.items()
            if solution not in field.rejections
        )
        # A proposal that the library refuses says nothing about it; of the rest, faults matter most.
        rejections = [each for each in field.rejections.values() if each.reason != "unsupported"]
        rejections.sort(key=lambda rejection: rejection.reason in ("lossy_reduction", "workspace"))
        return Result(
            problem=self._problem,
            target=self._target,
            **{name: value for name, value in winner if name != "workspace_limit_bytes"},
            verified=self._settings.verify,
            candidates_timed=len(field.screened_us),
            tuning_s=self._budget.elapsed_s,
            checking_s=field.checking_s,
            alternatives=tuple(alternatives),
            runners_up=tuple(sorted(finalists, key=lambda timing: timing.time_us)),
            default_solution=default,
            screened_us=_quantiles(sorted(field.screened_us.values())),
            rejections=tuple(rejections[:_REJECTIONS_KEPT]),
            notes=tuple(notes),
            settings=self._settings,
        )


def _quantiles(ordered: Sequence[float]) -> tuple[float, ...]:
    kept = min(len(ordered), _QUANTILES_KEPT)
    return tuple(round(ordered[step * (len(ordered) - 1) // max(1, kept - 1)], 3) for step in range(kept))
