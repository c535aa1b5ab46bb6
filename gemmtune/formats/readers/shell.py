"""Bench commands in a shell script, with its variables put in and its `for` loops multiplied out.

Nothing is run. A variable whose value is not written out stays as it is, and its command is reported.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from gemmtune.formats.readers.bench import PROGRAMS

MAX_COMMAND_CHARS = 16_384
_MAX_VARIABLES = 200
_MAX_LOOPED_COMMANDS = 20_000  # in one file

_START = re.compile(r"#! ?/.*sh\b|``` ?(?:ba|z)?sh(?:ell)?$")
_COMMENT = re.compile(r"(?<!\S)#.*")
_STATEMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^;])++""")
_KEYWORD = re.compile(r"^\s*(?:(?:do|then|else|export|local|readonly|declare(?: -\w+)?)\s+)*")
_ASSIGNMENT = re.compile(r"""(\w+)=((?:"[^"]*"|'[^']*'|\([^()]*\)|`[^`]*`|[^\s"'(`]|\(.*\))*+)\s*""")
_ASSIGNMENTS = re.compile(f"(?:{_ASSIGNMENT.pattern})++")
_MAKE_ASSIGNMENT = re.compile(r"(\w+) *[ :?]= *(\S*-bench)")
_BEGINS_SCRIPT = re.compile(r"(?:export |readonly )?\w+ *[:?]?=.*-bench|for \w+ in .*(?:; ?do\b|[\d})]$)")
_SETTING = re.compile(r"\w+=|\w+ *[:?]?=.*-bench|for \w+ in ")
_FOR = re.compile(r"for (\w+) in (.*)")
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\((\w+)\)|\{(\w+)(?:\[[@*]\]|:?[-=]([^{}]*))?\})")
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})(?:\.\.([1-9]\d{0,8}))?\}")
_SEQ = re.compile(r"(?:\$\(|`)seq (\d{1,9})(?: ([1-9]\d{0,8}))? (\d{1,9})[)`]")
_BENCH_CALL = re.compile(r"(?:hipblaslt|rocblas)-bench(?:\.exe)?\"?\s+[-$]")
_SIZE_FLAG = re.compile(r"\s(?:-m|--sizem)[\s=]")
_PROGRAM = re.compile(rf"({'|'.join(PROGRAMS)})(?:\.exe)?[)}}`]*(\s.*)?$")
# A program that the script takes from its caller shows in the variable's name, or in the flags after it.
_UNSET_PROGRAM = re.compile(r"(?<!\S)\$\S+(?=\s+-)")
_SIGNS_OF_PROGRAM = {
    "hipblaslt-bench": re.compile(r"^\S*(?i:hipblaslt)|\s--(?:trans[AB]|api_method)\s"),
    "rocblas-bench": re.compile(r"^\S*(?i:rocblas)|\s(?:--transpose[AB]\s|(?:-f|--function)\s+gemm)"),
}


@dataclass(frozen=True, slots=True)
class _Loop:
    words: str

    def values(self) -> list[str]:
        values: list[str] = []
        for word in _SEQ.sub(lambda seq: f"{{{seq[1]}..{seq[3]}..{seq[2] or 1}}}", self.words).split():
            span = _RANGE.fullmatch(word)
            first, last, step = map(int, span.groups("1")) if span else (0, 0, 1)
            numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
            _check_commands(len(values) + len(numbers), _MAX_LOOPED_COMMANDS)
            values += map(str, numbers) if span else [word]
        return values


@dataclass(frozen=True, slots=True)
class Script:
    """What the lines of a script have set so far."""

    variables: tuple[tuple[str, str | _Loop], ...] = ()
    commands_left: int = _MAX_LOOPED_COMMANDS

    @property
    def has_values(self) -> bool:
        """Whether any variable holds more than a program's name."""
        return any(value not in PROGRAMS for _, value in self.variables)


def needs_shell(text: str, script: Script | None) -> bool:
    """Outside a script, the `name=value` lines are a program's output, and there can be millions of them."""
    if len(text) > MAX_COMMAND_CHARS:
        return False
    if text.startswith(("#", "```")):
        return _START.match(text) is not None
    if script:
        return bool(_VARIABLE.search(text)) or any(map(_SETTING.match, _statements(text)))
    if "$" in text and _SIZE_FLAG.search(text):
        return _VARIABLE.search(text) is not None
    return bool(_BEGINS_SCRIPT.match(text) and not _SIZE_FLAG.search(text))


