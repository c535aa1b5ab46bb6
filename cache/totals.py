"""Sums over a target's current results, kept up to date by every writer so that reading them is free."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from sqlalchemy import Connection

from gemmtune.cache.connection import Row
from gemmtune.cache.migrations import is_format_1
from gemmtune.cache.schema import targets
from gemmtune.model.mean_speedup import mean_from_logs
from gemmtune.model.workload import weight


class Totals(NamedTuple):
    results: int = 0
    faster: int = 0
    log_speedup: float = 0.0
    called_time_us: float = 0.0
    called_default_time_us: float = 0.0
    called_flops: float = 0.0

    @classmethod
    def of(cls, result: Row | None, calls: int, flops: float) -> Self:
        """What one problem adds to the sums."""
        if result is None or result.speedup is None:
            return cls()
        time_us = result.time_us * weight(calls)
        called = (time_us, time_us * result.speedup, flops * weight(calls))
        return cls(1, int(not result.is_default), math.log(result.speedup), *called)

    @property
    def mean_speedup(self) -> float | None:
        return mean_from_logs(self.log_speedup, self.results) if self.results else None

    @property
    def weighted_speedup(self) -> float | None:
        measured = self.results and self.called_time_us > 0
        return self.called_default_time_us / self.called_time_us if measured else None

    @property
    def tuned_flops(self) -> float:
        """Without the rounding that results which came and went have left in the running sum."""
        return max(self.called_flops, 0.0) if self.results else 0.0


def adjust_totals(connection: Connection, target_id: str, shares: Iterable[tuple[Totals, Totals]]) -> None:
    """Replace each problem's old share with its new one."""
    changes = [[now - was for was, now in zip(old, new, strict=True)] for old, new in shares if old != new]
    if changes:
        sums = zip(Totals._fields, map(sum, zip(*changes, strict=True)), strict=True)
        values = {name: targets.c[name] + change for name, change in sums}
        if is_format_1(connection):
            del values["called_flops"]  # the upgrade adds it up
        connection.execute(targets.update().where(targets.c.id == target_id).values(values))
