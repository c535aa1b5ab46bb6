"""The choices of the menus that several pages have, as (value, text) pairs."""

from collections.abc import Iterable, Sequence

from gemmtune.cache import Database
from gemmtune.model import Target, TargetSummary

Choices = list[tuple[str, str]]


def target_choices(targets: Iterable[Target]) -> Choices:
    ordered = sorted(targets, key=lambda target: (target.device_name, target.version))
    return [(target.id, _text(target)) for target in ordered]


def tuning_choices(summaries: Sequence[TargetSummary], default_id: str | None) -> Choices:
    """For a job. A target that would start on it comes first, and so is the form's default."""
    ordered = sorted(summaries, key=lambda each: (not each.live_workers, each.target.id != default_id))
    return [
        (each.target.id, _text(each.target) if each.live_workers else f"No worker: {_text(each.target)}")
        for each in ordered
    ]


def label_choices(database: Database) -> Choices:
    return [(name, name) for name in database.browsing.label_names()]


def _text(target: Target) -> str:
    """The id tells apart two builds that report one version."""
    return f"{target.device_name} · {target.version} ({target.id[:9]})"
