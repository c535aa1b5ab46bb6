"""Counting the lines of a large file without parsing its repeats.

What a line means depends only on its text and on a small context that earlier lines set. So each
distinct line is parsed once in each context, and a repeat costs one dictionary look-up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from gemmtune.formats.readers.counts import EXAMPLES_PER_REASON, QUOTED_CHARS, FileTally
from gemmtune.formats.readers.line_formats import FOREIGN, Context, essence, interpret
from gemmtune.formats.readers.parsed import Entry, Finding

_MEMO_LIMIT_BYTES = 32 << 20
# Rough sizes, enough to keep memory flat when no line ever repeats.
_STEP_BYTES = 700
_ENTRY_BYTES = 2500


@dataclass(slots=True)
class _Step:
    """One distinct line in one context, and how often it has come since it was last tallied."""

    number: int
    text: str
    findings: Sequence[Finding]
    following: "_Memo"
    repeats: int


@dataclass(slots=True)
class _Memo:
    context: Context
    steps: dict[str, _Step] = field(default_factory=dict)


class LineReader:
    def __init__(self, tally: FileTally) -> None:
        self._tally = tally
        self._memos: dict[Context, _Memo] = {}
        self._memo_bytes = 0
        self._foreign_examples = 0

    def read(self, batches: Iterable[list[str]]) -> None:
        memo = self._memo_for(Context())

        # The empty line ends a command that the last line leaves open.
        for number, line in enumerate(chain(chain.from_iterable(batches), [""]), start=1):
            step = memo.steps.get(line) or self._find(memo, line, number)
            step.repeats += 1
            memo = step.following
        self._forget()

    def _find(self, memo: _Memo, line: str, number: int) -> _Step:
        key = core = essence(line, memo.context)
        if core is FOREIGN and self._foreign_examples < EXAMPLES_PER_REASON:
            self._foreign_examples += 1
            key = line
        elif step := memo.steps.get(core):
            return step
        if self._memo_bytes > _MEMO_LIMIT_BYTES:
            self._forget()
            memo = self._memo_for(memo.context)
        findings, context = interpret(core, memo.context, self._tally.reading)
        # This first one is tallied at once, so that a limit is met early and the order is the file's.
        step = _Step(number, line[: QUOTED_CHARS + 1], findings, self._memo_for(context), repeats=-1)
        self._tally.add(findings, number, step.text)
        memo.steps[key] = step
        entries = sum(isinstance(finding, Entry) for finding in findings)
        self._memo_bytes += _STEP_BYTES + len(key) + len(context.command) + entries * _ENTRY_BYTES
        return step

    def _memo_for(self, context: Context) -> _Memo:
        return self._memos.get(context) or self._memos.setdefault(context, _Memo(context))

    def _forget(self) -> None:
        for memo in self._memos.values():
            for step in memo.steps.values():
                if step.repeats:
                    self._tally.add(step.findings, step.number, step.text, times=step.repeats)
            memo.steps.clear()
        self._memos.clear()
        self._memo_bytes = 0
