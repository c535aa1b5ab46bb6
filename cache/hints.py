"""Solutions worth measuring first, from what is already known about a problem and its neighbours."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from more_itertools import unique_everseen
from sqlalchemy import ColumnElement, Select, select, tuple_, union_all

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import unindexed
from gemmtune.cache.history import HistoryRow, select_stored
from gemmtune.cache.problems import has_key, is_current, is_tuned
from gemmtune.cache.schema import guesses, problems, results, targets
from gemmtune.cache.targets import parse_target
from gemmtune.model import Guidance, Problem, Solution, Target
from gemmtune.model.compatibility import parse_each, parse_if_understood
from gemmtune.model.history import quarantined_solutions
from gemmtune.model.neighbours import NEAREST_EACH_SIDE
from gemmtune.model.solution import LT, NO_LT_KERNEL
from gemmtune.model.workload import tuned_n

_EACH_KIND = 4
_SIZES = problems.c["m", "n", "k", "batch"]


def gather(sql: Sql, target: Target, problem: Problem) -> Guidance:
    query = select(results.c.standing, results.c.brief, is_current.label("current"))
    history = sql.read(
        query.join_from(results, problems).where(has_key), {"target": target.id, "keys": [problem.key]}
    )
    avoid = _distinct(quarantined_solutions(map(HistoryRow, history)))
    current = [row.brief for row in history if row.current]
    winners = list(_solutions(current))
    incumbent = next((each for each in winners if each.provider == LT), None)
    best = next((each for each in winners if each.provider != LT), None)
    choices = (choice for brief in current for choice in json.loads(brief).get("alternatives", ()))
    alternatives, _ = parse_each(Solution, (choice["solution"] for choice in choices))
    known = [*avoid, *winners]
    hints = _distinct(
        solution
        for source in (_family, _other_targets, _guessed, _similar_sizes)
        for solution in source(sql, target, problem)
        if not any(map(solution.matches, known))
    )
    return Guidance(
        hints=hints, incumbent=incumbent, alternatives=tuple(alternatives), best=best, avoid=avoid
    )


def _distinct(solutions: Iterable[Solution]) -> tuple[Solution, ...]:
    return tuple(unique_everseen(solutions, key=lambda solution: solution.kernel))


def family_neighbours(sql: Sql, target_id: str, problem: Problem, *, evidence: bool) -> Sequence[Row]:
    """The current results of the same layer at the nearest token counts, below and above."""
    alike = (problems.c.family == problem.family) & (unindexed(problems.c.target_id) == target_id)
    return sql.read(
        select_stored(evidence=evidence).where(_around(problem, alike, ["n"])).add_columns(*_SIZES)
    )


def _family(sql: Sql, target: Target, problem: Problem) -> Iterator[Solution]:
    return _closest(problem, family_neighbours(sql, target.id, problem, evidence=False))


def _similar_sizes(sql: Sql, target: Target, problem: Problem) -> Iterator[Solution]:
    """Other layers of the same kind, types and transposes. The token count matters most, so it leads."""
    alike = (
        (problems.c.target_id == target.id)
        & (problems.c.dtype == problem.a_type)
        & (problems.c.trans == problem.trans_a + problem.trans_b)
    )
    query = select_stored(evidence=False).where(_around(problem, alike, ["n", "m"])).add_columns(*_SIZES)
    return _closest(problem, [row for row in sql.read(query) if _is_of_kind(row.body, problem)])


def _is_of_kind(body: str, problem: Problem) -> bool:
    """Groups and block scales each take kernels of their own."""
    other = parse_if_understood(Problem, json.loads(body)["problem"])
    return other is not None and _kind(other) == _kind(problem)


def _kind(problem: Problem) -> tuple[bool, bool]:
    return bool(problem.groups), problem.has_block_scales


def _size(problem: Problem, name: str) -> int:
    """As in the problem's row."""
    return tuned_n(problem) if name == "n" else int(getattr(problem, name))


def _around(problem: Problem, alike: ColumnElement[bool], along: Sequence[str]) -> ColumnElement[bool]:
    """Selects the current results that lie a few steps each way from the problem along an index."""
    columns = [problems.c[name] for name in along]
    here = tuple(_size(problem, name) for name in along)
    candidates: Select[Any] = select(problems.c.id)
    candidates = candidates.where(alike, is_tuned, problems.c.key != problem.key).limit(NEAREST_EACH_SIDE)
    sides = (
        candidates.where(tuple_(*columns) < here).order_by(*(column.desc() for column in columns)),
        candidates.where(tuple_(*columns) >= here).order_by(*columns),
    )
    return problems.c.id.in_(union_all(*(side.subquery().select() for side in sides))) & is_current


def _closest(problem: Problem, rows: Sequence[Row]) -> Iterator[Solution]:
    def distance(row: Row) -> float:
        ratios = (getattr(row, size.name) / max(_size(problem, size.name), 1) for size in _SIZES)
        return sum(abs(math.log(ratio)) for ratio in ratios)

    return _solutions(row.body for row in sorted(rows, key=distance)[:_EACH_KIND])


def _other_targets(sql: Sql, target: Target, problem: Problem) -> Iterator[Solution]:
    """The same problem under another build of the library or on another GPU, the most alike first."""
    query = (
        select(targets.c.body, results.c.brief)
        .select_from(problems.join(targets).join(results, is_current))
        .where(problems.c.key == problem.key, targets.c.id != target.id, targets.c.backend == target.backend)
        .order_by(results.c.ranked_at_us.desc())
    )

    def unlikeness(row: Row) -> tuple[bool, bool]:
        other = parse_target(row.body)
        return other.arch != target.arch, other.device_name != target.device_name

    return _solutions(row.brief for row in sorted(sql.read(query), key=unlikeness)[:_EACH_KIND])


def _guessed(sql: Sql, target: Target, problem: Problem) -> Iterator[Solution]:
    query = select(guesses.c.body).where(guesses.c.key == problem.key, guesses.c.backend == target.backend)
    return _solutions(row.body for row in sql.read(query.order_by(guesses.c.digest).limit(4 * _EACH_KIND)))


def _solutions(bodies: Iterable[str]) -> Iterator[Solution]:
    """From the JSON of results or guesses. A result with a `best` gives both of its winners."""
    winners = (each for data in map(json.loads, bodies) for each in (data, data.get("best")) if each)
    solutions, _ = parse_each(Solution, (winner["solution"] for winner in winners))
    return (solution for solution in solutions if solution != NO_LT_KERNEL)
