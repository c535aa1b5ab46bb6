"""Turns the files that users already have into a workload. Formats are recognised by content.

`sources` opens each input, and `content` chooses its reader. A JSON or YAML document is parsed whole; any
other file goes to `lines`, which asks `line_formats` what each distinct line is. Each format's module returns
the values in `parsed`, and `counts` adds those up.
"""

from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.limits import OWN_FILES, Limits
from gemmtune.formats.readers.lists import parse_shape, parse_sizes
from gemmtune.formats.readers.options import GRAPH_TOKENS, ReadOptions, parse_tokens
from gemmtune.formats.readers.sources import read_within, read_workload
from gemmtune.formats.readers.workload import Origin, Skipped, Winner, Workload

__all__ = [
    "GRAPH_TOKENS",
    "OWN_FILES",
    "Limits",
    "Origin",
    "ReadOptions",
    "Skipped",
    "TooLarge",
    "Unreadable",
    "Winner",
    "Workload",
    "parse_shape",
    "parse_sizes",
    "parse_tokens",
    "read_within",
    "read_workload",
]
