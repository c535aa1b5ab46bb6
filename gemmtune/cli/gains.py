"""What `tune` and `jobs submit --wait` say about a workload's gain."""

from collections.abc import Iterator, Sequence

from gemmtune.evidence import has_baseline, without_baseline
from gemmtune.formats.readers import Workload
from gemmtune.units import counted, ratio
from gemmtune.worker.outcome import Solved, gain, gain_over_fast_accum, gain_over_pytorch


def fast_accum_line(speedup: float) -> str:
    return f"In a program whose fp8 calls set use_fast_accum, as torchao's do, that gain is {ratio(speedup)}."


def gain_lines(solved: Sequence[Solved], workload: Workload) -> Iterator[str]:
    """For one target's results."""
    results = [each.result for each in solved]
    if len(results) > 1 and any(map(has_baseline, results)):
        yield f"Weighted by time, these GEMMs run {ratio(gain(solved))} as fast{without_baseline(results)}."
    if len(workload.demands) > 1 or workload.untunable:
        yield f"That covers {workload.coverage(each.demand for each in solved)}."
    if over_pytorch := gain_over_pytorch(solved):
        raced = [each for each in solved if each.result.pytorch]
        beaten = sum(each.result.pytorch.is_beaten for each in solved if each.result.pytorch)
        yield (
            f"PyTorch's own call was beaten in {beaten} of {counted(len(raced), 'problem')} raced; "
            f"together these run {ratio(over_pytorch)} as fast."
        )
        if len(raced) < len(solved):
            yield f"Those cover {workload.coverage(each.demand for each in raced)}."
    if over_fast_accum := gain_over_fast_accum(solved):
        yield fast_accum_line(over_fast_accum)
    yield from workload.caveats()
