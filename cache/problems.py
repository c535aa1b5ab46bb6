"""Finding and creating the row that a problem has on a target."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
    true,
    union_all,
)

from gemmtune.cache import limits
from gemmtune.cache.connection import Row
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.schema import job_items, labels, problems, results, tasks
from gemmtune.model import Problem
from gemmtune.model.workload import tuned_n

# Takes the parameters `target` and `keys`.
has_key: ColumnElement[bool] = problems.c.key.in_(bindparam("keys", expanding=True)) & (
    unindexed(problems.c.target_id) == bindparam("target")
)
is_tuned = problems.c.result_seq.is_not(None)
is_checked = unindexed(problems.c.verified) == true()
# Written as in the index `results_withdrawn`: a query with a parameter here could not use it.
is_withdrawn = results.c.standing != literal_column("'active'")
is_current = results.c.seq == problems.c.result_seq
# `Problem.groups` and `Problem.may_lack_lt_kernel` have no column, so they are read from `Problem.family`.
is_grouped = problems.c.family.contains(" groups=")
may_lack_lt_kernel = is_grouped | problems.c.family.contains(" scales=block")
is_queued = exists().where(tasks.c.problem_id == problems.c.id)
has_history = exists().where(results.c.problem_id == problems.c.id)
# Such a row holds only counts and a remembered failure, so it can be deleted.
is_unused = ~(
    is_tuned
    | has_history
    | exists().where(job_items.c.problem_id == problems.c.id)
    | exists().where(labels.c.problem_id == problems.c.id)
)

_STATE = "id key flops calls misses result_seq speedup time_us is_default verified"
select_state = select(*(problems.c[name] for name in _STATE.split()))


def called_flops(*conditions: ColumnElement[bool]) -> ColumnElement[float]:
    """A sum over the selected problems that meet these conditions. Calls count as in `weight`."""
    total = func.sum(problems.c.flops * case((problems.c.calls > 0, problems.c.calls), else_=1))
    return func.coalesce(total.filter(*conditions) if conditions else total, 0.0)


def is_on(target_id: str) -> ColumnElement[bool]:
    """Tuned or not. The two kinds have an index each, which a plain comparison could not use."""
    of_target = select(problems.c.id).where(problems.c.target_id == target_id).correlate(None)
    return problems.c.id.in_(union_all(of_target.where(is_tuned), of_target.where(~is_tuned)))


def ensure_problems(
    connection: Connection, target_id: str, wanted: Iterable[tuple[str, Problem]]
) -> dict[str, Row]:
    """The rows for (key, problem) pairs, by key, created where they are missing. Needs the target's lock."""
    rows: dict[str, Row] = {}
    for chunk in map(dict, chunks(wanted)):
        rows |= find_problems(connection, target_id, list(chunk))
        if missing := [key for key in chunk if key not in rows]:
            connection.execute(problems.insert(), [_new_row(target_id, key, chunk[key]) for key in missing])
            rows |= find_problems(connection, target_id, missing)
    return rows


def find_problems(connection: Connection, target_id: str, keys: list[str]) -> dict[str, Row]:
    found = connection.execute(select_state.where(has_key), {"target": target_id, "keys": keys})
    return {row.key: row for row in found}


def check_untuned_room(connection: Connection) -> None:
    held = limits.count_rows(connection, problems, ~is_tuned)
    limits.require_room(held, limits.MAX_UNTUNED_PROBLEMS, "problems that have no result")


def update_problems(connection: Connection, changes: dict[int, dict[str, Any]]) -> None:
    """Set the same columns of many problems, given by row id."""
    if changes:
        statement = problems.update().where(problems.c.id == bindparam("row_id"))
        connection.execute(statement, [{"row_id": row_id, **values} for row_id, values in changes.items()])


def _new_row(target_id: str, key: str, problem: Problem) -> dict[str, Any]:
    n = tuned_n(problem)  # so that the row does not depend on which n of a grouped key came first
    return {
        "target_id": target_id,
        "key": key,
        "family": problem.family,
        "m": problem.m,
        "n": n,
        "k": problem.k,
        "batch": problem.batch,
        "dtype": problem.a_type,
        "trans": problem.trans_a + problem.trans_b,
        "flops": float(problem.flops // max(problem.n, 1) * n),
        "body": problem.model_dump_json(),
    }
