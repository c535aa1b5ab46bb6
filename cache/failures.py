"""Remembering that tuning failed, so that lookups do not queue the same work over and over.

A failure may be due to its settings, such as a workspace larger than the device, so it holds only for lookups
with the same ones. Format 1 has no column for them: they are named at the end of the stored reason. Release
0.1 named none, so lookups try each of its failures once more.
"""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, select

from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import MAX_TEXT_CHARS, chunks
from gemmtune.cache.misses import is_untunable
from gemmtune.cache.problems import has_key
from gemmtune.cache.schema import problems, targets
from gemmtune.cache.targets import parse_target
from gemmtune.model import Settings, Target
from gemmtune.model.solution import LT
from gemmtune.units import format_bytes


def remember(
    connection: Connection,
    target: Target,
    problem_id: int,
    settings: Settings,
    reason: str,
    retry_at_us: ColumnElement[int] | int,
) -> None:
    ending = _naming(settings, target)
    memory = {"failure": reason[: MAX_TEXT_CHARS - len(ending)] + ending, "retry_at_us": retry_at_us}
    connection.execute(problems.update().where(problems.c.id == problem_id).values(memory))


def recall(sql: Sql, target_id: str, keys: Iterable[str], settings: Settings) -> dict[str, str]:
    """By key, the reason for each problem that is not worth trying with these settings."""
    query = select(problems.c.key, problems.c.failure, targets.c.body).join_from(problems, targets)
    return {
        row.key: row.failure
        for chunk in chunks(keys)
        for row in sql.read(query.where(has_key, is_untunable), {"target": target_id, "keys": chunk})
        if row.failure.endswith(_naming(settings, parse_target(row.body)))
    }


def _naming(settings: Settings, target: Target) -> str:
    search = "exhaustive" if settings.exhaustive else f"budget {settings.budget_s:g} s"
    unchecked = "" if settings.verify else ", unchecked"
    providers = "" if settings.providers is None else f", providers {' '.join(settings.providers) or LT}"
    return f" [{search}, workspace {format_bytes(settings.workspace_on(target))}{unchecked}{providers}]"
