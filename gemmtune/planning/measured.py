"""What a target's results say about some of a workload's problems."""

from collections.abc import Collection, Iterable, Mapping

from gemmtune.evidence import has_baseline
from gemmtune.model import Demand, Result
from gemmtune.model.roofline import Roofline
from gemmtune.model.workload import weighted_speedup
from gemmtune.planning.plan import Measured, Work
from gemmtune.worker.outcome import Solved, gain, gain_over_fast_accum, gain_over_pytorch

# The ceilings are the best results' own speeds. A few results would only be compared with themselves.
_LEAST_FOR_ROOFLINE = 4


class Measurements:
    """`served` has, by key, the results that clients get. `everything` is all that the target has."""

    def __init__(self, served: Mapping[str, Result], everything: Collection[Result]) -> None:
        self._served = served
        self.roofline = Roofline.of(everything) if len(everything) >= _LEAST_FOR_ROOFLINE else None

    def of(self, demands: Iterable[Demand]) -> Measured | None:
        solved = [
            Solved(demand, result, "cached")
            for demand in demands
            if (result := self._served.get(demand.problem.key))
        ]
        if not solved:
            return None
        without_baseline = sum(not has_baseline(each.result) for each in solved)
        return Measured(
            work=Work.of(each.demand for each in solved),
            speedup=gain(solved) if without_baseline < len(solved) else None,
            without_baseline=without_baseline,
            cut_short=sum(each.result.was_cut_short for each in solved),
            raced_with_pytorch=Work.of(each.demand for each in solved if each.result.pytorch),
            speedup_over_pytorch=gain_over_pytorch(solved),
            speedup_over_fast_accum=gain_over_fast_accum(solved),
            roofline_share=self._roofline_share(solved),
        )

    def _roofline_share(self, solved: Iterable[Solved]) -> float | None:
        if (roofline := self.roofline) is None:
            return None
        return weighted_speedup(
            (each.demand.calls, roofline.least_us(each.result.problem), each.result.winner.time_us)
            for each in solved
        )
