"""Other tools' winners. They lie apart from the results, so no lookup can ever serve one."""

import hashlib
from collections.abc import Iterable, Iterator

from sqlalchemy import select, tuple_

from gemmtune.cache import limits
from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import chunks, upsert
from gemmtune.cache.schema import guesses as table
from gemmtune.model import Guess
from gemmtune.model.compatibility import parse_each
from gemmtune.model.listing import MAX_PAGE


class Guesses:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, guesses: Iterable[Guess]) -> int:
        """Store those that are not stored yet, and return how many that was."""
        added = 0
        for chunk in chunks(guesses):
            # In one order for all writers, so that two imports cannot deadlock.
            rows = sorted(map(_row, chunk), key=lambda row: (row["key"], row["digest"]))
            with self._sql.write() as connection:
                insert = upsert(connection, table).on_conflict_do_nothing().returning(table.c.digest)
                added += len(connection.execute(insert, rows).all())
                held = limits.count_rows(connection, table)
                limits.require_room(held, limits.MAX_GUESSES, "guesses", "give the file to `gemmtune tune`")
        return added

    def all(self) -> Iterator[Guess]:
        """In an order that does not depend on when each was added."""
        place = table.c["key", "digest"]
        query = select(table).order_by(*place).limit(MAX_PAGE)
        last = ("", "")
        while rows := self._sql.read(query.where(tuple_(*place) > last)):
            yield from parse_each(Guess, (row.body for row in rows))[0]
            last = (rows[-1].key, rows[-1].digest)


def _row(guess: Guess) -> dict[str, str]:
    identity = guess.backend + guess.solution.model_dump_json(exclude_defaults=True)
    return {
        "key": guess.problem.key,
        "digest": hashlib.sha256(identity.encode()).hexdigest()[:20],
        "backend": guess.backend,
        "body": guess.model_dump_json(),
    }
