"""Which format a line is in. Any mix of them can stand among a program's own output."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gemmtune.formats.readers import bench, lists, tables, traces, tunableop
from gemmtune.formats.readers.parsed import Entry, Finding, Reading, Skip, attempt
from gemmtune.formats.readers.text import MAX_LINE_CHARS
from gemmtune.formats.readers.workload import Origin, Winner
from gemmtune.model import Problem, Solution

# Essences that stand for whole classes of lines. No real line can equal one.
FOREIGN = "\n"  # in no format
_TOO_LONG = "\n\n"
_COMMENTED_OUT = "\n#"
_MAX_COMMAND_CHARS = 16_384

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
_BLANK = re.compile(r"sep=.|```\w*|[-=_.:,;|+\"'\s]*")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]{3,7}[!?,;\t])")  # but not a spreadsheet's #N/A or #REF!
_UNIQ_COUNT = re.compile(r"(?: ++|(?=\d{7}))(\d{1,8}) (?:\S*/|- |\[[-\d :]*\])?")
# How an essence carries that count.
_COUNTED = re.compile(r"(\d{1,8}) times (.*)")
_PROFILE = re.compile(r"\{[^{}]{0,4096}?function['\"]?\s*:")
_ROCBLAS_TRACE = re.compile(r"rocblas_(?<![^\s\]].{8})\w++(?:,|$)")
_TUNABLEOP = re.compile(r"(?:Gemm|GemmStridedBatched|GemmAndBias|ScaledGemm)TunableOp_|Validator\"? ?[,;\t]")
_DEVICE = re.compile(r"Device ID \d+ : (.{0,200}?) ?(gfx\S{1,60})")
_INDEX = re.compile(r"--Solution index: *(-?\d{1,9})")
_REMARK = re.compile(
    r"(?:Git Version|hipBLASLt (?:git )?version|rocBLAS (?:version|info)|Winner):|--Solution |--kernel name"
    r"|Device ID \d|Query device success|with [\d.]{1,9} GB memory|maxGridDimX|Is supported \d"
)
_LT_TAGS = ("[cublasLt]", "[HIPBLASLT]")
_UNSTATED = Origin("hipblaslt")
_PROGRAMS = ("hipblaslt-bench", "rocblas-bench")
_MARKS = (*_PROGRAMS, *_LT_TAGS)


@dataclass(frozen=True, slots=True)
class Context:
    """What earlier lines have said that later ones depend on."""

    origin: Origin = _UNSTATED
    header: tables.Header | None = None
    command: str = ""  # so far, if its last line ended in a backslash
    announcing: bool = False  # after hipblaslt-bench's `Winner:`
    announced: Problem | None = None


def essence(line: str, context: Context) -> str:
    """The line without what changes between repeats: a logger's prefix, the time, process ids, pointers.

    Every line that is not an exact repeat comes through here, so substring tests guard the patterns.
    """
    if len(line) > MAX_LINE_CHARS:
        return _TOO_LONG
    if "\x1b" in line or "\ufeff" in line or "\0" in line:
        line = _COLOUR.sub("", line).replace("\ufeff", "").replace("\0", "")
    text = line.strip()
    if context.command or lists.is_json_line(text):
        return text
    if (start := _start_of_call(text, context)) >= 0:
        if text[0] == "#":
            return _COMMENTED_OUT
        call = text[start:]
        if call.startswith(_LT_TAGS):
            # The process id stands between the tag and the level, and only traces need more than the tag.
            tag, level = call[: call.index("]") + 1], call.find("[Trace]")
            call = tag + call[level:] if level >= 0 else tag
        call = traces.without_pointers(call)
        count = start and _UNIQ_COUNT.fullmatch(line, 0, line.find(text) + start)
        return f"{count[1]} times {call}" if count else call
    if context.header and context.header.delimiter in line:
        return line  # an empty first cell must keep its tab
    if tables.may_be_header(text):
        return line
    if _REMARK.match(text) or lists.is_listed(text):
        return text
    return "" if text.startswith("#") or _BLANK.fullmatch(text) else FOREIGN


def interpret(core: str, context: Context, reading: Reading) -> tuple[list[Finding], Context]:
    """What a line's essence holds, and the context for the next line."""
    if core == _TOO_LONG:
        return [Skip("not understood", f"longer than {MAX_LINE_CHARS:,} characters")], context
    if core == _COMMENTED_OUT:
        return [traces.OTHER_CALL], context
    if core == FOREIGN:
        return [lists.UNKNOWN], context
    text = f"{context.command} {core}".strip()
    if text.endswith("\\") and len(text) < _MAX_COMMAND_CHARS and any(name in text for name in _PROGRAMS):
        return [], replace(context, command=text[:-1])
    if context.command:
        context = replace(context, command="")
    if _BLANK.fullmatch(text):
        return [], context
    if _REMARK.match(text):
        return _read_remark(text, context)
    if text.startswith("Validator") and (validator := tunableop.parse_validator(text)):
        return [], replace(context, origin=tunableop.with_validator(context.origin, *validator))
    counted = _COUNTED.fullmatch(text)
    if parse := _parser_of_call(counted[2] if counted else text, context, reading):
        return [_times(found, int(counted[1]) if counted else 1) for found in attempt(parse)], context
    return _read_tabular(core, context, reading)


