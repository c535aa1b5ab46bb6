"""Which format a line is in. A file can mix formats with each other and with a program's own output."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gemmtune.formats.readers import aiter_log, bench, json_lists, lists, shell, tables, traces, tunableop
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, Skip, parse_or_skip
from gemmtune.formats.readers.shell_variables import MAX_COMMAND_CHARS
from gemmtune.formats.readers.text import MAX_LINE_CHARS
from gemmtune.formats.readers.workload import Origin, Winner
from gemmtune.model import Problem, Solution

_TOO_LONG = Skip("not understood", f"longer than {MAX_LINE_CHARS:,} characters")

# In the shell, in cmd.exe and in PowerShell.
_CONTINUATIONS = ("\\", " ^", " `")

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
_BLANK = re.compile(r"sep=.|(?:```|~~~)\w*|[-=_.:,;|+\"'\s]*")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]{3,7}[!?,;\t])")  # but not a spreadsheet's #N/A or #REF!
# The count that `uniq -c` puts before a line, and then any path, dash or time stamp.
_UNIQ_COUNT = re.compile(r"(?: ++|(?=\d{7}))(\d{1,8}) (?:\S*/|- |\[[-\d :]*\])?")
_PROFILE = re.compile(r"\{[^{}]{0,4096}?function['\"]?\s*:")
_ROCBLAS_TRACE = re.compile(r"rocblas_(?<![^\s\]].{8})\w++(?:,|$)")
_TUNABLEOP = re.compile(r"(?:Gemm|GemmStridedBatched|GemmAndBias|ScaledGemm)TunableOp_|Validator\"? ?[,;\t]")
_DEVICE = re.compile(r"Device ID \d+ : (.{0,200}?) ?(gfx\S{1,60})")
_INDEX = re.compile(r"--Solution index: *(-?\d{1,9})")
_BENCH_INFO = re.compile(
    r"(?:Git Version|hipBLASLt (?:git )?version|rocBLAS (?:version|info)|Winner):|--Solution |--kernel name"
    r"|Device ID \d|Query device success|with [\d.]{1,9} GB memory|maxGridDimX|Is supported \d"
)
_LT_TAGS = ("[cublasLt]", "[HIPBLASLT]")
_DEFAULT_ORIGIN = Origin("hipblaslt")
_CALL_MARKERS = (*bench.PROGRAMS, *_LT_TAGS)


class ShellLine(NamedTuple):
    """A line that sets or uses a script's variables."""

    text: str


class PromptOrComment(NamedTuple):
    """A bench command after `#`. It is not counted, but if a table follows, the `#` was root's prompt."""

    settings: bench.Settings


class Repeated(NamedTuple):
    """A call with the count that `uniq -c` gave it."""

    text: str
    times: int


# A Skip stands for every line that is skipped for that reason, so that such lines are not cached one by one.
NormalizedLine = str | Repeated | ShellLine | PromptOrComment | Skip


@dataclass(frozen=True, slots=True)
class Context:
    """What earlier lines have said that later ones depend on."""

    origin: Origin = _DEFAULT_ORIGIN
    header: tables.Header | None = None
    unfinished: Repeated | None = None  # a command that goes on in the next line
    script: shell.Script | None = None
    command: bench.Settings = ()  # the latest bench command's, for the table that it prints
    kinds_of_command: int = 0  # since the last header: 0, 1, or 2 for several with different settings
    expects_winner: bool = False  # hipblaslt-bench has printed `Winner:`, and that row comes next
    winner_problem: Problem | None = None  # from that row; its solution index comes next

    def after(self, command: bench.Settings) -> "Context":
        kinds = self.kinds_of_command + (command != self.command)
        return replace(self, command=command, kinds_of_command=min(max(kinds, 1), 2))


