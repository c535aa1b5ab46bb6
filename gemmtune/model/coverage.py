"""How much of a workload's arithmetic a gain is about."""

from collections.abc import Iterable
from dataclasses import dataclass

from more_itertools import map_reduce

from gemmtune.model.workload import Demand, weight

# Kinds of untunable product that several inputs report. They share a spelling, so that their counts add up.
BLOCK_SCALES = "block scales of another size, type or layout"
GROUPED = "grouped products of another form"
GROUPED_INT8 = "grouped int8 products"
SPARSE = "2:4 sparse products"
QUANTISED_WEIGHTS = "products with quantized weights"


@dataclass(frozen=True, slots=True)
class UntunableCalls:
    """Calls of one kind that a workload makes, and that no Problem describes."""

    kind: str
    calls: int
    flops: int | None  # of all these calls; None if their sizes are unknown


def merge_untunable(parts: Iterable[UntunableCalls]) -> tuple[UntunableCalls, ...]:
    """One for each kind, and another for its calls of unknown size. The most work comes first."""
    alike = map_reduce(parts, lambda part: (part.kind, part.flops is not None))
    merged = (
        UntunableCalls(
            kind, sum(x.calls for x in same), sum(x.flops or 0 for x in same) if has_size else None
        )
        for (kind, has_size), same in alike.items()
    )
    return tuple(sorted(merged, key=lambda each: (-(each.flops or 0), -each.calls)))


def flops_of(demands: Iterable[Demand]) -> int:
    return sum(weight(demand.calls) * demand.problem.flops for demand in demands)
