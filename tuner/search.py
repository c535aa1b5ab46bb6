"""From a problem to its result: screen, race, check, confirm. It knows no vendor and no process."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random
from statistics import median

from gemmtune.errors import Untunable
from gemmtune.model import SMALL_WORKSPACE_BYTES, Choice, Problem, Result, Settings, Solution, Target, Timing
from gemmtune.tuner.bench import Bench
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.field import Field
from gemmtune.tuner.race import FEWEST_TELLING_ROUNDS, Samples, beats, run_rounds, spread
from gemmtune.tuner.space import Space

# Shares of the budget. Screening goes on past the first mark only while it still finds gains.
_SETUP_SHARE, _SCREEN_SHARE, _LONGEST_SCREEN_SHARE, _PATIENCE_SHARE, _RACE_SHARE = 0.1, 0.33, 0.6, 0.12, 0.2
_WORTHWHILE_GAIN = 1.01
_FINALISTS, _FINALIST_MARGIN, _RACED_HINTS = 24, 1.12, 2
_HEAT_ROUNDS, _FINAL_ROUNDS, _CONFIRMING_ROUNDS = 2, 10, 21
_SHORTEST_SAMPLE_S = 0.0013
_MOST_RESTARTS, _MOST_WRONG, _REJECTIONS_KEPT, _QUANTILES_KEPT = 10, 24, 40, 200
_NOISY_SPREAD = 0.05


@dataclass(frozen=True, slots=True)
class _Contest:
    """Who is left under one workspace limit, the holder first. Each must beat the last one to hold."""

    limit_bytes: int
    default: Solution | None
    contenders: tuple[Solution, ...]


class Search:
    def __init__(
        self,
        bench: Bench,
        problem: Problem,
        target: Target,
        settings: Settings,
        budget: Budget,
        rng: Random,
        avoid: Sequence[Solution] = (),
    ) -> None:
        self._bench, self._problem, self._target, self._settings = bench, problem, target, settings
        self._budget, self._rng = budget, rng
        self._field = Field(bench, budget, avoid)
        self._heats: Samples = {}
        self._final: Samples = {}
        self._notes: list[str] = []
        full_bytes = settings.workspace_on(target)
        self._limits = [full_bytes, *(size for size in (SMALL_WORKSPACE_BYTES, 0) if size < full_bytes)]

    def run(self, hints: Sequence[Solution] = (), incumbent: Solution | None = None) -> Result:
        defaults = self._screen_defaults()
        default = defaults[self._limits[0]]
        space = self._bench.space(hints, self._settings.exhaustive)
        self._budget.excuse(self._budget.spent_s - _SETUP_SHARE * self._budget.limit_s)
        holders = self._screen_each([incumbent] if incumbent else [])
        guesses = self._screen_each(hint for hint in hints[:_RACED_HINTS] if self._has_time_to_screen())
        self._screen_space(space)
        ranking = self._race([default, *holders, *guesses])
        contests = [self._contest(limit, defaults.get(limit), holders, ranking) for limit in self._limits]
        choices = self._confirm(contests)
        if not choices or choices[0].workspace_limit_bytes != self._limits[0]:
            raise self._nothing_works(default)
        return self._result(choices, default)

    def _screen_defaults(self) -> dict[int, Solution]:
        defaults = {self._limits[0]: self._bench.default(self._limits[0])}
        self._field.allow_lossy = self._problem.allows_lossy(defaults[self._limits[0]].lossy_reduction)
        for limit_bytes in self._limits[1:]:
            with suppress(Untunable):
                defaults[limit_bytes] = self._bench.default(limit_bytes)
        for limit_bytes, default in defaults.items():
            if reading := self._field.screen(default, lossy=self._problem.allows_lossy(True)):
                defaults[limit_bytes] = reading.solution
        return defaults

    def _screen_each(self, solutions: Iterable[Solution]) -> list[Solution]:
        return [reading.solution for reading in map(self._field.screen, solutions) if reading]

    def _screen_space(self, space: Space) -> None:
        field, budget = self._field, self._budget
        last_gain_s, last_best_us = 0.0, field.best_us
        while self._has_time_to_screen():
            stale = budget.spent_s - last_gain_s > _PATIENCE_SHARE * budget.limit_s
            if (stale and budget.spent_s > _SCREEN_SHARE * budget.limit_s) or not (
                proposal := space.propose()
            ):
                return
            reading = field.screen(proposal)
            space.learn(proposal, reading.time_us if reading else None)
            if reading and (last_best_us is None or reading.time_us * _WORTHWHILE_GAIN < last_best_us):
                last_gain_s, last_best_us = budget.spent_s, reading.time_us
            if field.restarts >= _MOST_RESTARTS and not self._settings.exhaustive:
                self._notes.append(f"Screening stopped after {field.restarts} crashes or hangs.")
                return
        if len(field.screened_us) <= len(self._limits):
            self._notes.append("The budget left no time to try other kernels; tune again with a larger one.")

    def _has_time_to_screen(self) -> bool:
        if self._field.best_us is None:
            return True  # nothing runs yet, and any result is better than none
        budget, closing_samples = self._budget, 2 * (FEWEST_TELLING_ROUNDS + _HEAT_ROUNDS + 2)
        return budget.spent_s < _LONGEST_SCREEN_SHARE * budget.limit_s and self._affords(closing_samples)

    def _affords(self, samples: int) -> bool:
        return self._budget.left_s > samples * self._sample_s()

    def _sample_s(self) -> float:
        return max(_SHORTEST_SAMPLE_S, 1.2e-6 * (self._field.best_us or 0))

    def _race(self, seeded: Sequence[Solution]) -> list[Solution]:
        """All candidates, best first. Heats halve the finalists; those who never raced come last."""
        field, budget = self._field, self._budget
        screened = field.fastest_first()
        allowed_s = min(
            _RACE_SHARE * budget.limit_s, budget.left_s - 2 * (FEWEST_TELLING_ROUNDS + 1) * self._sample_s()
        )
        deadline_s = budget.spent_s + allowed_s
        # The heats together cost about three times the first one.
        places = int(max(2, min(_FINALISTS, allowed_s / (3 * _HEAT_ROUNDS * self._sample_s()))))
        close = [
            s for s in screened[:places] if field.screened_us[s] <= _FINALIST_MARGIN * (field.best_us or 0)
        ]
        runners = _unique([*close, *self._leaders(screened, 3), *seeded])
        ranking = screened
        while len(runners) > 1:
            final = len(runners) <= 3 or not close
            rounds = _FINAL_ROUNDS if final else _HEAT_ROUNDS
            heat = run_rounds(field.time_us, runners, rounds, self._rng, lambda: budget.spent_s < deadline_s)
            for runner, samples in heat.items():
                self._heats.setdefault(runner, []).extend(samples)
            order = sorted(heat, key=lambda runner: median(self._heats[runner]))
            ranking = _unique([*order, *ranking])
            if final:
                break
            close = order[: len(close) // 2] if len(close) > 5 else []
            runners = _unique([*close, *order[:3], *self._leaders(order, 2)])
        return ranking

    def _leaders(self, order: Sequence[Solution], places: int) -> list[Solution]:
        fitting = ((s for s in order if s.workspace_bytes <= limit_bytes) for limit_bytes in self._limits)
        return [solution for each in fitting for solution in islice(each, places)]

    def _contest(
        self,
        limit_bytes: int,
        default: Solution | None,
        holders: Sequence[Solution],
        ranking: Sequence[Solution],
    ) -> _Contest:
        fitting = (solution for solution in ranking if solution.workspace_bytes <= limit_bytes)
        best = next((s for s in islice(fitting, _MOST_WRONG) if self._passes(s, limit_bytes)), None)
        entrants = _unique(filter(None, [default, *holders, best]))
        return _Contest(limit_bytes, default, tuple(s for s in entrants if self._passes(s, limit_bytes)))

    def _passes(self, solution: Solution, limit_bytes: int) -> bool:
        if solution in self._field.rejections or solution.workspace_bytes > limit_bytes:
            return False
        if not self._settings.verify:
            return True
        began_s = self._budget.spent_s
        checked = self._field.check(solution)
        # A very large output must not eat the rounds that would confirm its winner.
        self._budget.excuse(self._budget.spent_s - began_s - 0.05 * self._budget.limit_s)
        return checked is not None and checked.solution.workspace_bytes <= limit_bytes

    def _confirm(self, contests: Sequence[_Contest]) -> list[Choice]:
        """Fresh rounds, since the best of many always looks a little better in the rounds that chose it."""
        runners = _unique(solution for contest in contests for solution in contest.contenders)
        time_us, rng = self._field.time_us, self._rng
        first = run_rounds(time_us, runners, 1, rng, lambda: True)
        rest = run_rounds(time_us, first, _CONFIRMING_ROUNDS - 1, rng, lambda: self._affords(len(first)))
        self._final = {
            s: times + rest.get(s, []) for s, times in first.items() if s not in self._field.rejections
        }
        return [choice for choice in map(self._choose, contests) if choice]

    def _choose(self, contest: _Contest) -> Choice | None:
        samples = self._final
        contenders = [solution for solution in contest.contenders if solution in samples]
        if not contenders:
            return None
        winner = baseline = contenders[0]
        for challenger in contenders[1:]:
            if all(beats(samples[challenger], samples[rival]) for rival in (baseline, winner)):
                winner = challenger
        # With no usable default there is no gain to claim, so the winner is its own baseline.
        default_us = median(samples[baseline if baseline == contest.default else winner])
        checked = self._field.check(winner) if self._settings.verify else None
        return Choice(
            workspace_limit_bytes=contest.limit_bytes,
            solution=checked.solution if checked else winner,
            is_default=winner == contest.default,
            time_us=median(samples[winner]),
            default_time_us=default_us,
            spread=spread(samples[winner]),
            error=checked.error if checked else None,
            tolerance=checked.tolerance if checked else None,
        )

    def _nothing_works(self, default: Solution) -> Untunable:
        rejection = self._field.rejections.get(default) or next(iter(self._field.rejections.values()))
        why = f"no kernel passed for {self._problem}; the default's fault: {rejection.detail}"
        if rejection.reason in ("crashed", "hung"):
            return Untunable("device_lost", why)
        return Untunable("wrong_result" if rejection.reason == "wrong_result" else "no_solution", why)

    def _result(self, choices: Sequence[Choice], default: Solution) -> Result:
        field, winner, notes = self._field, choices[0], self._notes
        if rejection := field.rejections.get(default):
            notes.append(
                f"The library's default was rejected, so no speed-up is claimed: {rejection.detail}."
            )
        if winner.spread > _NOISY_SPREAD:
            notes.append(f"Times varied by {winner.spread:.0%}: something else may be using the device.")
        finalists = (
            Timing(solution=solution, time_us=median(samples), samples_us=tuple(round(t, 3) for t in samples))
            for solution, samples in (self._heats | self._final).items()
            if solution not in field.rejections
        )
        screened = sorted(field.screened_us.values())
        kept = min(len(screened), _QUANTILES_KEPT)
        # Most proposals that the library refuses say nothing about it; faults are listed first.
        rejections = sorted(
            field.rejections.values(), key=lambda r: r.reason in ("lossy_reduction", "workspace")
        )
        return Result(
            problem=self._problem,
            target=self._target,
            **{name: value for name, value in winner if name != "workspace_limit_bytes"},
            verified=self._settings.verify,
            candidates_timed=len(screened),
            tuning_s=self._budget.elapsed_s,
            checking_s=field.checking_s,
            alternatives=tuple(
                c for c in choices[1:] if c.workspace_limit_bytes < winner.solution.workspace_bytes
            ),
            runners_up=tuple(sorted(finalists, key=lambda timing: timing.time_us)),
            default_solution=default,
            screened_us=tuple(
                round(screened[i * (len(screened) - 1) // max(1, kept - 1)], 3) for i in range(kept)
            ),
            rejections=tuple(r for r in rejections if r.reason != "unsupported")[:_REJECTIONS_KEPT],
            notes=tuple(notes),
            settings=self._settings,
        )


def _unique(solutions: Iterable[Solution]) -> list[Solution]:
    return list(dict.fromkeys(solutions))
