"""Plain lists of problems: `MxNxK` and DeepBench's tuples."""

import re
import reprlib

from gemmtune.formats.readers.cells import parse_int
from gemmtune.formats.readers.fields import collect_fields, listed_problem
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, Sizes, Skip
from gemmtune.model import Problem
from gemmtune.model.groups import row_range

UNKNOWN = Skip("not understood", "in no format that gemmtune reads")

_SHAPE = re.compile(
    r"(?P<m>-?\d+) ?[xX\u00d7*] ?(?:(?P<fewest>\d+)\.\.)?(?P<n>-?\d+) ?[xX\u00d7*] ?(?P<k>-?\d+)"
    r"(?: +groups=(?P<groups>\d+))?"
)
_TUPLE = re.compile(r"make_tuple\( *(\d+), *(\d+), *(\d+), *(true|false), *(true|false) *\)")
_NUMBERS = re.compile(r"\d+[,;\t] *\d+[,;\t] *\d+")


def is_shape(text: str) -> bool:
    return _SHAPE.fullmatch(text.strip()) is not None


def parse_shape(text: str, options: ReadOptions) -> Problem:
    """`MxNxK` in BLAS terms, with the options' type and transposes. Raises ValueError.

    A grouped problem's sizes are also taken as its key has them: `1536x65..128x2048 groups=128`.
    """
    match = _SHAPE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{reprlib.repr(text)} is not a shape; write MxNxK, as in 4096x128x4096")
    problem = listed_problem(collect_fields(match.groupdict().items()), Reading(options))
    if match["fewest"]:
        _check_row_range(parse_int("n", match["fewest"]), problem)
    return problem


def parse_sizes(text: str) -> Sizes:
    """Those of a shape, for finding results of any kind. Of a range of rows, n is the top."""
    problem = parse_shape(text, ReadOptions(groups=1))  # as grouped, so that it may have a range
    return Sizes(problem.m, problem.n, problem.k)


def _check_row_range(fewest: int, problem: Problem) -> None:
    if (fewest, problem.n) != row_range(problem.n):
        raise ValueError(
            f"{fewest}..{problem.n} is not a grouped problem's range of rows, as 65..128 is; "
            "for several values of N, use --tokens"
        )
    if not problem.groups:
        raise ValueError("only a grouped problem has a range of rows; add --groups")


def is_listed(line: str) -> bool:
    return "make_tuple(" in line or bool(_SHAPE.fullmatch(line) or _NUMBERS.match(line))


def read_listed(line: str, reading: Reading) -> Parsed:
    if is_shape(line):
        return ParsedGemm("shapes", parse_shape(line, reading.options))
    if (match := _TUPLE.search(line)) and not line.startswith("//"):
        fields = dict(zip((*"mnk", "trans_a", "trans_b"), match.groups(), strict=True))
        return ParsedGemm("DeepBench", listed_problem(fields, reading))
    if _NUMBERS.match(line):
        raise ValueError("numbers with no header; put a row such as m,n,k above them")
    return UNKNOWN
