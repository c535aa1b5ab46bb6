"""Turns the files that users already have into a workload. Formats are recognised by content."""

from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.options import GRAPH_TOKENS, ReadOptions, parse_tokens
from gemmtune.formats.readers.workload import Origin, Skipped, Spelling, Winner, Workload

__all__ = [
    "GRAPH_TOKENS",
    "Origin",
    "ReadOptions",
    "Skipped",
    "Spelling",
    "TooLarge",
    "Unreadable",
    "Winner",
    "Workload",
    "parse_tokens",
]
