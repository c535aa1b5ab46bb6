"""Quantities as people read and write them, and as the database stores them."""

import math
import re
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _LATEST = (end.replace(tzinfo=UTC) - _EPOCH for end in (datetime.min, datetime.max))
_MICROSECOND = timedelta(microseconds=1)
_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_SPANS_S = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
_DURATION = re.compile(r"(\d{1,5}(?:\.\d{1,9})?) *(d|h|min|s)", re.ASCII)
_SIZE = re.compile(r"(\d{1,19}(?:\.\d{1,9})?) *(?:([kmgt])i?b?|b?)", re.IGNORECASE | re.ASCII)


def figure(value: float) -> str:
    """Three significant digits, or every digit before the point, and never an exponent."""
    if not value:
        return "0"
    magnitude = math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{value:,.{max(0, 2 - magnitude)}f}"


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def share(part: int, whole: int) -> str:
    """A percentage that reads 0% or 100% only if it is."""
    if part in (0, whole):
        return "100%" if part else "0%"
    text = f"{part / whole:.1%}"
    return {"0.0%": "under 0.1%", "100.0%": "over 99.9%"}.get(text, text)


def counted(count: int, noun: str) -> str:
    """`1 problem`, `2,048 problems`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tflops(flops: int, time_us: float) -> float:
    return flops / time_us / 1e6


def format_bytes(size_bytes: int) -> str:
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, len(_BYTE_UNITS) - 1)
    return f"{round(size_bytes / 1024**power, 1):g} {_BYTE_UNITS[power]}"


def parse_bytes(text: str) -> int:
    """`0`, `4096`, `32M`, `32MB` or `1.5 GiB`. Prefixes are powers of 1024, as usual for memory."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a size; write bytes, or a number with KiB, MiB or GiB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * 1024**power)


def parse_duration_s(text: str) -> float:
    """`90d`, `12h`, `30 min` or `45s`. A bare number is refused, as it could be days or seconds."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(
            f"{text[:40]!r} is not a length of time; write a number with d, h, min or s, as in 90d"
        )
    return float(match[1]) * _SPANS_S[match[2]]


def rough_duration(seconds: float) -> str:
    """`40 s`, `12 min` or `3.5 h`, for an estimate."""
    if seconds < 2 * _SPANS_S["min"]:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 2 * _SPANS_S["h"]:
        return f"{seconds / _SPANS_S['min']:.0f} min"
    return f"{seconds / _SPANS_S['h']:,.1f} h"


def from_now(time: datetime) -> str:
    """`3 h ago`, `in 90 d` or `just now`."""
    age_s = (datetime.now(UTC) - time).total_seconds()
    for unit, span_s in _SPANS_S.items():
        if abs(age_s) >= span_s >= _SPANS_S["min"]:
            amount = f"{abs(age_s) // span_s:.0f} {unit}"
            return f"{amount} ago" if age_s > 0 else f"in {amount}"
    return "just now"


def to_us(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_us(epoch_us: int) -> datetime:
    # A time zone can put a valid time of year 1 or 9999 outside what UTC can hold.
    return _EPOCH + min(max(epoch_us * _MICROSECOND, _EARLIEST), _LATEST)
