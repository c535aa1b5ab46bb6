"""Single values, as tools print them and as people and spreadsheets type them."""

import re
import reprlib
import unicodedata

from gemmtune.formats.readers.errors import Unsupported
from gemmtune.model import DType, parse_dtype

_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,_'\u2019\s]\d{3})+(?:\.0+)?")
_DOTTED = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+")
_TRUE = ("1", "true", "yes", "y", "t", "on")
_FALSE = ("0", "false", "no", "n", "f", "off", "none")


def parse_int(name: str, value: object) -> int:
    """`4096`, `4096.0`, `4.096E+03` or `4,096`."""
    text = cell_text(name, value)
    if text.isdecimal() and len(text) < 20:
        return int(text)
    if _DOTTED.fullmatch(text):
        raise ValueError(f"{name}: {reprlib.repr(text)} could be thousands or a fraction; drop the dots")
    try:
        number = float(re.sub(r"[^\d.]", "", text) if _GROUPED.fullmatch(text) else text.replace(",", "."))
    except ValueError:
        number = float("nan")
    if not number.is_integer():
        raise ValueError(f"{name}: {reprlib.repr(text)} is not a whole number")
    return int(number)


def parse_float(name: str, value: object) -> float:
    text = cell_text(name, value)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{name}: {reprlib.repr(text)} is not a number") from None


def parse_bool(name: str, value: object) -> bool:
    text = cell_text(name, value).lower().removesuffix(".0")
    if text not in _TRUE + _FALSE:
        raise ValueError(f"{name}: {reprlib.repr(text)} is neither true nor false")
    return text in _TRUE


def is_set(name: str, value: object) -> bool:
    """False for `0`, `no`, `none` and the like, and true for any other value."""
    return cell_text(name, value).lower() not in _FALSE


def element_type(spelling: str) -> DType:
    try:
        return parse_dtype(spelling)
    except ValueError as error:
        # The list of our own types is no help to someone whose log holds another.
        raise Unsupported(str(error).partition(" is not supported")[0]) from None


def cell_text(name: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(f"{name}: needs a single value")
    text = str(value)
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip()
