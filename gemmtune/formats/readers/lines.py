"""Counting the lines of a large file without parsing its repeats.

What a line means depends only on its text and on a small context that earlier lines set. So each
distinct line is parsed once in each context, and a repeat costs one dictionary look-up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from gemmtune.formats.readers.counts import EXAMPLES_PER_REASON, QUOTED_CHARS, FileCounter
from gemmtune.formats.readers.line_formats import Context, NormalizedLine, interpret, normalize
from gemmtune.formats.readers.lists import UNKNOWN
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm
from gemmtune.formats.readers.totals import SummaryFilter

_CACHE_LIMIT_BYTES = 32 << 20
# Rough sizes, enough to keep memory flat when no line ever repeats.
_LINE_BYTES = 700
_GEMM_BYTES = 2500
_VARIABLE_BYTES = 100


@dataclass(slots=True)
class _CachedLine:
    """One distinct line in one context. `repeats` is how many times it came and has not been counted yet."""

    number: int
    text: str
    parsed: Sequence[Parsed]
    next_cache: "_Cache"
    repeats: int


@dataclass(slots=True)
class _Cache:
    """The lines seen in one context."""

    context: Context
    lines: dict[NormalizedLine, _CachedLine] = field(default_factory=dict)


class LineReader:
    def __init__(self, counter: FileCounter) -> None:
        self._counter = counter
        self._summaries = SummaryFilter(counter.reading)
        self._caches: dict[Context, _Cache] = {}
        self._cached_bytes = 0
        self._unknown_examples = 0

    def read(self, batches: Iterable[list[str]]) -> None:
        cache = self._cache_for(Context())

        # The extra empty line ends a command whose last line has a backslash.
        for number, line in enumerate(chain(chain.from_iterable(batches), [""]), start=1):
            cached = cache.lines.get(line) or self._find_or_parse(cache, line, number)
            cached.repeats += 1
            cache = cached.next_cache
        self._flush()

    def _find_or_parse(self, cache: _Cache, line: str, number: int) -> _CachedLine:
        key = normalized = normalize(line, cache.context)
        if normalized is UNKNOWN and self._unknown_examples < EXAMPLES_PER_REASON:
            # The report quotes the first few unknown lines, so those are kept apart.
            self._unknown_examples += 1
            key = line
        elif cached := cache.lines.get(normalized):
            return cached
        if self._cached_bytes > _CACHE_LIMIT_BYTES:
            self._flush()
            cache = self._cache_for(cache.context)
        parsed, context = interpret(normalized, cache.context, self._counter.reading)
        parsed = self._summaries.apply(parsed)
        # Count the first occurrence now, so that problems keep the file's order and a limit stops us early.
        # `read` adds one for it too, hence the -1.
        cached = _CachedLine(number, line[: QUOTED_CHARS + 1], parsed, self._cache_for(context), repeats=-1)
        self._counter.add(parsed, number, cached.text)
        # Where repeats are spelled alike, they are then found without being normalized.
        cache.lines[key] = cache.lines[line] = cached
        chars = 2 * len(line) + (len(context.unfinished.text) if context.unfinished else 0)
        gemms = sum(isinstance(item, ParsedGemm) for item in parsed)
        script = context.script if context.script != cache.context.script else None
        variables = len(script.variables) if script else 0
        self._cached_bytes += _LINE_BYTES + chars + gemms * _GEMM_BYTES + variables * _VARIABLE_BYTES
        return cached

    def _cache_for(self, context: Context) -> _Cache:
        return self._caches.get(context) or self._caches.setdefault(context, _Cache(context))

    def _flush(self) -> None:
        """Count the repeats, and empty the caches."""
        for cache in self._caches.values():
            for cached in cache.lines.values():
                if cached.repeats:
                    self._counter.add(cached.parsed, cached.number, cached.text, times=cached.repeats)
                    cached.repeats = 0  # it may be here under two keys
            cache.lines.clear()
        self._caches.clear()
        self._cached_bytes = 0
