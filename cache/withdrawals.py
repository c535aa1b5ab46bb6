"""An admin's decisions about results: quarantine, release and rollback."""

from sqlalchemy import Connection

from gemmtune.cache.history import read_histories, set_standing
from gemmtune.cache.problems import update_problems
from gemmtune.cache.schema import results
from gemmtune.cache.task_planning import note_quarantine
from gemmtune.errors import Refused
from gemmtune.model.history import eligible


def quarantine(connection: Connection, problem_id: int, stored_id: str, reason: str) -> None:
    set_standing(connection, [stored_id], "quarantined", reason)
    note_quarantine(connection, [problem_id])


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
    chosen = next((each for each in candidates if each.row.id == stored_id), None)
    if chosen is None:
        barring = ", ".join(each.row.id for each in history if each.standing == "quarantined")
        raise Refused(f"result {stored_id} has a quarantined solution; release {barring} first", "id")
    if not chosen.row.verified and any(each.row.verified for each in candidates):
        raise Refused(f"result {stored_id} was never checked, so it cannot displace a checked one", "id")
    later = [
        each.row.id for each in history if each.standing == "active" and each.precedence > chosen.precedence
    ]
    set_standing(connection, later, "rolled_back", reason or f"rolled back to {stored_id}")
