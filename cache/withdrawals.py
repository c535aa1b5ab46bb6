"""An admin's decisions about results: quarantine, release and rollback."""

from collections.abc import Iterable

from sqlalchemy import Connection, case, func

from gemmtune.cache.dialects import now_us
from gemmtune.cache.history import eligible, precedence, read_histories
from gemmtune.cache.problems import update_problems
from gemmtune.cache.schema import results
from gemmtune.errors import Refused
from gemmtune.model.history import Standing


def set_standing(connection: Connection, ids: Iterable[str], standing: Standing, reason: str) -> None:
    # An import keeps the later of two decisions, so no two on one result may have the same time.
    previous = func.coalesce(results.c.decided_at_us, 0)
    decided_at_us = case((previous < now_us(), now_us()), else_=previous + 1)
    decision = results.update().values(standing=standing, reason=reason, decided_at_us=decided_at_us)
    connection.execute(decision.where(results.c.id.in_(list(ids))))


def release(connection: Connection, problem_id: int, stored_id: str) -> None:
    set_standing(connection, [stored_id], "active", "")
    # Tuning may have failed only because its winner was in quarantine.
    update_problems(connection, {problem_id: {"failure": None, "retry_at_us": None}})


def roll_back(connection: Connection, problem_id: int, stored_id: str, reason: str) -> None:
    """Set aside every result that would be current rather than this one."""
    restored = results.update().where(results.c.id == stored_id, results.c.standing == "rolled_back")
    if connection.execute(restored.values(standing="active")).rowcount:
        set_standing(connection, [stored_id], "active", "")
    history = read_histories(connection, [problem_id])[problem_id]
    candidates = eligible(history)
    chosen = next((row for row in candidates if row.id == stored_id), None)
    if chosen is None:
        barring = ", ".join(row.id for row in history if row.standing == "quarantined")
        raise Refused(f"result {stored_id} has a quarantined solution; release {barring} first", "id")
    if not chosen.verified and any(row.verified for row in candidates):
        raise Refused(f"result {stored_id} was never checked, so it cannot displace a checked one", "id")
    later = [row.id for row in history if row.standing == "active" and precedence(row) > precedence(chosen)]
    set_standing(connection, later, "rolled_back", reason or f"rolled back to {stored_id}")
