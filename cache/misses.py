"""Why a lookup was not answered, and what would change that."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, now_us
from gemmtune.cache.problems import has_history
from gemmtune.cache.schema import problems
from gemmtune.cache.targets import Targets
from gemmtune.model import Miss, Problem, Target
from gemmtune.model.target import nearest_target

EMPTY = Miss(reason="empty", detail="the problem is empty, so there is nothing to tune")

is_untunable = problems.c.retry_at_us > now_us()


def untunable(failure: str) -> Miss:
    return Miss(
        reason="untunable", detail=f"tuning it failed: {failure}. If that can change, a job tries it again"
    )


def explain_misses(
    sql: Sql, target_id: str, missed: Sequence[Problem], workspace_bytes: int | None
) -> list[Miss]:
    """Why a lookup did not serve each of these problems."""
    return [miss for chunk in chunks(missed) for miss in _explain(sql, target_id, chunk, workspace_bytes)]


def _explain(sql: Sql, target_id: str, missed: Sequence[Problem], workspace_bytes: int | None) -> list[Miss]:
    keys = [problem.key for problem in missed]
    query = select(
        *problems.c["key", "target_id", "result_seq", "verified", "failure"],
        is_untunable.label("untunable"),
        has_history.label("has_history"),
    )
    own: dict[str, Row] = {}
    elsewhere = defaultdict(list)
    for row in sql.read(query.where(problems.c.key.in_(keys))):
        if row.target_id == target_id:
            own[row.key] = row
        elif row.result_seq is not None:
            elsewhere[row.key].append(row.target_id)
    known = {target.id: target for target in Targets(sql).all()} if elsewhere else {}
    return [
        EMPTY
        if problem.is_empty
        else _own_reason(own.get(key), workspace_bytes)
        or _never_tuned(known.get(target_id), [known[other] for other in elsewhere[key] if other in known])
        for problem, key in zip(missed, keys, strict=True)
    ]


def _own_reason(row: Row | None, workspace_bytes: int | None) -> Miss | None:
    if row is None:
        return None
    if row.verified and workspace_bytes is not None:
        detail = f"no checked solution fits a workspace of {workspace_bytes} bytes; allow a larger one"
        return Miss(reason="workspace", detail=detail)
    if row.untunable:
        return untunable(row.failure)
    if row.result_seq is not None and not row.verified:
        return Miss(reason="unverified", detail="its result was never checked; tune it again with checking")
    if row.result_seq is None and row.has_history:
        return Miss(reason="quarantined", detail="its result is in quarantine; tune it again for another")
    return None


def _never_tuned(target: Target | None, others: Sequence[Target]) -> Miss:
    if not others:
        return Miss(reason="untuned", detail="it has not been tuned on this target")
    nearest = nearest_target(target, others) if target else others[0]
    contrast = f", which has {'; '.join(target.differences(nearest))}" if target else ""
    return Miss(
        reason="other_targets",
        detail=f"it was tuned only on other targets, such as {nearest.id}{contrast}. "
        "`gemmtune retune` carries a target's problems over",
    )
