"""The first stage: a cheap reading of as many candidates as are worth the time."""

from gemmtune.model.result import CUT_SHORT
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.race import FEWEST_DECISIVE_ROUNDS
from gemmtune.tuner.space import Space
from gemmtune.units import counted

# Shares of the budget. Screening takes the usual share. It goes on up to the largest share, for as long as
# its last worthwhile gain was within the recent share.
_USUAL_SHARE, _LARGEST_SHARE, _RECENT_SHARE = 0.33, 0.6, 0.12
_WORTHWHILE_GAIN = 1.01
# With fewer kernels timed than this, screening goes on up to the largest share, and then counts as cut short.
_FEWEST_TIMED = 20
_MOST_RESTARTS = 10
# Kept for the later stages: the leader and the default each need their confirming rounds, and about four
# samples more for a short race and a check.
_RESERVED_SAMPLES = 2 * (FEWEST_DECISIVE_ROUNDS + 4)


def has_time_to_screen(candidates: Candidates) -> bool:
    if candidates.best_us is None:
        return True  # nothing runs yet, and any result is better than none
    budget = candidates.budget
    early = budget.spent_s < _LARGEST_SHARE * budget.limit_s
    return early and budget.left_s > _RESERVED_SAMPLES * candidates.sample_s(candidates.best_us)


def screen_space(
    candidates: Candidates, space: Space, *, exhaustive: bool, timed_before: int = 0
) -> str | None:
    """Returns a note for the user if the search was cut short. `timed_before` were another provider's."""
    budget = candidates.budget
    last_gain_s, last_best_us = 0.0, candidates.best_us
    while True:
        still_gaining = budget.spent_s - last_gain_s <= _RECENT_SHARE * budget.limit_s
        too_few = len(candidates.screened_us) - timed_before < _FEWEST_TIMED
        has_time = has_time_to_screen(candidates)
        if not too_few and not (
            has_time and (still_gaining or budget.spent_s <= _USUAL_SHARE * budget.limit_s)
        ):
            return None
        if (proposal := space.propose()) is None:
            return None
        if not has_time:
            return cut_short_note(f"it timed only {counted(len(candidates.screened_us), 'kernel')}")
        reading = candidates.screen(proposal)
        space.learn(proposal, reading.time_us if reading else None)
        if reading and (last_best_us is None or reading.time_us * _WORTHWHILE_GAIN < last_best_us):
            last_gain_s, last_best_us = budget.spent_s, reading.time_us
        if candidates.restarts >= _MOST_RESTARTS and not exhaustive:
            return f"Screening stopped after {candidates.restarts} crashes or hangs."


def cut_short_note(why: str) -> str:
    return f"{CUT_SHORT}: {why}. Tune again with a larger one."
