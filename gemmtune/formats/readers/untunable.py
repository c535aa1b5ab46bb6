"""GEMMs that no Problem describes. They are counted, so that a gain can say how much it leaves out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gemmtune.formats.readers.parsed import Sizes, UntunableGemm, View
from gemmtune.model import Problem
from gemmtune.model.coverage import UntunableCalls
from gemmtune.model.workload import weight

# Kinds can quote the input, and a log can have any number of sizes. These keep the memory flat.
_MAX_KINDS = 50
_MAX_LOGGED_SIZES = 100_000


@dataclass(slots=True)
class _Sum:
    calls: int = 0
    flops: int = 0


class UntunableCounter:
    """Those of one source. `tokens` is the option that takes each GEMM at other token counts."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._token_counts, self._all_tokens = len(tokens), sum(tokens)
        # By kind, and by whether the size is known.
        self._sums: dict[tuple[str, bool], defaultdict[View, _Sum]] = {}
        self._logged_sizes: set[Sizes] = set()

    def add(self, gemm: UntunableGemm, times: int) -> None:
        calls, flops = self._at_all_token_counts(gemm)
        key = (gemm.kind, flops is not None)
        if key not in self._sums and len(self._sums) >= _MAX_KINDS:
            key = ("other kinds", flops is not None)
        total = self._sums.setdefault(key, defaultdict(_Sum))[gemm.view]
        total.calls += calls * times
        total.flops += (flops or 0) * times
        if gemm.sizes and gemm.view in ("calls", "profile") and len(self._logged_sizes) < _MAX_LOGGED_SIZES:
            self._logged_sizes.add(gemm.sizes)

    def was_logged(self, problem: Problem) -> bool:
        """Whether a bench or profile line shows an untunable GEMM of these sizes."""
        return Sizes(problem.m, problem.n, problem.k, problem.batch) in self._logged_sizes

    def totals(self) -> Iterator[UntunableCalls]:
        """As with problems, the view that shows the most counts."""
        for (kind, has_size), by_view in self._sums.items():
            shown = [total for view, total in by_view.items() if view != "timings"]
            if largest := max(shown, key=lambda total: (total.flops, total.calls), default=None):
                yield UntunableCalls(kind, largest.calls, largest.flops if has_size else None)

    def _at_all_token_counts(self, gemm: UntunableGemm) -> tuple[int, int | None]:
        """The calls, and the FLOPs of them all."""
        calls, sizes, flops = weight(gemm.calls), gemm.sizes, gemm.flops
        if self._token_counts and gemm.view != "layers":
            sizes, flops = sizes and sizes._replace(n=self._all_tokens), None
            copies = self._token_counts
        else:
            copies = 1
        if sizes:
            flops = 2 * math.prod(sizes)
        return calls * copies, None if flops is None else calls * flops