def normalize(line: str, context: Context) -> NormalizedLine:
    """The line without what changes between repeats: a logger's prefix, the time, process ids, pointers.

    This runs on most lines of a log, so cheap substring tests come before the regular expressions.
    """
    if len(line) > MAX_LINE_CHARS:
        return _TOO_LONG
    if "\x1b" in line or "\ufeff" in line or "\0" in line or "\xa0" in line:
        line = _COLOUR.sub("", line).replace("\ufeff", "").replace("\0", "").replace("\xa0", " ")
    text = line.strip()
    if not text or context.unfinished or (text[0] == "{" and json_lists.is_json_line(text)):
        return text
    start = _start_of_call(text, context)
    if (context.script or _may_begin_script(text, start)) and _is_shell(text, start, context):
        return ShellLine(text)
    if start >= 0:
        if text[0] == "#":
            is_command = text.startswith(bench.PROGRAMS, start)
            return PromptOrComment(bench.settings_of(text[start:])) if is_command else traces.OTHER_CALL
        call = text[start:]
        if start and "`" in text and text.count("`", 0, start) % 2 and call.startswith(bench.PROGRAMS):
            return f"`{call}"  # Markdown's inline code, which may be wrapped over several lines
        if call.startswith(_LT_TAGS):
            # Drop the process id between the tag and the level. Of other levels than Trace, keep the tag.
            tag, level = call[: call.index("]") + 1], call.find("[Trace]")
            call = tag + call[level:] if level >= 0 else tag
        call = traces.without_pointers(call)
        count = start and _UNIQ_COUNT.fullmatch(line, 0, line.find(text) + start)
        return Repeated(call, int(count[1])) if count else call
    if context.header and context.header.delimiter in line:
        return line  # an empty first cell must keep its tab
    if tables.may_be_header(text):
        return line
    if _BENCH_INFO.match(text) or lists.is_listed(text):
        return text
    return "" if text.startswith("#") or _BLANK.fullmatch(text) else lists.UNKNOWN


def interpret(normalized: NormalizedLine, context: Context, reading: Reading) -> tuple[list[Parsed], Context]:
    """What a line holds, and the context for the next line."""
    if isinstance(normalized, Skip):
        return [normalized], context
    if isinstance(normalized, PromptOrComment):
        return [traces.OTHER_CALL], context.after(normalized.settings) if normalized.settings else context
    line = normalized if isinstance(normalized, str) else normalized.text
    text, times = line.strip(), normalized.times if isinstance(normalized, Repeated) else 1
    is_shell = isinstance(normalized, ShellLine)
    if start := context.unfinished:
        # `>` begins the further lines of a command in a terminal, and of a quotation in Markdown.
        text, times = f"{start.text} {line.removeprefix('> ')}".strip(), start.times
        context = replace(context, unfinished=None)
    is_command = text.removeprefix("`").startswith(bench.PROGRAMS)
    if (is_shell or is_command or start) and line and (so_far := _unfinished(text)):
        return [], replace(context, unfinished=Repeated(so_far, times))
    if is_shell or (start and (not is_command or shell.needs_shell(text, context.script))):
        return _read_shell(text, context, reading)
    if is_command:
        parsed, context = _read_commands([text], context, reading)
        return [_times(each, times) for each in parsed], context
    if _BLANK.fullmatch(text):
        return [], context
    if _BENCH_INFO.match(text):
        return _read_bench_info(text, context)
    if text.startswith("Validator") and (validator := tunableop.parse_validator(text)):
        return [], replace(context, origin=tunableop.with_validator(context.origin, *validator))
    if parse := _parser_of_call(text, context, reading):
        return [_times(parsed, times) for parsed in parse_or_skip(parse)], context
    return _read_tabular(line, context, reading)


def _may_begin_script(text: str, start: int) -> bool:
    """A cheap first test for a shebang, a fence, a loop, a variable, or a program or flags being assigned."""
    if text[0] in "#`~f" or "$" in text:
        return True
    if start < 0:
        return '="-' in text or "='-" in text or "=(-" in text
    return start > 0 and text[start - 1] not in " ]" and "=" in text  # a logger's prefix is no path


def _is_shell(text: str, start: int, context: Context) -> bool:
    """Markdown can have a script, and then rows and logged calls that have a `$` or `=` by chance."""
    if start >= 0:
        is_command = text.startswith(bench.PROGRAMS, start)
        if not is_command or ("$" not in text[start:] and "=" not in text[:start] and ";" not in text):
            return False
    elif context.header and context.header.delimiter != " ":
        cells = tables.split_row(text, context.header.delimiter)
        if len(cells) == len(context.header.columns):
            return False
    return shell.needs_shell(text, context.script)


def _unfinished(text: str) -> str | None:
    """The command so far, if the next line goes on with it."""
    in_code = text.startswith("`")
    if len(text) >= MAX_COMMAND_CHARS or (in_code and "`" in text[1:]):
        return None
    if text.endswith(_CONTINUATIONS):
        return text[:-1]
    return text if in_code else shell.open_assignment(text)


