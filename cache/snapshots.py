"""Packing a target's current results, and afterwards packing again only the parts that have changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from more_itertools import constrained_batches, map_reduce
from sqlalchemy import select

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.history import result_body
from gemmtune.cache.problems import is_current, is_tuned, is_withdrawn
from gemmtune.cache.restriction import restricted_json, stored_format
from gemmtune.cache.revisions import changed_between
from gemmtune.cache.schema import problems, results
from gemmtune.cache.targets import Targets
from gemmtune.model.features import FEATURES, Features
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.snapshot_part import Entry, Part, part_number, short_hash

_ROWS_AT_ONCE = 1000
_KEYS = select(problems.c.id, problems.c.key)
_WITHDRAWN = _KEYS.join_from(results, problems).where(is_withdrawn)


@dataclass(frozen=True, slots=True)
class View:
    """What one kind of reader is served of a target."""

    target_id: str
    evidence: bool = False
    allow_unverified: bool = False
    known: Features = FEATURES


@dataclass(frozen=True)
class ReadSnapshot(Snapshot):
    """It has every change up to `revision`, and may have later ones. `problem_ids` is by part."""

    revision: int = 0
    problem_ids: Mapping[int, tuple[int, ...]] = field(default_factory=dict)


def read_snapshot(sql: Sql, view: View, held: Snapshot | None = None) -> ReadSnapshot:
    """`held` is the last answer for the same view. It comes back if nothing has changed."""
    # Read before the rows. A change that comes in between is then read again next time.
    revision = Targets(sql).revision(view.target_id) or 0
    if isinstance(held, ReadSnapshot):
        if held.revision == revision:
            return held
        if (changed := changed_between(sql, view.target_id, held.revision, revision)) is not None:
            return _repacked(sql, view, held, revision, _parts_with(sql, held, changed))
    tuned = sql.read(_KEYS.where(problems.c.target_id == view.target_id, is_tuned))
    withdrawn = sql.read(_WITHDRAWN.where(unindexed(problems.c.target_id) == view.target_id))
    return _repacked(sql, view, ReadSnapshot(), revision, _by_part([*tuned, *withdrawn]))


def _by_part(rows: Iterable[Row]) -> defaultdict[int, set[int]]:
    problem_ids = defaultdict(set)
    for problem_id, key in rows:
        problem_ids[part_number(key)].add(problem_id)
    return problem_ids


def _parts_with(sql: Sql, held: ReadSnapshot, changed: set[int]) -> dict[int, set[int]]:
    """By number, all the problems of each part that holds a changed one, or that should."""
    parts = _by_part(
        row for chunk in chunks(changed) for row in sql.read(_KEYS.where(problems.c.id.in_(chunk)))
    )
    for number, problem_ids in held.problem_ids.items():
        # A pruned problem has no row any more, so only the part that holds it knows it.
        if number in parts or not changed.isdisjoint(problem_ids):
            parts[number].update(problem_ids)
    return parts


def _repacked(
    sql: Sql, view: View, held: ReadSnapshot, revision: int, wanted: Mapping[int, Collection[int]]
) -> ReadSnapshot:
    parts, problem_ids = dict(held.parts), dict(held.problem_ids)
    for numbers in constrained_batches(
        wanted, _ROWS_AT_ONCE, get_len=lambda each: len(wanted[each]), strict=False
    ):
        rows, withdrawn = _read_rows(sql, view, {each for number in numbers for each in wanted[number]})
        for number in numbers:
            parts[number] = _pack(view, number, rows.get(number, []), withdrawn.get(number, []))
            problem_ids[number] = tuple(row[0] for row in rows.get(number, []))
    packed = Snapshot.of_parts(parts.values())
    return ReadSnapshot(packed.parts, packed.etag, revision, problem_ids)


def _read_rows(
    sql: Sql, view: View, problem_ids: Iterable[int]
) -> tuple[dict[int, list[Row]], dict[int, list[str]]]:
    """By part: the problems with their current results, and the keys of their withdrawn ones."""
    query = select(*problems.c["id", "key", "family", "n", "verified"], result_body(evidence=view.evidence))
    query = query.add_columns(stored_format).outerjoin_from(problems, results, is_current)
    rows: list[Row] = []
    withdrawn: list[str] = []
    for chunk in chunks(problem_ids):
        # SQLite may have given a pruned problem's id to one of another target or part.
        on_target = problems.c.id.in_(chunk) & (unindexed(problems.c.target_id) == view.target_id)
        rows += sql.read(query.where(on_target))
        withdrawn += [row.key for row in sql.read(_WITHDRAWN.where(on_target))]
    return map_reduce(rows, lambda row: part_number(row[1])), map_reduce(withdrawn, part_number)


def _pack(view: View, number: int, rows: Iterable[Row], withdrawn: Iterable[str]) -> Part:
    entries, skipped = [], 0
    for _, key, family, n, verified, body, database_format in rows:  # faster than by name
        if body is None or not (verified or view.allow_unverified):
            continue
        if line := restricted_json(body, database_format, view.known):
            entries.append(Entry(short_hash(key), short_hash(family), n, line.encode()))
        else:
            skipped += 1
    return Part.pack(number, entries, withdrawn, skipped)
