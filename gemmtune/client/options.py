"""How a client is set up: arguments first, then GEMMTUNE_* variables, then defaults."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from gemmtune.errors import GemmtuneError
from gemmtune.model import explain
from gemmtune.units import parse_bytes

Bytes = Annotated[int, BeforeValidator(lambda size: parse_bytes(str(size)))]
# A process may change its folder later.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)).absolute())]
Variables = TypeVar("Variables", bound=BaseSettings)


class Options(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="GEMMTUNE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    server: str | None = None
    db: str | None = None
    token: str | None = Field(default=None, repr=False)
    device: str = "auto"
    workspace: Bytes | None = None
    pin: bool | AbsolutePath = Field(default=False, union_mode="left_to_right")
    refresh_s: float = Field(default=30.0, gt=0, le=86_400)
    timeout_s: float = Field(default=2.0, ge=0, le=86_400)
    compile_wait_s: float = Field(default=30.0, ge=0, le=86_400)
    borrow: bool = False
    allow_unverified: bool = False
    report: bool = True
    disable: bool = False

    @property
    def least_timeout_s(self) -> float:
        """For the waits that a `timeout_s` of 0 would make pointless, such as for the local disk."""
        return max(self.timeout_s, 1.0)


def read_options(**given: Any) -> Options:
    return read_variables(Options, **given)


def read_variables(kind: type[Variables], **given: Any) -> Variables:
    """An argument that is None leaves the choice to its variable."""
    try:
        return kind(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise GemmtuneError(f"bad client option or GEMMTUNE_ variable: {explain(error)}") from None
