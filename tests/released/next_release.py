"""A made-up next release: this checkout with what a later one may add, each added the way the docs say."""

import shutil

from gemmtune.cache.migrations import FORMATS
from tests.support.released import CHECKOUT, Release

_MIGRATION = f"""
revision, down_revision = "next", {FORMATS[-1]!r}
def upgrade(): pass
"""
_NEEDING_THE_FORMAT = (
    "Problem.sparsity",
    "Problem.epilogue=silu",
    "Rejection.reason=overheated",
    "Solution.template",
    "Settings.sustained",
)

# In each file, the first text is found and the second is put before it.
_ADDITIONS = [
    # A field of the problem, with its key word.
    ("gemmtune/model/problem.py", "    alpha: float", '    sparsity: Count = optional(0, "")\n'),
    ("gemmtune/model/problem.py", "self.alpha != 1 and", 'self.sparsity and f"sparsity={self.sparsity}", '),
    # Enum values, in the problem and in the evidence.
    ("gemmtune/model/problem.py", '"relu_bias", "gelu"', '"silu", '),
    ("gemmtune/model/result.py", '    "launch_failed",', '    "overheated",\n'),
    # What a new provider needs to describe a solution.
    ("gemmtune/model/solution.py", "    name: Text", '    template: Text = optional("", "")\n'),
    # A setting that a worker must honour.
    ("gemmtune/model/result.py", "    verify: bool", '    sustained: bool = optional(False, "")\n'),
    ("cache/task_planning.py", "verify=any(", "sustained=any(each.sustained for each in wanted), "),
    # The format that keeps older releases out of a database which holds those.
    (
        "cache/migrations/__init__.py",
        "_ADVISORY_LOCK =",
        f'FORMATS += ("next",)\nFIRST_FORMAT_WITH |= dict.fromkeys({_NEEDING_THE_FORMAT}, "next")\n',
    ),
]


def make_next_release(root):
    for package in ("gemmtune", "cache", "service", "tuner"):
        shutil.copytree(CHECKOUT / package, root / package, symlinks=True)
    for name, anchor, addition in _ADDITIONS:
        source = (root / name).read_text()
        assert source.count(anchor) == 1, f"{name} should hold {anchor!r} once"
        (root / name).write_text(source.replace(anchor, addition + anchor))
    (root / "cache/migrations/versions/format_next.py").write_text(_MIGRATION)
    return Release(root)
