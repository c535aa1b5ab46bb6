"""Problems that an option gives other types or scales than their source has. A gain must say so."""

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import Reading
from gemmtune.model import Problem, explain
from gemmtune.model.dtypes import is_fp8


def with_asked_scales(problem: Problem, options: ReadOptions) -> Problem:
    """The option `scales` is for every fp8 problem."""
    if not (options.scales and is_fp8(problem.a_type)):
        return problem
    try:
        return problem.replace(scale_a=options.scales[0], scale_b=options.scales[1])
    except ValueError as error:
        why = explain(error).replace("scale_a:", "A's scales").replace("scale_b:", "B's scales")
        raise Unreadable(f"--scales does not fit {problem}: {why}") from None


def has_other_inputs(read: Problem, own: Problem) -> bool:
    """Whether A or B differs in type or scales. Those are what a checkpoint fixes."""
    return any(
        getattr(read, name) != getattr(own, name) for name in ("a_type", "b_type", "scale_a", "scale_b")
    )


def note_other_scales(reading: Reading) -> None:
    reading.note("--scales replaces its own scales, so a gain holds only if it runs with those instead")
