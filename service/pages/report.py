"""The results and plots of the pages as one HTML file that loads nothing else."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gemmtune.model import StoredResult, TargetSummary
from gemmtune.service.pages import plots
from gemmtune.service.pages.rendering import asset, render

_MOST_LAYER_PLOTS = 11


@dataclass(frozen=True, slots=True)
class Chapter:
    """One target. `histories` holds, by id, the whole history of each result whose evidence is shown."""

    summary: TargetSummary
    results: Sequence[StoredResult]
    histories: Mapping[str, Sequence[StoredResult]]

    @property
    def plots(self) -> list[plots.Plot | None]:
        layers = plots.layers(self.results)[:_MOST_LAYER_PLOTS]
        return [plots.roofline(self.results), *map(plots.token_plot, layers)]

    def link(self, result_id: str) -> str | None:
        return f"#result-{result_id}" if result_id in self.histories else None


def render_report(chapters: Sequence[Chapter]) -> str:
    style_hash = base64.b64encode(hashlib.sha256(asset("style.css").encode()).digest()).decode()
    return render("report.html", chapters=chapters, style_hash=style_hash, written_at=datetime.now(UTC))
