"""How much a database takes, so that no caller can make it grow without bound."""

from sqlalchemy import Column, ColumnElement, Connection, FromClause, func, select, tuple_

from gemmtune.cache.dialects import now_us
from gemmtune.errors import Refused

MAX_TARGETS = 1000
MAX_RESULTS = 10_000_000
MAX_UNTUNED_PROBLEMS = 1_000_000
MAX_GUESSES = 1_000_000
MAX_LABELS = 1000
MAX_LABELLED = 10_000_000  # pairs of a label and a problem
# Beyond these limits, the workers and clients that were heard from longest ago are forgotten.
MAX_WORKERS = 20_000
MAX_CLIENTS = 50_000
# Of a result without its evidence, which every client of its target is sent. The usual size is 1 to 4 KiB.
MAX_SERVED_BYTES = 256 << 10


def count_rows(connection: Connection, rows: FromClause, *conditions: ColumnElement[bool]) -> int:
    return connection.scalar(select(func.count()).select_from(rows).where(*conditions)) or 0


def require_room(held: int, limit: int, things: str, cure: str = "`gemmtune prune` makes room") -> None:
    """Call it after adding rows, within their transaction, which the refusal then undoes."""
    if held > limit:
        raise Refused(f"the database holds at most {limit:,} {things}; {cure}")


def forget_silent(connection: Connection, seen_at_us: Column[int], *, kept_s: float, most: int) -> None:
    """Delete the rows that were last seen over `kept_s` ago, and all but the `most` latest."""
    table = seen_at_us.table
    key = tuple_(*table.primary_key)
    beyond = select(*table.primary_key).order_by(seen_at_us.desc()).offset(most).correlate(None)
    for condition in (seen_at_us < now_us(-kept_s), key.in_(beyond)):
        # Writers for other targets hold other locks. Waiting for their rows could deadlock.
        unlocked = select(*table.primary_key).where(condition).with_for_update(skip_locked=True)
        connection.execute(table.delete().where(key.in_(unlocked.correlate(None))))
