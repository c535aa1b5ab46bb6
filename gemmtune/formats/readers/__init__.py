"""Turns the files that users already have into a workload. Formats are recognised by content.

`sources` opens an input and hands it to a document's reader or to `lines`, which asks `grammar` what each
distinct line is. A format's module gives findings, mostly through `fields`, and `tally` adds them up.
"""

from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.lists import parse_shape
from gemmtune.formats.readers.options import GRAPH_TOKENS, ReadOptions, parse_tokens
from gemmtune.formats.readers.sources import read_workload
from gemmtune.formats.readers.workload import Origin, Skipped, Winner, Workload

__all__ = [
    "GRAPH_TOKENS",
    "Origin",
    "ReadOptions",
    "Skipped",
    "TooLarge",
    "Unreadable",
    "Winner",
    "Workload",
    "parse_shape",
    "parse_tokens",
    "read_workload",
]
