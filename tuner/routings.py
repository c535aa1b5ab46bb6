"""Ways to divide a grouped problem's columns among its groups, each as the offsets that a launch reads."""

import numpy as np
from numpy.typing import NDArray

from gemmtune.model import Problem
from gemmtune.model.value import INT32_MAX

Offsets = NDArray[np.int32]

# How unequal the groups' popularity is: the deviation of its logarithm. At 1, a tenth of the groups get about
# 40% of the rows. A long kernel is timed on the first few only, so those are already a mixture.
_SKEWS = (0.6, 0.2, 1.0, 0.4, 0.6, 0.8, 0.3, 1.0)


def realistic(problem: Problem) -> list[Offsets]:
    """For timing. They are the same in every search, so that times can be compared."""
    rng = np.random.default_rng(0)
    popularities = (rng.lognormal(0, skew, problem.groups) for skew in _SKEWS)
    return [_ends(rng.multinomial(problem.n, each / each.sum())) for each in popularities]


def hard(problem: Problem) -> list[Offsets]:
    """Valid ones that a kernel is likely to get wrong."""
    groups, n = np.arange(problem.groups), problem.n
    one_has_all = n * (groups == groups[-1])
    # No routing needs more tiles than this one, in which all groups but the middle one have a single row.
    single_rows = (groups < n).astype(int)
    single_rows[len(groups) // 2] += n - single_rows.sum()
    # Every other group is empty, the rest end within a tile, and the last rows belong to none.
    used = n - (n + 3) // 4
    odd_sizes = (2 * used // len(groups) | 1) * (groups % 2 == groups[-1] % 2)
    return [_ends(one_has_all), _ends(single_rows), _ends(odd_sizes).clip(max=used)]


def invalid(problem: Problem) -> list[Offsets]:
    """The output is then undefined, but nothing outside it may be written."""
    groups, n = np.arange(problem.groups), problem.n
    too_large = (groups + 1) * (2 * n // len(groups) + 300)
    out_of_order = np.resize([-n, INT32_MAX, 0, n + 1, -INT32_MAX, n, n // 2], len(groups))
    return [each.clip(max=INT32_MAX).astype(np.int32) for each in (too_large, out_of_order)]


def _ends(counts: NDArray[np.integer]) -> Offsets:
    return np.cumsum(counts).clip(max=INT32_MAX).astype(np.int32)