def _read_shell(text: str, context: Context, reading: Reading) -> tuple[list[Parsed], Context]:
    commands, script = shell.commands_in(text, context.script)
    if commands and script and script.has_values:
        reading.note("shell variables are read from top to bottom, without following conditions or functions")
    return _read_commands(commands, replace(context, script=script), reading)


def _read_commands(
    commands: Iterable[str | Skip], context: Context, reading: Reading
) -> tuple[list[Parsed], Context]:
    parsed: list[Parsed] = []
    last = None
    for command in commands:
        if isinstance(command, Skip):
            parsed.append(command)
        else:
            parsed += parse_or_skip(partial(bench.read_commands, command, context.origin.arch, reading))
            last = command
    return parsed, context.after(bench.settings_of(last)) if last else context


def _start_of_call(text: str, context: Context) -> int:
    """Where a logged call begins, after whatever a launcher or logger put before it; -1 if there is none."""
    if ("TunableOp_" in text or "Validator" in text) and (match := _TUNABLEOP.search(text)):
        return match.start()
    for mark in _CALL_MARKERS:
        if mark in text:
            return text.index(mark)
    if "function" in text and (brace := text.find("{")) >= 0 and _PROFILE.match(text, brace):
        return brace
    if "rocblas_" in text and (match := _ROCBLAS_TRACE.search(text)):
        is_row = context.header and text.count(",") + 1 == len(context.header.columns) and "0x" not in text
        return -1 if is_row else match.start()
    return aiter_log.start_in(text) if "shape " in text or "using " in text else -1


def _parser_of_call(text: str, context: Context, reading: Reading) -> Callable[[], Iterable[Parsed]] | None:
    arch = context.origin.arch
    if json_lists.is_json_line(text):
        return lambda: json_lists.read_json_line(text, reading)
    if _start_of_call(text, context) != 0:
        return None
    if aiter_log.start_in(text) == 0:
        return lambda: aiter_log.read_line(text, reading)
    if text.startswith(_LT_TAGS):
        return lambda: [traces.read_matmul(text, reading) if traces.is_matmul(text) else traces.OTHER_CALL]
    if text.startswith("{"):
        return lambda: [bench.read_profile(text, arch, reading)]
    if text.startswith("rocblas_"):
        return lambda: [traces.read_rocblas_trace(text, arch, reading)]
    return lambda: [tunableop.read_row(text, context.origin, reading)]


def _times(parsed: Parsed, count: int) -> Parsed:
    if not isinstance(parsed, Skip):
        return replace(parsed, calls=parsed.calls * count)
    gemm = parsed.gemm
    return replace(parsed, gemm=replace(gemm, calls=gemm.calls * count)) if gemm else parsed


def _read_tabular(line: str, context: Context, reading: Reading) -> tuple[list[Parsed], Context]:
    if header := tables.parse_header(line, reading):
        if context.kinds_of_command > 1 and header.kind == "rocblas" and context.command:
            reading.note("several commands come before one table; types that it lacks are the last one's")
        return [], replace(context, header=header, kinds_of_command=0)
    header = context.header
    is_row = header is not None and header.delimiter in line
    if _COMMENT.match(line):
        return [traces.OTHER_CALL] * is_row, context
    if header is None or not is_row:
        return parse_or_skip(lambda: [lists.read_listed(line.strip(), reading)]), context
    parsed = parse_or_skip(lambda: tables.read_gemms(line, header, context.origin, reading, context.command))
    if not parsed:
        return parsed, context
    if context.expects_winner and isinstance(gemm := parsed[0], ParsedGemm):
        return [replace(gemm, view="timings")], replace(
            context, expects_winner=False, winner_problem=gemm.problem
        )
    if context.expects_winner and isinstance(skip := parsed[0], Skip):  # it repeats a row above
        return [replace(skip, gemm=None)], replace(context, expects_winner=False)
    return parsed, context


def _read_bench_info(text: str, context: Context) -> tuple[list[Parsed], Context]:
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
        return [], replace(context, expects_winner=True, winner_problem=None)
    elif context.winner_problem and (index := _INDEX.fullmatch(text)):
        winner = Winner(context.winner_problem, Solution(index=int(index[1])), origin)
        gemm = ParsedGemm("hipBLASLt results", winner.problem, view="timings", winner=winner)
        return [gemm], replace(context, winner_problem=None)
    return [], replace(context, origin=origin)
