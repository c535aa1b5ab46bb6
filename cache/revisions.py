"""A target's revision, which grows whenever what is served for it changes, and the log of those changes.

Each entry of the log names the revision before it. Whatever changes a target without an entry therefore
breaks the chain, be it an older release or a restored database, and readers then read everything again.
"""

import json
from collections.abc import Collection

from sqlalchemy import Connection, select

from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import now_us
from gemmtune.cache.migrations import is_format_1
from gemmtune.cache.schema import changes, targets

_KEPT_US = 86_400_000_000


def advance_revision(connection: Connection, target_id: str, problem_ids: Collection[int]) -> None:
    """Needs the target's lock."""
    of_target = targets.c.id == target_id
    previous, present_us = connection.execute(select(targets.c.revision, now_us()).where(of_target)).one()
    # A revision is at least the time now. A restored database then never repeats one that a reader has seen.
    revision = max(previous + 1, present_us)
    connection.execute(targets.update().where(of_target).values(revision=revision))
    if not is_format_1(connection):
        entry = {"revision": revision, "previous": previous, "problem_ids": json.dumps(list(problem_ids))}
        connection.execute(changes.insert().values(target_id=target_id, **entry))
        old = (changes.c.target_id == target_id) & (changes.c.revision < revision - _KEPT_US)
        connection.execute(changes.delete().where(old))


def changed_between(sql: Sql, target_id: str, earlier: int, later: int) -> set[int] | None:
    """The ids of the problems that changed between two revisions; None if the log cannot tell."""
    if sql.format == "1":
        return None
    query = select(changes).where(
        changes.c.target_id == target_id, changes.c.revision.between(earlier + 1, later)
    )
    reached, problem_ids = earlier, set()
    for entry in sql.read(query.order_by(changes.c.revision)):
        if entry.previous != reached:
            return None
        reached = entry.revision
        problem_ids.update(json.loads(entry.problem_ids))
    return problem_ids if reached == later else None
