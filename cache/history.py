"""Storing a problem's results over time, and pointing the problem at the current one.

The functions that write need the target's lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import Connection, Label, Select, case, func, select

from gemmtune.cache import limits
from gemmtune.cache.connection import Row
from gemmtune.cache.dialects import now_us
from gemmtune.cache.problems import ensure_problems, select_state, update_problems
from gemmtune.cache.revisions import advance_revision
from gemmtune.cache.schema import problems, results
from gemmtune.cache.totals import Totals, adjust_totals
from gemmtune.errors import NotUnderstood, Refused
from gemmtune.model import Result, StoredResult
from gemmtune.model.compatibility import parse
from gemmtune.model.history import Precedence, Standing, current_of, is_in_future
from gemmtune.model.stored import result_id
from gemmtune.units import format_bytes, from_us, to_us

_LISTED = ("speedup", "time_us", "is_default", "verified")
_OWN_FIELDS = set(StoredResult.model_fields) - set(Result.model_fields)
_ACTIVE = {"standing": "active", "reason": "", "decided_at_us": None}


def result_body(*, evidence: bool) -> Label[str]:
    body = func.coalesce(results.c.with_evidence, results.c.brief) if evidence else results.c.brief
    return body.label("body")


def select_stored(*, evidence: bool) -> Select[Any]:
    """Rows for `parse_stored`."""
    query: Select[Any] = select(result_body(evidence=evidence))
    return query.add_columns(
        *results.c["seq", "problem_id", "standing", "reason", "decided_at_us", "ranked_at_us"],
        *problems.c["calls", "result_seq"],
    ).join_from(results, problems)


@dataclass(frozen=True, slots=True)
class HistoryRow:
    """A row as `current_of` sees it. Only a history with a quarantine needs its results parsed."""

    row: Row

    @property
    def standing(self) -> Standing:
        return cast(Standing, self.row.standing)

    @property
    def precedence(self) -> Precedence:
        return self.row.verified, self.row.ranked_at_us, self.row.id

    @property
    def result(self) -> Result:
        return parse(Result, self.row.brief)


def parse_stored(row: Row) -> StoredResult:
    stored = parse(StoredResult, row.body)
    place = {
        "current": row.seq == row.result_seq,
        "calls": row.calls,
        "standing": row.standing,
        "reason": row.reason,
        "decided_at": None if row.decided_at_us is None else from_us(row.decided_at_us),
        "ranked_at": None if row.ranked_at_us == to_us(stored.created_at) else from_us(row.ranked_at_us),
    }
    return stored.model_copy(update=place)


def parse_stored_rows(rows: Iterable[Row]) -> Iterator[StoredResult]:
    """Without the rows that only a newer release understands."""
    for row in rows:
        with suppress(NotUnderstood):
            yield parse_stored(row)


def fetch_stored(connection: Connection, stored_id: str) -> StoredResult | None:
    row = connection.execute(select_stored(evidence=True).where(results.c.id == stored_id)).first()
    return None if row is None else parse_stored(row)


def check_storable(result: Result) -> None:
    if result.borrowed_from_n is not None:
        raise Refused(
            "a neighbour's solution was not measured at this size; tune it instead", "borrowed_from_n"
        )
    if result.problem.is_empty:
        raise Refused("an empty problem has nothing to tune, so it has no result", "problem")
    if not result.has_lt_kernel and not result.problem.may_lack_lt_kernel:
        raise Refused("only a grouped or block-scaled problem may be without an Lt kernel", "solution")
    if not result.offered:
        raise Refused("a result without an Lt kernel needs another provider's in `best`", "best")


def result_row(result: Result, problem_id: int) -> dict[str, Any]:
    bulky = result.runners_up or result.screened_us or result.rejections or result.default_solution
    return {
        "id": result_id(result),
        "problem_id": problem_id,
        "ranked_at_us": to_us(result.created_at),
        **_ACTIVE,
        "speedup": result.winner.default_time_us / result.winner.time_us,
        "time_us": result.winner.time_us,
        "is_default": not result.beats_default,
        "verified": result.verified,
        "workspace_bytes": result.solution.workspace_bytes,
        "brief": (result.brief() if bulky else result).model_dump_json(exclude=_OWN_FIELDS),
        "with_evidence": result.model_dump_json(exclude=_OWN_FIELDS) if bulky else None,
    }


def insert_results(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    if max(len(row["brief"]) for row in rows) > limits.MAX_SERVED_BYTES:
        limit = format_bytes(limits.MAX_SERVED_BYTES)
        raise Refused(f"without its evidence a result takes at most {limit}; shorten its notes", "result")
    connection.execute(results.insert(), rows)
    # Counting is slow, and there are never more rows than the last one's number.
    if (connection.scalar(select(func.max(results.c.seq))) or 0) > limits.MAX_RESULTS:
        limits.require_room(limits.count_rows(connection, results), limits.MAX_RESULTS, "results")


def append(connection: Connection, result: Result) -> tuple[int, StoredResult]:
    """Store a result that has just been measured, once. Returns its problem's row id too."""
    check_storable(result)
    key = result.problem.key
    problem_id = ensure_problems(connection, result.target.id, [(key, result.problem)])[key].id
    row = result_row(result, problem_id)
    if not (stored := fetch_stored(connection, row["id"])):
        row["ranked_at_us"] = _next_rank_us(connection, problem_id, to_us(result.created_at))
        _set_aside_disproved(connection, problem_id, result)
        insert_results(connection, [row])
        update_current(connection, result.target.id, [problem_id])
        stored = fetch_stored(connection, row["id"])
    assert stored is not None
    return problem_id, stored


