"""A problem's results over time, and the rule for which of them is current.

The current result depends on the history alone, not on the order in which it arrived. That is what makes
redelivery and importing a backup safe. The functions that write need the target's lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Label, Select, func, select

from gemmtune.cache.connection import Row
from gemmtune.cache.problems import ensure_problems, select_state, update_problems
from gemmtune.cache.schema import problems, results
from gemmtune.cache.targets import advance_revision
from gemmtune.cache.totals import Totals, adjust_totals
from gemmtune.errors import Refused
from gemmtune.model import Result, Solution, StoredResult
from gemmtune.model.stored import result_id
from gemmtune.units import from_us, to_us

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


def parse_result(body: str) -> Result:
    return Result.model_validate_json(body, extra="ignore")


def parse_stored(row: Row) -> StoredResult:
    stored = StoredResult.model_validate_json(row.body, extra="ignore")
    place = {
        "current": row.seq == row.result_seq,
        "calls": row.calls,
        "standing": row.standing,
        "reason": row.reason,
        "decided_at": None if row.decided_at_us is None else from_us(row.decided_at_us),
        "ranked_at": None if row.ranked_at_us == to_us(stored.created_at) else from_us(row.ranked_at_us),
    }
    return stored.model_copy(update=place)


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


def result_row(result: Result, problem_id: int) -> dict[str, Any]:
    bulky = result.runners_up or result.screened_us or result.rejections or result.default_solution
    return {
        "id": result_id(result),
        "problem_id": problem_id,
        "ranked_at_us": to_us(result.created_at),
        **_ACTIVE,
        "speedup": result.default_time_us / result.time_us,
        "time_us": result.time_us,
        "is_default": result.is_default,
        "verified": result.verified,
        "workspace_bytes": result.solution.workspace_bytes,
        "brief": (result.brief() if bulky else result).model_dump_json(exclude=_OWN_FIELDS),
        "with_evidence": result.model_dump_json(exclude=_OWN_FIELDS) if bulky else None,
    }


def append(connection: Connection, result: Result) -> tuple[int, StoredResult]:
    """Store a result that has just been measured, once. Returns its problem's row id too."""
    check_storable(result)
    key = result.problem.key
    problem_id = ensure_problems(connection, result.target.id, [(key, result.problem)])[key].id
    row = result_row(result, problem_id)
    if not (stored := fetch_stored(connection, row["id"])):
        # It is the latest measurement, even if its maker's clock is behind an earlier maker's.
        latest = select(func.max(results.c.ranked_at_us)).where(results.c.problem_id == problem_id)
        row["ranked_at_us"] = max(row["ranked_at_us"], (connection.scalar(latest) or 0) + 1)
        connection.execute(results.insert(), row)
        elect(connection, result.target.id, [problem_id])
        stored = fetch_stored(connection, row["id"])
    assert stored is not None
    return problem_id, stored


def elect(connection: Connection, target_id: str, problem_ids: Sequence[int]) -> None:
    """Point each problem at its current result: the latest checked one in good standing, else the latest."""
    histories = read_histories(connection, problem_ids)
    changes, shares = {}, []
    for problem in connection.execute(select_state.where(problems.c.id.in_(problem_ids))).all():
        winner = max(eligible(histories[problem.id]), key=precedence, default=None)
        if (winner and winner.seq) == problem.result_seq:
            continue
        shares.append((Totals.of(problem, problem.calls), Totals.of(winner, problem.calls)))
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
        advance_revision(connection, target_id)


def read_histories(connection: Connection, problem_ids: Sequence[int]) -> dict[int, list[Row]]:
    query = select(*results.c["seq", "id", "problem_id", "ranked_at_us", "standing", "brief", *_LISTED])
    histories = defaultdict(list)
    for row in connection.execute(query.where(results.c.problem_id.in_(problem_ids))):
        histories[row.problem_id].append(row)
    return histories


def precedence(row: Row) -> tuple[bool, int, str]:
    return row.verified, row.ranked_at_us, row.id


def quarantined_solutions(history: Iterable[Row]) -> list[Solution]:
    return [parse_result(row.brief).solution for row in history if row.standing == "quarantined"]


def offers_any(result: Result, solutions: Iterable[Solution]) -> bool:
    """Whether some request could be given one of these solutions, as winner or for a smaller workspace."""
    offered = {result.solution.kernel, *(choice.solution.kernel for choice in result.alternatives)}
    return any(solution.kernel in offered for solution in solutions)


def eligible(history: Sequence[Row]) -> list[Row]:
    """A quarantine is of the solution: it also bars the results that found the same one, earlier or later."""
    active = [row for row in history if row.standing == "active"]
    if barred := quarantined_solutions(history):
        return [row for row in active if not offers_any(parse_result(row.brief), barred)]
    return active
