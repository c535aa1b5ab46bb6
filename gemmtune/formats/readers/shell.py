"""Bench commands in a shell script, with its variables put in and its `for` loops multiplied out.

Nothing is run. A variable whose value is not written out stays as it is, and its command is reported.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemmtune.formats.readers.bench import PROGRAMS
from gemmtune.formats.readers.parsed import Skip, skip_for
from gemmtune.formats.readers.shell_variables import (
    MAX_COMMAND_CHARS,
    USE,
    WORD,
    Words,
    in_each_round,
    loops_in,
    rounds,
    substituted,
    words_of,
)

_MAX_VARIABLES = 200
# What loops and variables may add to one file. A long text or array counts as several commands.
_MAX_COMMANDS, _CHARS_PER_COMMAND, _WORDS_PER_COMMAND = 20_000, 1000, 20
_TOO_MUCH = f"the loops and variables of this script make more than {_MAX_COMMANDS:,} commands"

_START = re.compile(r"#! ?/.*sh\b|(?:```|~~~) ?(?:ba|z)?sh(?:ell)?$")
_COMMENT = re.compile(r"(?<!\S)#.*")
_STATEMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^;])++""")
_KEYWORD = re.compile(r"^\s*(?:(?:\$|do|then|else|export|local|readonly|declare(?: -\w+)?)\s+)*")
_ASSIGNMENT = re.compile(rf"(\w+)(\+?)=({WORD}*+)\s*")
_ASSIGNMENTS = re.compile(f"(?:{_ASSIGNMENT.pattern})++")
_OPEN_ASSIGNMENT = re.compile(r'(?:[a-z]+ (?:-\w+ )?)?\w+\+?=([("])')
_MAKE_ASSIGNMENT = re.compile(r"(\w+) *[ :?]= *(\S*-bench)")
_FOR = re.compile(r"for (\w+) in (.*)")
# Statements that give variables values which are not written out. The group holds their names.
_COMPUTES = re.compile(
    r"(?:while |IFS=\S+ )*+(?:read|unset)\b([^<]*)"
    r"|(?:(?:for ?)?\(\( *|let \"?)[+-]*(\w+) *(?:[-+*/<>]*=(?!=)|\+\+|--|\)\))"
)
_BEGINS_SCRIPT = re.compile(
    r"""(?:\$ )?(?:export |readonly )?\w+ *[:?]?=(?:.*-bench|["'(]-+[A-Za-z])"""
    r"|for \w+ in .*(?:; ?do\b|[\d})]$)"
)
_SETTING = re.compile(rf"\w+\+?=|\w+ *[:?]?=.*-bench|for \w+ in |{_COMPUTES.pattern}")
_USE_WITHOUT_FLAGS = re.compile(r'\$\{?(\w+)\}?"?\s*(?:$|[|>&]|\d>)')
_BENCH_CALL = re.compile(r"(?:hipblaslt|rocblas)-bench(?:\.exe)?\"?\s+[-$]")
_M_FLAG, _N_FLAG, _K_FLAG = (re.compile(rf"\s(?:-|--size){size}[\s=]") for size in "mnk")
_PROGRAM = re.compile(rf"({'|'.join(PROGRAMS)})(?:\.exe)?[)}}`]*(\s.*)?$")
# A program that the script takes from its caller shows in the variable's name, or in the flags after it.
_UNSET_PROGRAM = re.compile(r"(?<!\S)\$\S+(?=\s+-)")
_SIGNS_OF_PROGRAM = {
    "hipblaslt-bench": re.compile(r"^\S*(?i:hipblaslt)|\s--(?:trans[AB]|api_method)\s"),
    "rocblas-bench": re.compile(r"^\S*(?i:rocblas)|\s(?:--transpose[AB]\s|(?:-f|--function)\s+gemm)"),
}


@dataclass(frozen=True, slots=True)
class Script:
    """What the lines of a script have set so far."""

    variables: tuple[tuple[str, str | Words], ...] = ()
    commands_left: int = _MAX_COMMANDS

    @property
    def has_values(self) -> bool:
        """Whether any variable holds more than a program's name."""
        return any(value not in PROGRAMS for _, value in self.variables)


def needs_shell(text: str, script: Script | None) -> bool:
    """Outside a script, the `name=value` lines are a program's output, and there can be millions of them."""
    if len(text) > MAX_COMMAND_CHARS:
        return False
    if text.startswith(("#", "```", "~~~")):
        return _START.match(text) is not None
    if script:
        return bool(USE.search(text)) or any(map(_SETTING.match, _statements(text)))
    if "$" in text and _M_FLAG.search(text):
        return USE.search(text) is not None
    return bool(_BEGINS_SCRIPT.match(text) and not _M_FLAG.search(text))


def open_assignment(text: str) -> str | None:
    """The line without its comment, if it begins an array or a string that the next line goes on with."""
    text = _COMMENT.sub("", text) if "#" in text else text
    opening = _OPEN_ASSIGNMENT.match(text)
    is_open = opening and text.find(")" if opening[1] == "(" else '"', opening.end()) < 0
    return text if is_open and not _is_whole_command(text) else None


