"""The lines in which AITER logs the shapes that it looks up in its tables, found there or not."""

import re
from dataclasses import replace

from gemmtune.formats.readers import aiter, aiter_moe
from gemmtune.formats.readers.parsed import Parsed, Reading, View

FORMAT = "AITER log"

_START = re.compile(
    r"shape (?:is )?(?:B: ?\d+, ?)?M: ?\d"
    r"|using \S+ (?:solution:|solidx=)-?\d+ for [Mm]=\d"
    r"|\[fused_moe\] using "
)
_VALUE = re.compile(
    r"(?<!\w)([BMNKmnk]|dtype|otype|bias|scaleAB|bpreshuffle|q_dtype_w)(?:[:=] ?| is )'?([\w.]+)"
)
_COLUMNS = {"otype": "outdtype"}
# What follows the values. A line without any of it was cut short, perhaps in the middle of K.
_OUTCOME = re.compile(r"not found|found padded_M|is tuned|is not tuned|exact miss|bias=(?:True|False)")
_TABLE = re.compile(r"[/ :]([\w.+-]+\.csv)")
_KERNEL = re.compile(r"kernel ?[nN]ame(?: is|':) '?(\w+)")
_ARCH = re.compile(r"\bgfx[0-9a-f]{3,4}\b")
# Older versions name the library in place of the table. The first that fits counts.
_TABLES_BY_LIBRARY = {"CKGEMM or asmGEMM": "a4w4", "CKGEMM": "a8w8", "ASMGEMM": "a8w8"}
# A table's key as a tuple. The architecture and the compute units come first in later versions.
_MOE_KEY = re.compile(r" for \((?:'gfx\w+', )?(?:\d+, )?((?:\d+, ){5})[^,\d][^,]*, ((?:[^,]+, ){5})")


def start_in(text: str) -> int:
    """Where such a line begins, after its prefix; -1 if this is none."""
    match = _START.search(text)
    return match.start() if match else -1


def read_line(text: str, reading: Reading) -> list[Parsed]:
    reading.note("AITER logs a shape once in each process, so the calls do not show how often it ran")
    arch = _ARCH.search(text)
    row = {"gfx": arch[0]} if arch else {}
    if text.startswith("[fused_moe]"):
        return aiter_moe.read_row(row | _moe_key(text), reading, FORMAT)
    if not (outcome := _OUTCOME.search(text)) or len(_START.findall(text)) > 1:
        raise ValueError("an AITER line that is cut short, or runs into another")
    # The first of each, as the padded sizes of the row that was found come later.
    for name, value in reversed(_VALUE.findall(text)):
        row[_COLUMNS.get(name, name)] = value
    if kernel := _KERNEL.search(text):
        row["kernelName"] = kernel[1]
    # Some versions log a miss, and then in a second line what they run instead.
    view: View = "profile" if text.startswith("using") else "table"
    gemm = aiter.read_row(row, "aiter", reading, table_name=_table_name(text[outcome.start() :]), view=view)
    return [replace(gemm, format=FORMAT)]


def _table_name(text: str) -> str:
    if tables := _TABLE.findall(text):
        return " ".join(tables).lower()
    return next((table for library, table in _TABLES_BY_LIBRARY.items() if library in text), "")


def _moe_key(text: str) -> dict[str, str]:
    if not (key := _MOE_KEY.search(text)):
        raise ValueError("a fused_moe line without the sizes and types of its experts")
    # An enum is printed as `'QuantType.No'` or as `<QuantType.No: 0>`.
    cells = [cell.strip("'<>").partition(":")[0] for cell in f"{key[1]}{key[2]}".split(", ")]
    return dict(zip(aiter_moe.COLUMNS, cells, strict=False))