def _start_of_call(text: str, context: Context) -> int:
    """Where a logged call begins, after whatever a launcher or logger put before it; -1 if there is none."""
    if ("TunableOp_" in text or "Validator" in text) and (match := _TUNABLEOP.search(text)):
        return match.start()
    for mark in _MARKS:
        if mark in text:
            return text.index(mark)
    if "function" in text and (brace := text.find("{")) >= 0 and _PROFILE.match(text, brace):
        return brace
    if "rocblas_" in text and (match := _ROCBLAS_TRACE.search(text)):
        is_row = context.header and text.count(",") + 1 == len(context.header.columns) and "0x" not in text
        return -1 if is_row else match.start()
    return -1


def _parser_of_call(text: str, context: Context, reading: Reading) -> Callable[[], Iterable[Finding]] | None:
    arch = context.origin.arch
    if lists.is_json_line(text):
        return lambda: lists.read_json_line(text, reading)
    if _start_of_call(text, context) != 0:
        return None
    if text.startswith(_PROGRAMS):
        return lambda: bench.read_commands(text, arch, reading)
    if text.startswith(_LT_TAGS):
        return lambda: [traces.read_matmul(text, reading) if traces.is_matmul(text) else traces.OTHER_CALL]
    if text.startswith("{"):
        return lambda: [bench.read_profile(text, arch, reading)]
    if text.startswith("rocblas_"):
        return lambda: [traces.read_rocblas_trace(text, arch, reading)]
    return lambda: [tunableop.read_row(text, context.origin, reading)]


def _times(finding: Finding, count: int) -> Finding:
    return replace(finding, calls=finding.calls * count) if isinstance(finding, Entry) else finding


def _read_tabular(line: str, context: Context, reading: Reading) -> tuple[list[Finding], Context]:
    if header := tables.parse_header(line, reading):
        return [], replace(context, header=header)
    header = context.header
    is_row = header is not None and header.delimiter in line
    if _COMMENT.match(line):
        return [traces.OTHER_CALL] * is_row, context
    if header is None or not is_row:
        return attempt(lambda: [lists.read_listed(line.strip(), reading)]), context
    findings = attempt(lambda: [tables.read_row(line, header, context.origin, reading)])
    if context.announcing and isinstance(entry := findings[0], Entry):
        return [replace(entry, view="timings")], replace(context, announcing=False, announced=entry.problem)
    return findings, context


def _read_remark(text: str, context: Context) -> tuple[list[Finding], Context]:
    """A line that hipblaslt-bench prints around its tables."""
    label, _, value = text.partition(":")
    origin, value = context.origin, value.strip(' ,;\t"')
    if label in ("Git Version", "hipBLASLt git version"):
        origin = replace(origin, revision=value)
    elif label == "hipBLASLt version":
        origin = replace(origin, version=value)
    elif device := _DEVICE.match(text):
        origin = replace(origin, device_name=device[1], arch=device[2])
    elif label == "Winner":
        return [], replace(context, announcing=True, announced=None)
    elif context.announced and (index := _INDEX.fullmatch(text)):
        winner = Winner(context.announced, Solution(index=int(index[1])), origin)
        entry = Entry("hipBLASLt results", winner.problem, view="timings", winner=winner)
        return [entry], replace(context, announced=None)
    return [], replace(context, origin=origin)
