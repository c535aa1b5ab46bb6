"""Labels: names, such as a model's, by which the problems of one workload are found again."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints, TypeAdapter, ValidationError

from gemmtune.errors import NotFound, Refused
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.value import Value

_MOST_LISTED = 12


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError("must be one line of printable text")
    return name


LabelName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100), AfterValidator(_printable)
]
_NAME: TypeAdapter[str] = TypeAdapter(LabelName)


def check_label(name: str) -> str:
    """Returns it without surrounding spaces."""
    try:
        return _NAME.validate_python(name)
    except ValidationError as error:
        raise Refused("a label is one line of 1 to 100 printable characters", "label") from error


class LabelSummary(Value):
    """One label on one target."""

    name: str
    target: str
    problems: int
    results: int = Field(description="Those of its problems that have a current result.")
    coverage: FlopsShare = Field(description="Their share of its work.")


def unknown_label(name: str, known: Sequence[str]) -> NotFound:
    """A mistyped label is an error, since an empty list or export would pass for an answer."""
    more = f" and {len(known) - _MOST_LISTED} more" if len(known) > _MOST_LISTED else ""
    listed = ", ".join(map(repr, known[:_MOST_LISTED]))
    advice = f"there are {listed}{more}" if known else "give one with --label to `tune` or `jobs submit`"
    return NotFound(f"no problem has the label {name[:100]!r}; {advice}")
