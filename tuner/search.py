"""From a problem to its result: screen, race, check, confirm. It knows no vendor and no process.

A budget of 2 s is used like this:

    Set-up     counts for at most 0.2 s, so loading a library for the first time does not eat the search.
    Screening  runs until 0.66 s are spent, or up to 1.2 s while it keeps finding faster kernels.
    The race   takes up to 0.4 s.
    A check    counts for at most 0.1 s.
    Confirming stops when 1.8 s are spent, which leaves 0.2 s for the picks within smaller workspaces.
               It may take 0.16 s more if a decision needs that. Racing under load takes about 0.1 s of it.
"""

from collections.abc import Iterable, Sequence
from random import Random
from statistics import median

from gemmtune.errors import Untunable, WrongIncumbent
from gemmtune.model import (
    SMALL_WORKSPACE_BYTES,
    Choice,
    Problem,
    Rejection,
    Result,
    Settings,
    Solution,
    Target,
    Timing,
)
from gemmtune.model.checks import CHECK_VERSION
from gemmtune.model.result import NOISY_SPREAD
from gemmtune.model.solution import LT
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.final_rounds import FinalRounds
from gemmtune.tuner.race import rank
from gemmtune.tuner.runner import Runner
from gemmtune.tuner.screening import cut_short_note, has_time_to_screen, screen_space

# Set-up counts for at most this share of the budget, plus the samples that it took to screen the default.
_SETUP_SHARE, _SETUP_SAMPLES = 0.1, 2
# A pick for a smaller workspace takes about this many launches, and may overrun the budget by this share.
_ALTERNATIVE_LAUNCHES, _ALTERNATIVE_OVERRUN_SHARE = 8, 0.02
_RACED_HINTS, _TRIED_WITH_LESS = 2, 4
_REJECTIONS_KEPT, _QUANTILES_KEPT = 40, 200


