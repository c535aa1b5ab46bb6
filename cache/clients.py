"""The applications that use each target, as they report themselves."""

from collections.abc import Iterable

from more_itertools import map_reduce
from sqlalchemy import Connection, select

from gemmtune.cache import limits
from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import chunks, now_us, upsert
from gemmtune.cache.migrations import is_format_1
from gemmtune.cache.pagination import check_limit
from gemmtune.cache.schema import clients
from gemmtune.cache.targets import Targets, client_is_live, count_lookups, lock_if_known
from gemmtune.model.clients import ClientReport, ClientStatus
from gemmtune.model.compatibility import parse
from gemmtune.units import from_us

KEPT_S = 7 * 86_400
# The most that one report adds to its target's counts: far more than a process makes between two reports.
_MAX_CALLS = 100_000_000


class Clients:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def report(self, report: ClientReport) -> None:
        self.record([report])

    def record(self, reports: Iterable[ClientReport]) -> None:
        """At most one report of each client. Those for an unknown target are dropped."""
        for target_id, on_target in map_reduce(reports, lambda report: report.target).items():
            if Targets(self._sql).revision(target_id) is None:
                continue
            for chunk in chunks(on_target):
                with self._sql.write() as connection:
                    if not lock_if_known(connection, target_id):
                        break
                    hits = sum(min(each.hits, _MAX_CALLS) for each in chunk)
                    misses = sum(
                        max(min(each.misses, _MAX_CALLS) - each.misses_reported, 0) for each in chunk
                    )
                    count_lookups(connection, target_id, hits=hits, misses=misses)
                    if not is_format_1(connection):
                        _store(connection, target_id, chunk)

    def all(self, target_id: str | None = None, *, limit: int = 100) -> list[ClientStatus]:
        check_limit(limit)
        query = select(clients, client_is_live.label("live")).order_by(clients.c.seen_at_us.desc())
        query = query.where(clients.c.target_id == target_id) if target_id else query
        return [
            ClientStatus(
                **dict(parse(ClientReport, row.body)), live=row.live, seen_at=from_us(row.seen_at_us)
            )
            for row in self._sql.read(query.limit(limit))
        ]


def _store(connection: Connection, target_id: str, reports: list[ClientReport]) -> None:
    of_target = clients.c.target_id == target_id
    query = select(clients.c.id, clients.c.body).where(
        of_target, clients.c.id.in_(each.id for each in reports)
    )
    earlier = {row.id: parse(ClientReport, row.body) for row in connection.execute(query)}
    insert = upsert(connection, clients).values(target_id=target_id, seen_at_us=now_us())
    replaced = {name: insert.excluded[name] for name in ("closed", "seen_at_us", "body")}
    connection.execute(
        insert.on_conflict_do_update(index_elements=clients.primary_key, set_=replaced),
        [
            {
                "id": each.id,
                "closed": each.closed,
                "body": each.added_to(earlier.get(each.id)).model_dump_json(),
            }
            for each in reports
        ],
    )
    if len(earlier) < len(reports):
        limits.forget_silent(connection, clients.c.seen_at_us, kept_s=KEPT_S, most=limits.MAX_CLIENTS)
