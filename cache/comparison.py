"""Comparing two targets from the problems' columns, so that only the rows on show are parsed."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import ColumnElement, case, exists, false, func, select, true

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.labels import labelled
from gemmtune.cache.pagination import check_limit
from gemmtune.cache.problems import called_flops, is_checked, is_on, is_tuned, may_lack_lt_kernel
from gemmtune.cache.schema import problems, results
from gemmtune.cache.targets import Targets
from gemmtune.errors import Refused
from gemmtune.model import Result
from gemmtune.model.comparison import Change, ComparedProblem, ComparedWinner, TargetComparison, change
from gemmtune.model.compatibility import parse_if_understood
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.solution import NO_LT_KERNEL
from gemmtune.model.stored import result_id
from gemmtune.model.workload import weight, weighted_speedup

_OTHER = problems.alias("other")
_COLUMNS = ("result_seq", "time_us", "speedup", "calls")
_either_has_no_kernel = exists().where(
    results.c.seq.in_([problems.c.result_seq, _OTHER.c.result_seq]),
    results.c.brief.contains(f'"solution":{NO_LT_KERNEL.model_dump_json()}', autoescape=True),
)
# Searching a result's JSON is slow, so it is done only for the kinds of problem that may have no Lt kernel.
_LACKS_LT_KERNEL = case((may_lack_lt_kernel, _either_has_no_kernel), else_=false())


class _Winner(NamedTuple):
    seq: int
    time_us: float
    speedup: float
    calls: int

    @property
    def default_time_us(self) -> float:
        return self.time_us * self.speedup


class _Pair(NamedTuple):
    first: _Winner
    second: _Winner
    lacks_lt_kernel: bool

    @property
    def calls(self) -> int:
        return max(self.first.calls, self.second.calls)

    @property
    def winners(self) -> tuple[_Winner, _Winner]:
        return self.first, self.second

    def difference_us(self) -> float:
        return abs(self.first.time_us - self.second.time_us) * weight(self.calls)


class Comparisons:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def compare(
        self, first: str, second: str, *, label: str | None = None, limit: int = 100
    ) -> TargetComparison:
        check_limit(limit)
        one, other = (Targets(self._sql).resolve(name) for name in (first, second))
        if one == other:
            raise Refused(f"both names mean {one.id}; `gemmtune targets` lists the others", "second")
        pairs = self._pairs(one.id, other.id, label)
        changes = self._changes(pairs)
        counts = Counter(changes.values())
        tuned = [(each.calls, each.first.time_us, each.second.time_us) for each in pairs]
        untuned = [
            (each.calls, each.first.default_time_us, each.second.default_time_us)
            for each in pairs
            if not each.lacks_lt_kernel
        ]
        return TargetComparison(
            first=one,
            second=other,
            only_first=self._count_without_peer(one.id, other.id, label),
            only_second=self._count_without_peer(other.id, one.id, label),
            faster=counts["faster"],
            slower=counts["slower"],
            same=counts["same"],
            speedup=weighted_speedup(tuned) if pairs else None,
            default_speedup=weighted_speedup(untuned) if untuned else None,
            without_lt_kernel=len(pairs) - len(untuned),
            first_coverage=self._coverage(one.id, other.id, label),
            second_coverage=self._coverage(other.id, one.id, label),
            problems=self._described(nlargest(limit, pairs, _Pair.difference_us), changes),
        )

    def _pairs(self, one_id: str, other_id: str, label: str | None) -> list[_Pair]:
        query = select(*problems.c[_COLUMNS], *_OTHER.c[_COLUMNS], _LACKS_LT_KERNEL).join_from(
            problems, _OTHER, _peer(other_id)
        )
        query = query.where(*_checked_on(one_id))
        rows, width = self._sql.read(query.where(*self._labelled_on_either(label))), len(_COLUMNS)
        return [_Pair(_Winner(*row[:width]), _Winner(*row[width:-1]), row[-1]) for row in rows]

    def _labelled_on_either(self, label: str | None) -> list[ColumnElement[bool]]:
        """One of the two may have been tuned without the label."""
        sides = zip(labelled(self._sql, label), labelled(self._sql, label, _OTHER.c.id), strict=True)
        return [here | there for here, there in sides]

    def _coverage(self, target_id: str, other_id: str, label: str | None) -> FlopsShare:
        """The problems on both, among all that one target was asked for."""
        is_shared = is_tuned & is_checked & _OTHER.c.id.is_not(None)
        query = select(called_flops(is_shared), called_flops(~is_shared))
        query = query.select_from(problems.outerjoin(_OTHER, _peer(other_id)))
        [(covered, other)] = self._sql.read(query.where(is_on(target_id), *self._labelled_on_either(label)))
        return FlopsShare(covered_flops=covered, other_flops=other)

    def _count_without_peer(self, target_id: str, other_id: str, label: str | None) -> int:
        alone = ~select(_OTHER.c.id).where(_peer(other_id)).exists()
        query = select(func.count()).where(*_checked_on(target_id), alone, *labelled(self._sql, label))
        return int(self._sql.read(query)[0][0])

    def _changes(self, pairs: Sequence[_Pair]) -> dict[_Pair, Change]:
        changes: dict[_Pair, Change] = dict.fromkeys(pairs, "same")
        # A spread can only widen the noise, so it need not be read for times that are close anyway.
        for chunk in chunks(
            each for each in pairs if change(each.first.time_us, each.second.time_us) != "same"
        ):
            spreads = {row.seq: _spread(row.brief) for row in self._briefs(chunk)}
            for pair in chunk:
                noise = (spreads.get(winner.seq, 0) for winner in pair.winners)
                changes[pair] = change(pair.first.time_us, pair.second.time_us, *noise)
        return changes

    def _described(self, pairs: Sequence[_Pair], changes: dict[_Pair, Change]) -> tuple[ComparedProblem, ...]:
        found = {row.seq: parse_if_understood(Result, row.brief) for row in self._briefs(pairs)}
        return tuple(
            ComparedProblem(
                problem=first.problem,
                calls=pair.calls,
                first=_compared(first),
                second=_compared(second),
                change=changes[pair],
            )
            for pair in pairs
            if (first := found.get(pair.first.seq)) and (second := found.get(pair.second.seq))
        )

    def _briefs(self, pairs: Sequence[_Pair]) -> Sequence[Row]:
        wanted = results.c.seq.in_([winner.seq for pair in pairs for winner in pair.winners])
        return self._sql.read(select(results.c.seq, results.c.brief).where(wanted))


def _checked_on(target_id: str) -> list[ColumnElement[bool]]:
    return [problems.c.target_id == target_id, is_tuned, is_checked]


def _peer(target_id: str) -> ColumnElement[bool]:
    """The same problem with a checked result on another target."""
    checked = unindexed(_OTHER.c.verified) == true()
    return (_OTHER.c.key == problems.c.key) & (unindexed(_OTHER.c.target_id) == target_id) & checked


def _spread(brief: str) -> float:
    """Of `Result.winner`, without the cost of validating the result."""
    result = from_json(brief)
    return float((result.get("best") or result).get("spread", 0))


def _compared(result: Result) -> ComparedWinner:
    winner = result.winner
    return ComparedWinner(
        result_id=result_id(result),
        provider=winner.solution.provider,
        time_us=winner.time_us,
        default_time_us=winner.default_time_us,
    )
