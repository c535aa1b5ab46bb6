"""A result's Lt choices, and whether one beats what a tool would run without a row."""

from gemmtune.model import Choice, Result


def choices_of(result: Result) -> list[Result]:
    """The result itself, then the result as each of its alternatives makes it, fastest first."""
    alternatives = sorted(result.alternatives, key=lambda choice: choice.time_us)
    return [result, *(as_result(result, choice) for choice in alternatives)]


def as_result(result: Result, choice: Choice) -> Result:
    """The result with that choice as its winner."""
    return result.model_copy(
        update={name: value for name, value in choice if name != "workspace_limit_bytes"}
    )


def beats_default(substitute: Result, result: Result, default_bytes: int) -> bool:
    """Whether one of the result's alternatives beats the library's default with that much workspace.

    The default was timed at a few limits only. Between two of them, the faster time counts.
    """
    default_us = {choice.workspace_limit_bytes: choice.default_time_us for choice in result.alternatives}
    above = min((limit for limit in default_us if limit >= default_bytes), default=None)
    below = max((limit for limit in default_us if limit <= default_bytes), default=None)
    times_us = [result.default_time_us if limit is None else default_us[limit] for limit in (above, below)]
    return substitute.time_us * (1 + substitute.spread) < min(times_us)
