"""GEMMs that no Problem describes. They are counted, so that a gain can say how much it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gemmtune.formats.readers.parsed import Sizes, UntunableGemm, View
from gemmtune.model import Problem
from gemmtune.model.coverage import UntunableCalls
from gemmtune.model.workload import weight

# Kinds can quote the input, and a log can have any number of sizes. These limits keep the memory flat.
_MAX_KINDS, _MAX_SIZES = 50, 20_000


class UntunableCounter:
    """Those of one source. `tokens` is the option that takes each GEMM at other token counts."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._token_counts, self._all_tokens = len(tokens), sum(tokens)
        self._kinds: set[str] = set()
        # A log can show one call in several views, which name its kind differently but agree on its sizes.
        self._shown: dict[Sizes | None, defaultdict[View, Counter[str]]] = {}
        # By kind, and by whether the size is known.
        self._calls: Counter[tuple[str, bool]] = Counter()
        self._flops: Counter[str] = Counter()

    def add(self, gemm: UntunableGemm, times: int) -> None:
        if gemm.view == "timings":  # a further kernel for a call that is counted
            return
        if len(self._kinds) < _MAX_KINDS:
            self._kinds.add(gemm.kind)
        kind, calls = gemm.kind if gemm.kind in self._kinds else "other kinds", weight(gemm.calls) * times
        if gemm.flops is None and (gemm.sizes in self._shown or len(self._shown) < _MAX_SIZES):
            self._shown.setdefault(gemm.sizes, defaultdict(Counter))[gemm.view][kind] += calls
        else:
            self._count(UntunableGemm(kind, calls, gemm.view, gemm.sizes, gemm.flops))

    def was_logged(self, problem: Problem) -> bool:
        """Whether a bench or profile line shows an untunable GEMM of these sizes."""
        views = self._shown.get(Sizes(problem.m, problem.n, problem.k, problem.batch), ())
        return "calls" in views or "profile" in views

    def close(self) -> Iterator[UntunableCalls]:
        """As with problems, the view that shows the most calls counts."""
        for sizes, by_view in self._shown.items():
            view = max(by_view, key=lambda each: (by_view[each].total(), each != "trace"))
            for kind, calls in by_view[view].items():
                self._count(UntunableGemm(kind, calls, view, sizes))
        for (kind, has_size), calls in self._calls.items():
            yield UntunableCalls(kind, calls, self._flops[kind] if has_size else None)

    def _count(self, gemm: UntunableGemm) -> None:
        sizes, flops, copies = gemm.sizes, gemm.flops, 1
        if self._token_counts and gemm.view != "layers":
            sizes, flops, copies = sizes and sizes._replace(n=self._all_tokens), None, self._token_counts
        if sizes:
            flops = sizes.flops
        self._calls[gemm.kind, flops is not None] += gemm.calls * copies
        self._flops[gemm.kind] += gemm.calls * (flops or 0)