def _set_aside_disproved(connection: Connection, problem_id: int, result: Result) -> None:
    """An earlier result whose kernel has now failed must not come back when this one is withdrawn."""
    if result.rejections:
        with_faults = []
        for earlier in read_histories(connection, [problem_id])[problem_id]:
            with suppress(NotUnderstood):
                if earlier.standing == "active" and any(map(result.saw_fail, earlier.result.offered)):
                    with_faults.append(earlier.row.id)
        set_standing(connection, with_faults, "rolled_back", "its kernel failed in a later search")


def set_standing(connection: Connection, ids: Iterable[str], standing: Standing, reason: str) -> None:
    # An import keeps the later of two decisions, so no two on one result may have the same time.
    previous = func.coalesce(results.c.decided_at_us, 0)
    decided_at_us = case((previous < now_us(), now_us()), else_=previous + 1)
    decision = results.update().values(standing=standing, reason=reason, decided_at_us=decided_at_us)
    connection.execute(decision.where(results.c.id.in_(list(ids))))


def _next_rank_us(connection: Connection, problem_id: int, created_at_us: int) -> int:
    """After all earlier results and before all later ones, whatever the clock of the tuning machine says."""
    query = select(func.max(results.c.ranked_at_us), now_us()).where(results.c.problem_id == problem_id)
    latest_us, present_us = connection.execute(query).one()
    believed_us = present_us if is_in_future(created_at_us, present_us) else created_at_us
    return max(believed_us, (latest_us or 0) + 1)


def update_current(connection: Connection, target_id: str, problem_ids: Sequence[int]) -> None:
    """Point each problem at its current result, and bring the target's totals and revision up to date."""
    histories = read_histories(connection, problem_ids)
    changes, shares = {}, []
    for problem in connection.execute(select_state.where(problems.c.id.in_(problem_ids))).all():
        current = current_of(histories[problem.id])
        winner = current.row if current else None
        if (winner and winner.seq) == problem.result_seq:
            continue
        work = (problem.calls, problem.flops)
        shares.append((Totals.of(problem, *work), Totals.of(winner, *work)))
        changes[problem.id] = {
            **{name: winner and getattr(winner, name) for name in _LISTED},
            "result_seq": winner and winner.seq,
            "misses": 0 if winner and winner.verified else problem.misses,
            "failure": None,
            "retry_at_us": None,
        }
    if changes:
        update_problems(connection, changes)
        adjust_totals(connection, target_id, shares)
    # Clients are told of a withdrawal even if it was not the current result, as it bars borrowing.
    decided = {
        each for each, history in histories.items() if any(entry.row.decided_at_us for entry in history)
    }
    if changed := changes.keys() | decided:
        advance_revision(connection, target_id, changed)


def read_histories(connection: Connection, problem_ids: Sequence[int]) -> dict[int, list[HistoryRow]]:
    query = select(
        *results.c["seq", "id", "problem_id", "ranked_at_us", "standing", "decided_at_us", "brief", *_LISTED]
    )
    histories = defaultdict(list)
    for row in connection.execute(query.where(results.c.problem_id.in_(problem_ids))):
        histories[row.problem_id].append(HistoryRow(row))
    return histories
