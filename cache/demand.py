"""How often each problem is called and missed, which decides what is tuned first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
)

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.problems import ensure_problems, has_key, parse_problem, update_problems
from gemmtune.cache.schema import problems, targets, tasks
from gemmtune.cache.targets import lock_target
from gemmtune.cache.totals import Totals, adjust_totals
from gemmtune.model import Demand, Problem
from gemmtune.model.fleet import Wanted
from gemmtune.model.value import INT64_MAX

Outcome = Literal["hit", "miss"] | None

_more = bindparam("more", type_=BigInteger)
_countable = has_key & (unindexed(problems.c.calls) <= bindparam("room"))
_COUNT_HITS = problems.update().where(_countable).values(calls=problems.c.calls + _more)
# A problem without calls already weighs as one (see Totals.of).
_added_us = problems.c.time_us * case((problems.c.calls == 0, _more - 1), else_=_more)
_HIT_TIMES = select(func.sum(_added_us), func.sum(_added_us * problems.c.speedup)).where(_countable)


class DemandLog:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def record(self, target_id: str, demands: Iterable[Demand], outcome: Outcome = None) -> None:
        """Count lookups, or with no outcome a workload's calls.

        Lookups add up. A workload only raises a count to its own, so that tuning it twice changes nothing.
        """
        for chunk in chunks(merge_demands(demands).items()):
            with self._sql.write() as connection:
                lock_target(connection, target_id)
                record_calls(connection, target_id, dict(chunk), outcome)

    def record_misses(self, target_id: str, demands: Iterable[Demand]) -> None:
        """Count lookups that found nothing. The most missed problems are tuned first."""
        self.record(target_id, demands, "miss")

    def record_hits(self, target_id: str, calls_by_key: Mapping[str, int]) -> None:
        """Count lookups that were served. These come in their thousands, so the database does the sums."""
        keys_by_calls = defaultdict(list)
        for key, calls in calls_by_key.items():
            if calls > 0:
                keys_by_calls[min(calls, INT64_MAX)].append(key)
        with self._sql.write() as connection:
            lock_target(connection, target_id)
            shares = []
            for calls, keys in keys_by_calls.items():
                for chunk in chunks(keys):
                    parameters = {
                        "target": target_id,
                        "keys": chunk,
                        "more": calls,
                        "room": INT64_MAX - calls,
                    }
                    gained = connection.execute(_HIT_TIMES, parameters).one()
                    shares.append((Totals(), Totals(0, 0, 0.0, gained[0] or 0.0, gained[1] or 0.0)))
                    connection.execute(_COUNT_HITS, parameters)
            adjust_totals(connection, target_id, shares)
            _count_lookups(connection, target_id, targets.c.hits, sum(calls_by_key.values()))

    def most_wanted(self, limit: int = 20) -> list[Wanted]:
        queued = exists().where(tasks.c.problem_id == problems.c.id).label("queued")
        query = select(*problems.c["target_id", "body", "misses", "failure"], queued)
        query = query.where(problems.c.misses > literal_column("0")).order_by(problems.c.misses.desc())
        return [
            Wanted(
                target=row.target_id,
                problem=parse_problem(row.body),
                misses=row.misses,
                queued=row.queued,
                failure=row.failure,
            )
            for row in self._sql.read(query.limit(limit))
        ]


def merge_demands(demands: Iterable[Demand]) -> dict[str, tuple[Problem, int]]:
    """Each distinct problem with its calls, by key and in the order given. Empty problems are dropped."""
    spellings: dict[str, Problem] = {}
    calls: Counter[str] = Counter()
    for demand in demands:
        if not demand.problem.is_empty:
            key = demand.problem.key
            spellings.setdefault(key, demand.problem)
            calls[key] += demand.calls
    return {key: (problem, calls[key]) for key, problem in spellings.items()}


def record_calls(
    connection: Connection, target_id: str, merged: dict[str, tuple[Problem, int]], outcome: Outcome
) -> list[Row]:
    """Returns the problems' rows, in order. Needs the target's lock."""
    states = ensure_problems(connection, target_id, ((key, problem) for key, (problem, _) in merged.items()))
    add_calls(connection, target_id, [(states[key], calls) for key, (_, calls) in merged.items()], outcome)
    return [states[key] for key in merged]


def add_calls(
    connection: Connection, target_id: str, counts: Sequence[tuple[Row, int]], outcome: Outcome
) -> None:
    changes, shares, wanted = {}, [], []
    for state, count in counts:
        calls = min(state.calls + count if outcome else max(state.calls, count), INT64_MAX)
        misses = state.misses
        if outcome == "miss" and not state.verified:  # a report may arrive after the result
            misses = min(misses + count, INT64_MAX)
            wanted.append({"row_id": state.id, "misses": misses})
        if (calls, misses) != (state.calls, state.misses):
            changes[state.id] = {"calls": calls, "misses": misses}
            shares.append((Totals.of(state, state.calls), Totals.of(state, calls)))
    update_problems(connection, changes)
    adjust_totals(connection, target_id, shares)
    if wanted:
        connection.execute(tasks.update().where(tasks.c.problem_id == bindparam("row_id")), wanted)
    if outcome:
        counter = targets.c.hits if outcome == "hit" else targets.c.misses
        _count_lookups(connection, target_id, counter, sum(count for _, count in counts))


def _count_lookups(connection: Connection, target_id: str, counter: ColumnElement[int], lookups: int) -> None:
    lookups = min(lookups, INT64_MAX)
    saturating = case((counter < INT64_MAX - lookups, counter + lookups), else_=INT64_MAX)
    connection.execute(targets.update().where(targets.c.id == target_id).values({counter: saturating}))
