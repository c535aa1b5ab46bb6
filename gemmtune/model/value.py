"""What all values have in common: frozen, closed to unknown fields, refused by field name."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a whole number, not true or false")
    return value


def _storable(text: str) -> str:
    if UNSTORABLE.search(text):
        raise ValueError("must be Unicode text without NUL characters")
    return text


Count = Annotated[int, Field(ge=0, le=INT32_MAX), BeforeValidator(_not_a_bool)]
BigCount = Annotated[int, Field(ge=0, le=INT64_MAX), BeforeValidator(_not_a_bool)]
Label = Annotated[str, Field(max_length=200), AfterValidator(_storable)]
Text = Annotated[str, Field(max_length=4000), AfterValidator(_storable)]


class Value(BaseModel):
    """Unknown fields are refused. `compatibility.parse` reads what a newer release may have written."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def optional(default: object, description: str) -> Any:
    """A field that is left out of the JSON while it has its default, as every new field must be."""
    return Field(default=default, description=description, exclude_if=lambda value: value == default)


def refuse(owner: str, field: str, value: object, why: str) -> NoReturn:
    """Raise a validation error located at `field`, which a whole-model validator would otherwise lose."""
    error = PydanticCustomError("impossible", "{why}", {"why": why})
    raise ValidationError.from_exception_data(
        owner, [InitErrorDetails(type=error, loc=(field,), input=value)]
    )


def explain(error: ValueError, labels: Mapping[str, str] | None = None) -> str:
    """One line that names each refused field, by its label if it has one, and the reason."""
    if not isinstance(error, ValidationError):
        return str(error)
    reasons = []
    for item in error.errors():
        field, why = ".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")
        field = (labels or {}).get(field.partition(".")[0], field)
        reasons.append(f"{field}: {why}" if field else why)
    return "; ".join(reasons)
