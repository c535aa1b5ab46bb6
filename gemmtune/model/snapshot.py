"""All that is served for one target at one moment."""

from collections.abc import Iterable
from dataclasses import dataclass

from gemmtune.model.result import Result
from gemmtune.model.stored import StoredResult


@dataclass(frozen=True, slots=True)
class Snapshot:
    results: tuple[Result, ...] = ()
    etag: str | None = None
    withdrawn: frozenset[str] = frozenset()  # keys of problems with a quarantined or rolled-back result
    skipped: int = 0  # results that only a newer release understands


def withdrawn_keys(stored: Iterable[StoredResult]) -> frozenset[str]:
    return frozenset(each.problem.key for each in stored if each.standing != "active")