class Search:
    def __init__(
        self,
        runner: Runner,
        problem: Problem,
        target: Target,
        settings: Settings,
        budget: Budget,
        rng: Random,
        avoid: Sequence[Solution] = (),
    ) -> None:
        self._runner, self._problem, self._target, self._settings = runner, problem, target, settings
        self._budget, self._rng = budget, rng
        self._candidates = Candidates(runner, budget, avoid)
        self._final_rounds = FinalRounds(problem, self._candidates, rng, verify=settings.verify)
        full_bytes = settings.workspace_on(target)
        self._limits_bytes = [full_bytes, *(size for size in (SMALL_WORKSPACE_BYTES, 0) if size < full_bytes)]

    def run(
        self,
        hints: Sequence[Solution] = (),
        incumbent: Solution | None = None,
        alternatives: Sequence[Solution] = (),
    ) -> Result:
        """`incumbent` and `alternatives` are the current result's."""
        candidates, budget, full_bytes = self._candidates, self._budget, self._limits_bytes[0]
        final_rounds = self._final_rounds
        default = self._default(None)
        candidates.allow_lossy = self._problem.allows_lossy(default.lossy_reduction)
        space = self._runner.space(hints, self._settings.exhaustive)
        setup_s = _SETUP_SHARE * budget.limit_s + _SETUP_SAMPLES * candidates.round_s([default])
        budget.refund(budget.spent_s, beyond_s=setup_s)

        # The winner becomes `Result.solution`, so only the Lt library's solutions may enter.
        current = [each for each in (incumbent, *alternatives) if each and each.provider == LT]
        incumbents = self._screened(_first_that_fits(current, full_bytes) or current[:1])
        first_hints = [hint for hint in hints if hint.provider == LT][:_RACED_HINTS]
        hinted = self._screened(hint for hint in first_hints if has_time_to_screen(candidates))
        cut_short = screen_space(candidates, space, exhaustive=self._settings.exhaustive)

        ranking = rank(candidates, [default, *incumbents, *hinted], self._limits_bytes, self._rng)
        leader = final_rounds.first_right(ranking, full_bytes, default)
        if ranking and leader != ranking[0]:
            # The fastest failed its check. Wrong kernels are often fast, and may have kept right ones out of
            # the race. So reject those at the top of the screening order too, and race again.
            final_rounds.first_right(candidates.fastest_first(), full_bytes, default)
            ranking = rank(candidates, [default, *incumbents], self._limits_bytes, self._rng)
            leader = final_rounds.first_right(ranking, full_bytes, default)
        winner = final_rounds.choose(full_bytes, default, next(iter(incumbents), None), [leader])
        if winner is None:
            raise self._nothing_works(default, incumbents)
        if not cut_short and full_bytes in final_rounds.undecided_limits:
            cut_short = cut_short_note("it left too few rounds to tell two kernels apart")
        return self._result(winner, self._alternatives(winner, ranking, current), default, cut_short)

    def _default(self, limit_bytes: int | None) -> Solution:
        """Within a smaller workspace, or with None the whole."""
        default = self._runner.default(self._limits_bytes[0] if limit_bytes is None else limit_bytes)
        lossy = self._problem.allows_lossy(default.lossy_reduction)
        reading = self._candidates.screen(default, lossy=lossy, limit_bytes=limit_bytes)
        return reading.solution if reading else default

    def _screened(self, solutions: Iterable[Solution], limit_bytes: int | None = None) -> list[Solution]:
        readings = (self._candidates.screen(each, limit_bytes=limit_bytes) for each in solutions)
        return [reading.solution for reading in readings if reading]

    def _alternatives(
        self, winner: Choice, ranking: Sequence[Solution], current: Sequence[Solution]
    ) -> list[Choice]:
        """A pick for each smaller workspace that the previous pick does not fit, while the budget allows.

        The current result's picks are raced again whatever the budget, or a hurried search would lose them.
        """
        choices, budget, final_rounds = [winner], self._budget, self._final_rounds
        needed_s = _ALTERNATIVE_LAUNCHES * winner.time_us / 1e6
        for limit_bytes in self._limits_bytes[1:]:
            fitting = _first_that_fits(current, limit_bytes)
            has_time = needed_s < max(budget.left_s, 0) + _ALTERNATIVE_OVERRUN_SHARE * budget.limit_s
            if choices[-1].solution.workspace_bytes <= limit_bytes or not (has_time or fitting):
                continue
            try:
                default = self._default(limit_bytes)
            except Untunable as refusal:
                if refusal.reason != "no_solution":
                    raise
                continue
            incumbent = next(iter(self._screened(fitting, limit_bytes)), None)
            orders = (ranking, self._leaders_with_less(ranking, limit_bytes)) if has_time else ()
            leaders = [final_rounds.first_right(order, limit_bytes, default) for order in orders]
            choices += filter(None, [final_rounds.choose(limit_bytes, default, incumbent, leaders)])
        return choices[1:]

    def _leaders_with_less(self, ranking: Sequence[Solution], limit_bytes: int) -> list[Solution]:
        """Those of the leaders that need more workspace, but also run without. Fastest first."""
        candidates = self._candidates
        needing_more = [
            each
            for each in ranking[:_TRIED_WITH_LESS]
            if each.workspace_bytes > limit_bytes and each not in candidates.rejections
        ]
        readings = filter(None, (candidates.screen_with_less(each, limit_bytes) for each in needing_more))
        return [reading.solution for reading in sorted(readings, key=lambda reading: reading.time_us)]

    def _nothing_works(self, default: Solution, incumbents: Sequence[Solution]) -> Untunable:
        rejections = self._candidates.rejections
        rejection = rejections[default]
        why = f"no kernel passed for {self._problem}; the default's fault: {rejection.detail}"
        if any(each in rejections and rejections[each].reason == "wrong_result" for each in incumbents):
            return WrongIncumbent("wrong_result", f"{why}. The current result is wrong too")
        if rejection.reason in ("crashed", "hung"):
            return Untunable("device_lost", why)
        return Untunable("wrong_result" if rejection.reason == "wrong_result" else "no_solution", why)

    def _result(
        self, winner: Choice, alternatives: Sequence[Choice], default: Solution, cut_short: str | None
    ) -> Result:
        candidates = self._candidates
        notes = [cut_short] if cut_short else []
        if fault := candidates.rejections.get(default):
            notes.append(f"The library's default was rejected, so no speed-up is claimed: {fault.detail}.")
        if loser := self._final_rounds.slower_under_load.get(winner.workspace_limit_bytes):
            notes.append(f"A kernel won in short bursts, but not under sustained load: {loser}.")
        if winner.spread > NOISY_SPREAD:
            notes.append(f"Times varied by {winner.spread:.0%}: something else may be using the device.")
        finalists = (
            Timing(solution=solution, time_us=median(samples), samples_us=tuple(round(t, 3) for t in samples))
            for solution, samples in candidates.samples_us.items()
            if solution not in candidates.rejections
        )
        return Result(
            problem=self._problem,
            target=self._target,
            **{name: value for name, value in winner if name != "workspace_limit_bytes"},
            verified=self._settings.verify,
            check_version=CHECK_VERSION if self._settings.verify else 1,
            candidates_timed=len(candidates.screened_us),
            tuning_s=self._budget.elapsed_s,
            checking_s=candidates.checking_s,
            alternatives=tuple(alternatives),
            runners_up=tuple(sorted(finalists, key=lambda timing: timing.time_us)),
            default_solution=default,
            screened_us=_quantiles(sorted(candidates.screened_us.values())),
            rejections=worth_keeping(candidates.rejections.values()),
            notes=tuple(notes),
            settings=self._settings,
        )


def worth_keeping(rejections: Iterable[Rejection]) -> tuple[Rejection, ...]:
    """Unsupported proposals are routine, so they are not kept. Faults go first, as the list is cut short."""
    kept = [each for each in rejections if each.reason != "unsupported"]
    kept.sort(key=lambda rejection: rejection.reason in ("lossy_reduction", "workspace"))
    return tuple(kept[:_REJECTIONS_KEPT])


def _first_that_fits(solutions: Sequence[Solution], limit_bytes: int) -> list[Solution]:
    return [each for each in solutions if each.workspace_bytes <= limit_bytes][:1]


def _quantiles(ordered: Sequence[float]) -> tuple[float, ...]:
    kept = min(len(ordered), _QUANTILES_KEPT)
    return tuple(round(ordered[step * (len(ordered) - 1) // max(1, kept - 1)], 3) for step in range(kept))
