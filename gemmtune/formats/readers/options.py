"""Options for reading: mostly values that an input may leave out, such as the type."""

import re
import reprlib
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator

from gemmtune.formats.readers.scale_modes import parse_scales
from gemmtune.model import DType, Target, Value, parse_dtype
from gemmtune.model.dtypes import is_generic_fp8
from gemmtune.model.scales import ScaleMode
from gemmtune.model.value import INT32_MAX

MAX_TOKEN_COUNTS, MAX_TP_SIZES, MAX_GPUS = 10_000, 16, 65_536
# The batch sizes for which vLLM and SGLang capture graphs.
GRAPH_TOKENS = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16))
# Users and PyTorch name tf32 as if it were a type.
TypeOption = DType | Literal["tf32", "fp8", "bf8"]

_TOKEN_RANGE = re.compile(r"(\d{1,10})(?:(?:-|\.\.|:)(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)


def parse_tokens(text: str) -> tuple[int, ...]:
    """The token counts in `1,8,64`, `1-16`, `16-512:16`, `graph` or a comma list of these, ascending."""
    counts: set[int] = set()
    for item in text.lower().replace(",", " ").split() or [""]:
        span = GRAPH_TOKENS if item in ("graph", "graphs") else _token_range(item)
        counts.update(span[: MAX_TOKEN_COUNTS + 1])
        if len(counts) > MAX_TOKEN_COUNTS:
            raise ValueError(f"more than {MAX_TOKEN_COUNTS:,} token counts; give a step, as in 16-65536:16")
    return tuple(sorted(counts))


def _token_range(item: str) -> range:
    match = _TOKEN_RANGE.fullmatch(item)
    if not match:
        raise ValueError(f"{item[:40]!r} is not a token count; use 128, 1,8,64, 1-16, 16-512:16 or graph")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if not (1 <= first <= last <= INT32_MAX and step):
        raise ValueError(f"{item!r} must run upwards, from 1 to at most {INT32_MAX}, in steps of 1 or more")
    return range(first, last + 1, step)


def _parse_tp(given: object) -> object:
    """One size stays a number, and several become an ascending tuple."""
    items = given.replace(",", " ").split() if isinstance(given, str) else given
    if not isinstance(items, list | tuple):
        items = [items]
    sizes = {_count(item, MAX_GPUS, "a number of GPUs; use 8 or 1,2,8") for item in items or [""]}
    if len(sizes) > MAX_TP_SIZES:
        raise ValueError(f"more than {MAX_TP_SIZES} sizes")
    return sizes.pop() if len(sizes) == 1 else tuple(sorted(sizes))


def _parse_head_tokens(given: object) -> object:
    return "all" if _lower(given) == "all" else _count(given, INT32_MAX, "a token count, nor all")


def _count(given: object, most: int, what: str) -> int:
    try:
        count = TypeAdapter(int).validate_python(given)
    except ValueError:
        raise ValueError(f"{reprlib.repr(given)} is not {what}") from None
    if not 1 <= count <= most:
        raise ValueError(f"must be from 1 to {most:,}")
    return count


def parse_type(spelling: object) -> TypeOption:
    """An element type, `tf32`, or an fp8 type whose encoding is still to be decided."""
    if is_generic_fp8(spelling):
        return "fp8" if parse_dtype(spelling) == "f8e4m3" else "bf8"
    return "tf32" if str(spelling).strip().lower() in ("tf32", "xf32", "xf32_r") else parse_dtype(spelling)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class ReadOptions(Value):
    """Every field but `target` also takes the text that a user would type."""

    dtype: Annotated[TypeOption, BeforeValidator(parse_type)] | None = Field(
        default=None, description="For inputs that name no type, and in place of a model config's."
    )
    trans: Literal["NN", "NT", "TN", "TT"] = Field(default="NN", description="For inputs that name none.")
    groups: int | None = Field(
        default=None, ge=1, le=INT32_MAX, description="For shapes and plain lists that name none."
    )
    scales: tuple[ScaleMode, ScaleMode] | None = Field(
        default=None, description="A's and B's, for every fp8 problem."
    )
    tokens: tuple[Annotated[int, Field(ge=1, le=INT32_MAX)], ...] = Field(
        default=(), description="Take each problem at these values of n. A model config's default is 1."
    )
    head_tokens: Annotated[int | Literal["all"], BeforeValidator(_parse_head_tokens)] | None = Field(
        default=None, description="The most tokens for a model's LM head. Default: 512 if fused, else all."
    )
    tp: Annotated[int | tuple[int, ...], BeforeValidator(_parse_tp)] = Field(
        default=1, description="A model config's tensor-parallel size, or several."
    )
    ep: int = Field(default=1, ge=1, le=MAX_GPUS, description="How many GPUs share a model's routed experts.")
    fused: bool = Field(default=True, description="Join a model's Q, K, V, and its gate and up layers.")
    table: Annotated[Literal["blas", "aiter", "gradlib"], BeforeValidator(_lower)] | None = Field(
        default=None, description="Whose M and N a table has, where its columns do not show it."
    )
    fp8: Annotated[Literal["fnuz", "ocp"], BeforeValidator(_lower)] | None = Field(
        default=None, description="What fp8, bf8 and the like mean. Default: as on the target."
    )
    file_name: str | None = Field(
        default=None, description="What a stream's file was called. Some of AITER's tables say more there."
    )
    target: Target | None = Field(default=None, description="What the workload is for, if that is known.")

    @property
    def default_dtype(self) -> TypeOption:
        return self.dtype or ("f32" if self.target and self.target.backend == "cpu" else "bf16")

    @property
    def tp_sizes(self) -> tuple[int, ...]:
        return (self.tp,) if isinstance(self.tp, int) else self.tp

    @field_validator("tokens", mode="before")
    @classmethod
    def _parse_tokens(cls, tokens: Any) -> Any:
        return parse_tokens(str(tokens)) if isinstance(tokens, str | int) else tokens

    @field_validator("scales", mode="before")
    @classmethod
    def _parse_scales(cls, scales: Any) -> Any:
        return parse_scales(scales) if isinstance(scales, str) and scales else scales or None

    @field_validator("trans", mode="before")
    @classmethod
    def _upper(cls, trans: Any) -> Any:
        return trans.upper() if isinstance(trans, str) else trans
