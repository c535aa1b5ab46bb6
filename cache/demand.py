"""How often each problem is called and missed, which decides what is tuned first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from more_itertools import map_reduce
from sqlalchemy import (
    BigInteger,
    Connection,
    bindparam,
    case,
    func,
    literal_column,
    select,
)

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.limits import count_rows
from gemmtune.cache.misses import explain_misses
from gemmtune.cache.problems import (
    check_untuned_room,
    ensure_problems,
    find_problems,
    has_key,
    is_queued,
    is_tuned,
    is_unused,
    update_problems,
)
from gemmtune.cache.schema import problems, tasks
from gemmtune.cache.targets import Targets, count_lookups, lock_if_known, lock_target
from gemmtune.cache.totals import Totals, adjust_totals
from gemmtune.model import Demand, Miss, Problem, Target, Wanted
from gemmtune.model.compatibility import is_understood, parse_if_understood
from gemmtune.model.value import INT64_MAX
from gemmtune.model.workload import merge_demands

_IS_ONLY_WANTED = ~is_tuned & is_unused
_more = bindparam("more", type_=BigInteger)
_countable = has_key & (unindexed(problems.c.calls) <= bindparam("room"))
_COUNT_HITS = problems.update().where(_countable).values(calls=problems.c.calls + _more)
# The totals weigh a problem with no calls as one call, so its first real call adds no time.
_added_calls = case((problems.c.calls == 0, _more - 1), else_=_more)
_added_us = problems.c.time_us * _added_calls
_HIT_SUMS = select(
    func.sum(_added_us),
    func.sum(_added_us * problems.c.speedup),
    func.sum(problems.c.flops * _added_calls).filter(is_tuned),
).where(_countable)


class DemandLog:
    def __init__(self, sql: Sql, max_wanted: int) -> None:
        """Misses add rows only while fewer than `max_wanted` problems have nothing but their counts."""
        self._sql = sql
        self._max_wanted = max_wanted

    def record(self, target: Target | str, demands: Iterable[Demand]) -> None:
        for chunk in chunks(tunable_demands(demands).items()):
            with self._sql.write() as connection:
                target_id = lock_target(connection, target).id
                raise_calls(connection, target_id, counted_rows(connection, target_id, dict(chunk)))
                check_untuned_room(connection)

    def record_misses(self, target: Target | str, demands: Iterable[Demand], *, reorder: bool = True) -> None:
        """Count lookups that found nothing. With `reorder`, the most missed go to the front of the queue."""
        for chunk in chunks(tunable_demands(demands).items()):
            with self._sql.write() as connection:
                target_id = lock_target(connection, target).id
                counts = counted_rows(
                    connection, target_id, self._with_room(connection, target_id, dict(chunk))
                )
                raise_calls(connection, target_id, [(state, state.calls + more) for state, more in counts])
                _add_misses(connection, counts, reorder=reorder)
                count_lookups(connection, target_id, misses=sum(demand.calls for _, demand in chunk))

    def report_misses(self, target: Target, problems: Sequence[Problem]) -> list[Miss]:
        Targets(self._sql).add(target)
        storable = [problem for problem in problems if is_understood(problem, self._sql.features)]
        self.record_misses(target, [Demand(problem=problem) for problem in storable])
        return explain_misses(self._sql, target.id, storable, None)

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
                    gained = connection.execute(_HIT_SUMS, parameters).one()
                    shares.append((Totals(), Totals(0, 0, 0.0, *(each or 0.0 for each in gained))))
                    connection.execute(_COUNT_HITS, parameters)
            adjust_totals(connection, target_id, shares)
            count_lookups(connection, target_id, hits=sum(calls_by_key.values()))

    def most_wanted(self, limit: int = 20) -> list[Wanted]:
        queued = is_queued.label("queued")
        query = select(*problems.c["target_id", "body", "misses", "failure"], queued)
        query = query.where(problems.c.misses > literal_column("0")).order_by(problems.c.misses.desc())
        return [
            Wanted(
                target=row.target_id,
                problem=problem,
                misses=row.misses,
                queued=row.queued,
                failure=row.failure,
            )
            for row in self._sql.read(query.limit(limit))
            if (problem := parse_if_understood(Problem, row.body))
        ]

    def forget_least_wanted(self) -> None:
        """Once the rows for misses have run out, free half of them for the problems that are missed now."""
        wanted = self._sql.read(select(func.count()).select_from(problems).where(_IS_ONLY_WANTED))[0][0]
        if wanted < self._max_wanted:
            return
        query = select(problems.c.id, problems.c.target_id).where(_IS_ONLY_WANTED)
        least = self._sql.read(
            query.order_by(*problems.c["misses", "calls", "id"]).limit(wanted - self._max_wanted // 2)
        )
        for target_id, rows in map_reduce(least, lambda row: row.target_id).items():
            for chunk in chunks(row.id for row in rows):
                with self._sql.write() as connection:
                    if lock_if_known(connection, target_id):
                        connection.execute(problems.delete().where(problems.c.id.in_(chunk), is_unused))

    def _with_room(
        self, connection: Connection, target_id: str, missed: dict[str, Demand]
    ) -> dict[str, Demand]:
        """Without the new problems that would take the table past its limit."""
        known = find_problems(connection, target_id, list(missed))
        new = [key for key in missed if key not in known]
        # Counting all untuned problems is far quicker, and usually shows that there is room.
        if new and count_rows(connection, problems, ~is_tuned) + len(new) > self._max_wanted:
            room = max(self._max_wanted - count_rows(connection, problems, _IS_ONLY_WANTED), 0)
            left_out = set(new[room:])
            return {key: demand for key, demand in missed.items() if key not in left_out}
        return missed


def tunable_demands(demands: Iterable[Demand]) -> dict[str, Demand]:
    """Merged by key, without the empty problems."""
    return merge_demands(demand for demand in demands if not demand.problem.is_empty)


def counted_rows(
    connection: Connection, target_id: str, demands: Mapping[str, Demand]
) -> list[tuple[Row, int]]:
    """Each problem's row with its count, in order. Needs the target's lock, as do the functions below."""
    rows = ensure_problems(connection, target_id, ((key, demand.problem) for key, demand in demands.items()))
    return [(rows[key], demand.calls) for key, demand in demands.items()]


def raise_calls(connection: Connection, target_id: str, counts: Sequence[tuple[Row, int]]) -> None:
    raised = [(state, min(calls, INT64_MAX)) for state, calls in counts if calls > state.calls]
    update_problems(connection, {state.id: {"calls": calls} for state, calls in raised})
    shares = (
        (Totals.of(state, state.calls, state.flops), Totals.of(state, calls, state.flops))
        for state, calls in raised
    )
    adjust_totals(connection, target_id, shares)


def _add_misses(connection: Connection, counts: Sequence[tuple[Row, int]], *, reorder: bool) -> None:
    changes = {
        state.id: {"misses": min(state.misses + more, INT64_MAX)}
        for state, more in counts
        if not state.verified  # a report may arrive after the result
    }
    update_problems(connection, changes)
    if changes and reorder:
        rows = [{"row_id": row_id, **values} for row_id, values in changes.items()]
        connection.execute(tasks.update().where(tasks.c.problem_id == bindparam("row_id")), rows)