def run(text: str, script: Script | None) -> tuple[list[str], Script | None]:
    """The bench commands that a line runs, and the script after it. Raises ValueError."""
    before = script or Script()
    variables, commands_left, commands = dict(before.variables), before.commands_left, []
    for statement in _statements(text):
        if loop := _FOR.match(statement):
            _set(variables, loop[1], _Loop(_substituted(loop[2], variables)))
        elif assignments := _assignments(statement):
            for name, value in assignments:
                _set(variables, name, _assigned(_substituted(value, variables)))
        elif not statement.startswith(("echo $", 'echo "$')):  # that only shows the command that runs next
            looped = list(_commands(_substituted(statement, variables), variables, commands_left))
            commands_left -= len(looped) if len(looped) > 1 else 0
            commands += looped
    is_script = script or variables or _START.match(text)
    return commands, Script(tuple(variables.items()), commands_left) if is_script else None


def _statements(text: str) -> list[str]:
    return [_KEYWORD.sub("", each).rstrip() for each in _STATEMENT.findall(_COMMENT.sub("", text))]


def _assignments(statement: str) -> list[tuple[str, str]]:
    """None if the value is a whole command: that is read where it stands, since it may never be used."""
    if _BENCH_CALL.search(statement) and _SIZE_FLAG.search(statement):
        return []
    if _ASSIGNMENTS.fullmatch(statement):
        return _ASSIGNMENT.findall(statement)
    in_makefile = _MAKE_ASSIGNMENT.fullmatch(statement)
    return [(in_makefile[1], in_makefile[2])] if in_makefile else []


def _assigned(value: str) -> str:
    if program := _PROGRAM.search(value):  # without its path, or a `$(which ...)` around it
        return f"{program[1]}{program[2] or ''}"
    return value[1:-1] if value.startswith("(") else value


def _set(variables: dict[str, str | _Loop], name: str, value: str | _Loop) -> None:
    if name in variables or len(variables) < _MAX_VARIABLES:
        variables[name] = value


def _substituted(text: str, variables: Mapping[str, str | _Loop]) -> str:
    """Loop variables stay, in one spelling, until a command uses them."""

    chars = len(text)

    def value_of(use: re.Match[str]) -> str:
        nonlocal chars
        name = use[1] or use[2] or use[3]
        value = variables.get(name, use[0] if use[4] is None else use[4])
        value = f"${{{name}}}" if isinstance(value, _Loop) else value
        chars += len(value)
        if chars > 2 * MAX_COMMAND_CHARS:
            raise ValueError("a command whose variables are too long")
        return value

    return _VARIABLE.sub(value_of, text).replace('"', "").replace("'", "")


def _commands(text: str, variables: Mapping[str, str | _Loop], commands_left: int) -> Iterator[str]:
    if not any(name in text for name in PROGRAMS):
        text = _with_program(text)
    if not _BENCH_CALL.search(text):
        return
    used = {use[3]: variables.get(use[3]) for use in _VARIABLE.finditer(text)}
    loops = {name: loop.values() for name, loop in used.items() if isinstance(loop, _Loop)}
    if loops:
        _check_commands(math.prod(map(len, loops.values())), commands_left)
    for values in product(*loops.values()):
        yield _substituted(text, dict(zip(loops, values, strict=True)))


def _with_program(text: str) -> str:
    if (unset := _UNSET_PROGRAM.search(text)) and _SIZE_FLAG.search(text):
        for program, signs in _SIGNS_OF_PROGRAM.items():
            if signs.search(text[unset.start() :]):
                return program + text[unset.end() :]
        if " -k " in text:
            raise ValueError(
                f"{unset[0][:40]} is not set in this file, so the program's defaults are unknown"
            )
    return ""


def _check_commands(commands: int, most: int) -> None:
    if commands > most:
        raise ValueError(f"the loops of this script run more than {_MAX_LOOPED_COMMANDS:,} commands")