def commands_in(text: str, script: Script | None) -> tuple[list[str | Skip], Script | None]:
    """The bench commands on a line, or why they are unknown, and the script after that line."""
    line = _Line(script or Script())
    found: list[str | Skip] = []
    try:
        for statement in _statements(text):
            found += line.read(statement)
    except ValueError as error:
        found.append(skip_for(error))
    is_script = script or line.variables or line.commands_left < _MAX_COMMANDS or _START.match(text)
    return found, Script(tuple(line.variables.items()), line.commands_left) if is_script else None


class _Line:
    """A script while the statements of one line change it."""

    def __init__(self, script: Script) -> None:
        self.variables = dict(script.variables)
        self.commands_left = script.commands_left

    def read(self, statement: str) -> list[str]:
        """The bench commands in a statement. Raises ValueError."""
        if loop := _FOR.match(statement):
            self._set_words(loop[1], loop[2], is_loop=True)
        elif computed := _COMPUTES.match(statement):
            for name in (computed[1] or computed[2] or "").split():
                self.variables.pop(name, None)
        elif _ASSIGNMENTS.fullmatch(statement):
            return [command for each in _ASSIGNMENT.findall(statement) for command in self._assign(*each)]
        elif in_makefile := _MAKE_ASSIGNMENT.fullmatch(statement):
            return self._assign(in_makefile[1], "", in_makefile[2])
        elif not self._repeats_a_command(statement):
            return self._commands(self._substituted(statement))
        return []

    def _assign(self, name: str, plus: str, value: str) -> list[str]:
        """The commands that the value runs, or spells out with all three sizes.

        The latter are read here, since a script may run them in a way that is not followed.
        """
        text = self._substituted(value)
        is_array, is_output = value.startswith("("), value.lstrip('"').startswith(("$(", "`"))
        if (is_array and _is_whole_command(text)) or (is_output and _M_FLAG.search(text)):
            self.variables.pop(name, None)
            return self._commands(text)
        if is_array:
            before = f'"${{{name}[@]}}" ' if plus and name in self.variables else ""
            self._set_words(name, before + value[1:-1], is_loop=False)
            return []
        text = self._substituted(f"${{{name}:-}}") + text if plus else text
        program = _PROGRAM.search(text)  # without its path, or a `$(which ...)` around it
        self._set(name, f"{program[1]}{program[2] or ''}" if program else text)
        return self._commands(text) if _is_whole_command(text) else []

    def _repeats_a_command(self, statement: str) -> bool:
        """Whether it only prints a variable, or runs a command that was read where it was assigned."""
        if statement.startswith(("echo ", "printf ")):
            return not _BENCH_CALL.search(statement)
        last = _USE_WITHOUT_FLAGS.search(statement)
        value = self.variables.get(last[1]) if last else None
        return isinstance(value, str) and _is_whole_command(value)

    def _commands(self, text: str) -> list[str]:
        if not any(name in text for name in PROGRAMS):
            text = _with_program(text)
        if not _BENCH_CALL.search(text):
            return []
        loops = loops_in(text, self.variables)
        if loops and rounds(loops) > self.commands_left:
            raise ValueError(_TOO_MUCH)
        commands = []
        for command in in_each_round(text, loops):
            self._spend(bool(loops) * (1 + len(command) // _CHARS_PER_COMMAND))
            commands.append(command)
        return commands

    def _substituted(self, text: str) -> str:
        with self._charged_if_too_long(text):
            result = substituted(text, self.variables)
        self._spend(max(len(result) - len(text), 0) // _CHARS_PER_COMMAND)
        return result

    def _set_words(self, name: str, text: str, *, is_loop: bool) -> None:
        with self._charged_if_too_long(text):
            words = words_of(text, self.variables, is_loop=is_loop)
        self._spend(words.chars // _CHARS_PER_COMMAND + len(words.parts) // _WORDS_PER_COMMAND)
        self._set(name, words)

    @contextmanager
    def _charged_if_too_long(self, text: str) -> Iterator[None]:
        """Finding that out is work too, which a file must not repeat without end."""
        if self.commands_left < 0 and "$" in text:
            raise ValueError(_TOO_MUCH)
        try:
            yield
        except ValueError:
            self._spend(2 * MAX_COMMAND_CHARS // _CHARS_PER_COMMAND)
            raise

    def _spend(self, commands: int) -> None:
        self.commands_left = max(self.commands_left - commands, -1)
        if commands and self.commands_left < 0:
            raise ValueError(_TOO_MUCH)

    def _set(self, name: str, value: str | Words) -> None:
        if name in self.variables or len(self.variables) < _MAX_VARIABLES:
            self.variables[name] = value


def _statements(text: str) -> list[str]:
    return [_KEYWORD.sub("", each).rstrip() for each in _STATEMENT.findall(_COMMENT.sub("", text))]


def _is_whole_command(text: str) -> bool:
    return "-bench" in text and all(each.search(text) for each in (_BENCH_CALL, _M_FLAG, _N_FLAG, _K_FLAG))


def _with_program(text: str) -> str:
    if (unset := _UNSET_PROGRAM.search(text)) and _M_FLAG.search(text):
        for program, signs in _SIGNS_OF_PROGRAM.items():
            if signs.search(text[unset.start() :]):
                return program + text[unset.end() :]
        if _K_FLAG.search(text):
            raise ValueError(
                f"{unset[0][:40]} is not set in this file, so the program's defaults are unknown"
            )
    return ""
