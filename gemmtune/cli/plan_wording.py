"""A plan's sentences. None predicts a gain, and each gain stands beside the share of work it covers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gemmtune.cli.gains import fast_accum_line
from gemmtune.cli.plan_commands import Commands
from gemmtune.evidence import WHAT_GAINS_ARE_OVER
from gemmtune.model.result import CUT_SHORT
from gemmtune.model.roofline import precision
from gemmtune.planning.plan import Coverage, Duration, NearMiss, Plan, WhyAgain, Work
from gemmtune.units import counted, figure, ratio, rough_duration, share

_NEXT = {
    "this_machine": "Next:",
    "another_machine": "Next, on the application's GPU and in its environment:",
    "workers": "Next, for the service's workers:",
    "absent_workers": "Next, start `gemmtune worker` on that GPU, which has no live worker, and then:",
}
_WHY_AGAIN: dict[WhyAgain, str] = {
    "force": "--force is given",
    "provider": "a further provider, or another version of one, would race now",
    "check": "the last search checked no numbers, or used an older check",
    "effort": "the last search had a smaller --budget or another --workspace",
}


def work_lines(plan: Plan) -> Iterator[str]:
    """What is cached, what would be tuned, and what cannot be."""
    if plan.cached.problems:
        yield f"Cached: {_part(plan.cached, plan)}."
    if plan.to_tune.problems:
        yield f"To tune: {_part(plan.to_tune, plan)}. {_time(plan.duration)}"
        if plan.duration.seconds and not (plan.duration.timed_searches or _is_for_cpu(plan)):
            yield "Compiling generated kernels for the first time adds to that, most of all on few cores."
    for why, count in Counter(each.why_again for each in plan.problems if each.why_again).items():
        yield f"Of those, {count:,} would be tuned again, as {_WHY_AGAIN[why]}."
    if plan.needs_triton.problems:
        yield (
            f"Without the provider triton, {_part(plan.needs_triton, plan)}, may find no kernel. It comes "
            "with gemmtune's `triton` extra."
        )
    for each in plan.left_out:
        size = "of unknown size" if each.flops is None else f"with {_share(each.flops, plan)}"
        yield f"Cannot be tuned: {counted(each.calls, 'call')} {size}, as {each.why}."


def _time(duration: Duration) -> str:
    if duration.seconds is None:
        return "An exhaustive search has no limit, and none has been timed on this target."
    basis = (
        f"going by {counted(duration.timed_searches, 'earlier result')} on this target"
        if duration.timed_searches
        else "if each search uses its whole budget"
    )
    devices = counted(duration.devices, "device")
    left = duration.beyond_total_budget
    ending = f" --total-budget leaves about {left:,} of them for the next run." if left else ""
    return f"About {rough_duration(duration.seconds)} on {devices}, {basis}.{ending}"


def coverage_lines(subject: str, coverage: Coverage) -> Iterator[str]:
    covered, total = coverage.covered, coverage.total
    yield (
        f"{subject} {covered.problems:,} of {counted(total.problems, 'problem')}: "
        f"{share(covered.calls, total.calls)} of the calls and {_share_of(covered.flops, coverage)}."
    )
    if borrowable := coverage.borrowable.problems:
        yield (
            f"With --borrow, `gemmtune run` would also try a neighbour's winner for {borrowable:,} more, "
            f"with {_share_of(coverage.borrowable.flops, coverage)}. No gain is measured for those."
        )


def near_miss_line(misses: Sequence[NearMiss]) -> str:
    kinds = Counter(" and ".join(each.aspect for each in miss.differences) for miss in misses).most_common(3)
    parts = [f"{count:,} in {kind}" for kind, count in kinds]
    if others := len(misses) - sum(count for _, count in kinds):
        parts.append(f"{others:,} in other ways")
    return (
        f"Near misses: {counted(len(misses), 'problem')} would be served but for one or two differences "
        f"({', '.join(parts)})."
    )


def gain_lines(plan: Plan) -> Iterator[str]:
    if not (measured := plan.measured):
        return
    part = _part(measured.work, plan)
    if measured.speedup is None:
        yield f"So far: no gain is claimed for {part}, as nothing else that computes them was timed."
    else:
        yield f"So far: {ratio(measured.speedup)} as fast, weighted by time, for {part}."
        with_result = (each for each in plan.problems if each.state in ("cached", "again"))
        if any(each.problem.may_lack_lt_kernel for each in with_result):
            yield WHAT_GAINS_ARE_OVER
    if measured.speedup_over_pytorch:
        over_pytorch, raced = ratio(measured.speedup_over_pytorch), _part(measured.raced_with_pytorch, plan)
        yield f"Over PyTorch's own calls: {over_pytorch}, for {raced}."
    if measured.speedup_over_fast_accum:
        yield fast_accum_line(measured.speedup_over_fast_accum)
    if measured.roofline_share and (roofline := plan.roofline):
        own = {precision(each.problem) for each in plan.problems}
        peaks = [
            f"{figure(peak)} TFLOP/s in {name}"
            for name, peak in roofline.tflops_by_precision.items()
            if name in own
        ]
        yield (
            f"Roofline: they run at {measured.roofline_share:.0%} of the best speeds among this target's "
            f"{roofline.results:,} results ({', '.join(peaks)}, {figure(roofline.tb_per_s * 1000)} GB/s). "
            "The hardware's limits may be far higher."
        )
    if measured.cut_short:
        yield f"{CUT_SHORT} for {counted(measured.cut_short, 'problem')}. A larger --budget may find more."
    yield from plan.caveats


def verdict(plan: Plan) -> str:
    seconds = plan.duration.seconds
    cost = f" Finding out takes about {rough_duration(seconds)}." if seconds else ""
    if plan.verdict == "other_traffic" and plan.traffic:
        served = _share_of(plan.traffic.covered.flops, plan.traffic)
        return f"Not as it is: this tuning would serve {served} in the traffic."
    if not (measured := plan.measured):
        if plan.verdict == "untunable":
            return "No: nothing in this workload can be tuned here."
        return f"Not measured yet; {_share(plan.to_tune.flops, plan)} can be tuned.{cost}"
    covered = _share(measured.work.flops, plan)
    if plan.verdict == "partial":
        so_far = ratio(measured.decisive_speedup) if measured.speedup else "no measured gain"
        return f"So far {so_far} on {covered}; the rest is not measured.{cost}"
    if measured.speedup is None:
        return f"Unknown: it is tuned, but there was no baseline on {covered}. `gemmtune bench` can tell."
    if plan.verdict == "inconclusive":
        return f"No gain so far, on {covered}, but `tune` would search further.{cost}"
    if plan.verdict == "no_gain":
        return f"No: what would run anyway is within 1% of the best that was found, on {covered}."
    fast = measured.speedup_over_fast_accum
    otherwise = f", or {ratio(fast)} with use_fast_accum" if fast else ""
    return f"Yes: {ratio(measured.decisive_speedup)} on {covered}{otherwise}. A whole program gains less."


def experience(plan: Plan) -> str:
    """Which kinds have gained most elsewhere, for a GPU with no results to go by. It is no forecast."""
    if plan.verdict != "unmeasured" or _is_for_cpu(plan):
        return ""
    flops = plan.scaled_or_grouped.flops
    here = f"Here they are {_share(flops, plan)}." if flops else "This workload has none to tune."
    return (
        "In gemmtune's H100 benchmarks, experts and fp8 with row or block scales gained more than dense "
        f"16-bit layers. {here}"
    )


def next_steps(plan: Plan, commands: Commands) -> Iterator[tuple[str, str]]:
    """Advice, each with its command if it has one."""
    if _is_for_cpu(plan):
        yield "This plan is for the CPU. With --any-gpu or --target it is for a GPU.", ""
    is_any_cpu = _is_for_cpu(plan) and plan.runs_on == "another_machine"
    where = "Next:" if is_any_cpu else _NEXT[plan.runs_on]
    if plan.verdict == "other_traffic":
        yield f"Tune the traffic itself. {where}", commands.tune_traffic
    elif plan.to_tune.problems:
        yield where, commands.tune
        if shortcut := plan.duration.shortcut:
            first = _part(shortcut.work, plan)
            yield f"Adding --total-budget {shortcut.total_budget_s} tunes about the first {first}.", ""
    elif plan.verdict == "gain":
        advice = "Next, measure your PyTorch program; or for another tool, see `gemmtune export --help`:"
        yield advice, commands.bench


def _is_for_cpu(plan: Plan) -> bool:
    return plan.target is not None and plan.target.backend == "cpu"


def _part(work: Work, plan: Plan) -> str:
    return f"{counted(work.problems, 'problem')}, {_share(work.flops, plan)}"


def _share(flops: int, plan: Plan) -> str:
    return _share_of(flops, plan.coverage)


def _share_of(flops: int, coverage: Coverage) -> str:
    known = "known " if coverage.unsized_calls else ""
    return f"{share(flops, coverage.total.flops)} of the {known}FLOPs"
