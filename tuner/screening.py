"""The first stage: a cheap reading of as many candidates as are worth the time."""

from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.race import FEWEST_DECISIVE_ROUNDS
from gemmtune.tuner.space import Space

# Shares of the budget. Screening takes the usual share. It goes on up to the largest share, for as long as
# its last worthwhile gain was within the recent share.
_USUAL_SHARE, _LARGEST_SHARE, _RECENT_SHARE = 0.33, 0.6, 0.12
_WORTHWHILE_GAIN = 1.01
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


def screen_space(candidates: Candidates, space: Space, *, exhaustive: bool) -> str | None:
    """Returns a note for the user if the search was cut short."""
    budget, screened_before = candidates.budget, len(candidates.screened_us)
    last_gain_s, last_best_us = 0.0, candidates.best_us
    while has_time_to_screen(candidates):
        still_gaining = budget.spent_s - last_gain_s <= _RECENT_SHARE * budget.limit_s
        if not still_gaining and budget.spent_s > _USUAL_SHARE * budget.limit_s:
            break
        if (proposal := space.propose()) is None:
            return None
        reading = candidates.screen(proposal)
        space.learn(proposal, reading.time_us if reading else None)
        if reading and (last_best_us is None or reading.time_us * _WORTHWHILE_GAIN < last_best_us):
            last_gain_s, last_best_us = budget.spent_s, reading.time_us
        if candidates.restarts >= _MOST_RESTARTS and not exhaustive:
            return f"Screening stopped after {candidates.restarts} crashes or hangs."
    if len(candidates.screened_us) == screened_before:
        return "The budget left no time to try other kernels; tune again with a larger one."
    return None
