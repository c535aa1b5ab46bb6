"""The first stage: a cheap reading of as many candidates as are worth the time."""

from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.race import FEWEST_TELLING_ROUNDS
from gemmtune.tuner.space import Space

# Shares of the budget. Screening goes on past the usual one only while it still finds gains.
_USUAL_SHARE, _LARGEST_SHARE, _PATIENCE_SHARE = 0.33, 0.6, 0.12
_WORTHWHILE_GAIN = 1.01
_MOST_RESTARTS = 10
# A challenger and the default must still get a short race, a check and their confirming rounds.
_CLOSING_SAMPLES = 2 * (FEWEST_TELLING_ROUNDS + 4)


def has_time_to_screen(field: Candidates) -> bool:
    if field.best_us is None:
        return True  # nothing runs yet, and any result is better than none
    budget = field.budget
    early = budget.spent_s < _LARGEST_SHARE * budget.limit_s
    return early and budget.left_s > _CLOSING_SAMPLES * field.sample_s(field.best_us)


def screen_space(field: Candidates, space: Space, *, exhaustive: bool) -> str | None:
    """Returns a note for the user if the search was cut short."""
    budget, screened_before = field.budget, len(field.screened_us)
    last_gain_s, last_best_us = 0.0, field.best_us
    while has_time_to_screen(field):
        patient = budget.spent_s - last_gain_s <= _PATIENCE_SHARE * budget.limit_s
        if not patient and budget.spent_s > _USUAL_SHARE * budget.limit_s:
            break
        if (proposal := space.propose()) is None:
            return None
        reading = field.screen(proposal)
        space.learn(proposal, reading.time_us if reading else None)
        if reading and (last_best_us is None or reading.time_us * _WORTHWHILE_GAIN < last_best_us):
            last_gain_s, last_best_us = budget.spent_s, reading.time_us
        if field.restarts >= _MOST_RESTARTS and not exhaustive:
            return f"Screening stopped after {field.restarts} crashes or hangs."
    if len(field.screened_us) == screened_before:
        return "The budget left no time to try other kernels; tune again with a larger one."
    return None
