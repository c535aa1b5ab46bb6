"""The results and plots of the pages as one HTML file that loads nothing else."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice

from gemmtune.model import ResultFilter, StoredResult, Target, TargetSummary
from gemmtune.model.mean_speedup import mean_speedup
from gemmtune.model.queries import coverage_of, find_results
from gemmtune.model.store import Store
from gemmtune.model.workload import weighted_speedup
from gemmtune.service.pages import plots
from gemmtune.service.pages.rendering import render, style_hash

_MOST_LAYER_PLOTS = 11


@dataclass(frozen=True, slots=True)
class Chapter:
    """One target. `histories` holds, by id, the whole history of each result whose evidence is shown.

    With a `label`, the summary's results, gains and coverage are those of the label.
    """

    summary: TargetSummary
    results: Sequence[StoredResult]
    histories: Mapping[str, Sequence[StoredResult]]
    label: str | None = None

    @property
    def plots(self) -> list[plots.Plot | None]:
        layers = plots.layers(self.results)[:_MOST_LAYER_PLOTS]
        return [plots.roofline(self.results), *map(plots.token_plot, layers)]

    def link(self, result_id: str) -> str | None:
        return f"#result-{result_id}" if result_id in self.histories else None


def collect_chapters(
    store: Store, only: Target | None, *, limit: int, with_evidence: int, label: str | None = None
) -> list[Chapter]:
    """A chapter holds a target's `limit` most called results, and the evidence of the first few."""
    chapters = []
    for summary in store.targets.summaries():
        if only and summary.target != only:
            continue
        where = ResultFilter(target=summary.target.id, label=label, sort="-calls")
        found = find_results(store.results, where)
        if results := list(islice(found, limit)):
            histories = {
                result.id: store.results.history(result.target.id, result.problem)
                for result in results[:with_evidence]
            }
            totalled = summary
            if label:
                totals = _totals_of(chain(results, found))
                coverage = coverage_of(store, summary.target, label)
                totalled = summary.model_copy(update={**totals, "coverage": coverage})
            chapters.append(Chapter(totalled, results, histories, where.label))
    return chapters


def _totals_of(results: Iterable[StoredResult]) -> dict[str, object]:
    """A store keeps totals only for whole targets."""
    timings, faster = [], 0
    for result in results:
        timings.append((result.calls, result.winner.default_time_us, result.winner.time_us))
        faster += result.beats_default
    mean = mean_speedup(before_us / after_us for _, before_us, after_us in timings)
    gains = {"mean_speedup": mean, "weighted_speedup": weighted_speedup(timings)}
    return {"results": len(timings), "faster": faster, **gains}


def render_report(chapters: Sequence[Chapter]) -> str:
    label = chapters[0].label if chapters else None
    return render(
        "report.html", chapters=chapters, label=label, style_hash=style_hash(), written_at=datetime.now(UTC)
    )
