"""An operator's arguments in a profiler trace, with what older versions of PyTorch leave out filled in."""

from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

from gemmtune.formats.readers.parsed import Reading
from gemmtune.model.matrix import packed_strides

Shape = tuple[int, ...]

_MAX_ARGUMENTS, _MAX_RANK, _MAX_TEXT_CHARS = 16, 8, 40
# The trace has C++ names. The others, such as `c10::BFloat16`, are Python's but for their case.
_TYPE_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "int": "int32",
    "long int": "int64",
}
_NOT_TENSORS = ("", "scalar", "scalarlist", "genericlist")


class Argument(NamedTuple):
    """A tensor, a scalar, a list, or None. A list of tensors has the shape of its first."""

    type: str = ""
    shape: Shape = ()
    strides: Shape = ()
    value: str = ""

    @property
    def is_tensor(self) -> bool:
        return self.type not in _NOT_TENSORS


def shown_shapes(details: dict[str, Any]) -> list[Shape]:
    return [_shape(each) for each in _listed(details, "Input Dims") or _listed(details, "Input dims")]


class LayoutClues:
    """Which factors are transposed, in a trace without strides, from the events just before a product."""

    def __init__(self) -> None:
        self._thread = ""
        self._now_us: Decimal | int = 0
        self._ends_us: dict[str, Decimal | int] = {}  # of the latest linear layer and backward function
        self._transposed: Shape = ()  # what the latest `t()` gave

    def see(
        self, name: str, thread: str, start_us: Decimal | int, end_us: Decimal | int, details: dict[str, Any]
    ) -> None:
        if thread != self._thread:
            self._thread, self._ends_us, self._transposed = thread, {}, ()
        self._now_us = start_us
        if name == "aten::t":
            self._transposed = next(iter(shown_shapes(details)), ())[::-1]
        elif name == "aten::linear":
            self._ends_us["linear"] = end_us
        elif "mmbackward" in name.lower():
            self._ends_us["backward"] = end_us

    def take_transposes(self, a: Shape, b: Shape) -> tuple[bool, bool]:
        transposed, self._transposed = self._transposed, ()
        if self._is_inside("linear"):
            return False, True
        if self._is_inside("backward"):
            # The `t()` of a saved weight undoes that of the forward pass.
            return transposed == a and transposed != b, False
        return transposed == a and transposed != b, transposed == b

    def _is_inside(self, what: str) -> bool:
        return what in self._ends_us and self._now_us < self._ends_us[what]


def arguments_of(
    name: str, details: dict[str, Any], clues: LayoutClues, reading: Reading
) -> tuple[Argument, ...]:
    shapes = shown_shapes(details)
    types = [_type_name(each) for each in _listed(details, "Input type")]
    types = types or [_type_name(reading.default_dtype()) if shape else "" for shape in shapes]
    strides = [_shape(each) for each in _listed(details, "Input Strides")]
    if not strides:
        reading.note(
            "this trace has no strides, so transposes are guessed from the calls around each product; "
            "a newer PyTorch records them, and so does gemmtune run --record"
        )
        strides = _guessed_strides(name, shapes, clues)
    values = [str(each)[:_MAX_TEXT_CHARS] for each in _listed(details, "Concrete Inputs")]
    rows = zip_longest(types, shapes, strides, values)
    return tuple(
        Argument(kind or "", shape or (), steps or (), text or "") for kind, shape, steps, text in rows
    )


def _guessed_strides(name: str, shapes: list[Shape], clues: LayoutClues) -> list[Shape]:
    strides = [packed_strides(shape) for shape in shapes]
    first = int("add" in name)  # the addend comes before the factors
    factors = shapes[first : first + 2]
    if [len(shape) for shape in factors] == [2, 2]:
        # The fp8 operators take only this layout.
        transposes = (False, True) if "scaled" in name else clues.take_transposes(*factors)
        for place, is_transposed in enumerate(transposes, start=first):
            if is_transposed:
                strides[place] = (1, shapes[place][0])
    return strides


def _listed(details: dict[str, Any], name: str) -> list[Any]:
    value = details.get(name)
    return value[:_MAX_ARGUMENTS] if isinstance(value, list) else []


def _shape(value: object) -> Shape:
    if isinstance(value, list) and value and isinstance(value[0], list):
        value = value[0]
    is_shape = isinstance(value, list) and all(type(size) is int for size in value)
    return tuple(value[:_MAX_RANK]) if is_shape and isinstance(value, list) else ()


def _type_name(spelling: object) -> str:
    name = str(spelling)[:_MAX_TEXT_CHARS].removeprefix("struct ").removeprefix("c10::").lower()
    return _TYPE_NAMES.get(name, name)
