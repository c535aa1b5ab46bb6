"""A result's evidence in words, for its page and for `gemmtune show`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gemmtune.model.groups import row_range
from gemmtune.model.solution import LT
from gemmtune.units import counted, figure, format_bytes, ratio

if TYPE_CHECKING:
    from collections.abc import Iterable

    from gemmtune.model import Baseline, Choice, Problem, Rejection, Result, Solution, StoredResult
    from gemmtune.model.flops_share import FlopsShare

Facts = dict[str, str]

_FAULTS = ("wrong_result", "crashed", "hung")
_SCALES = {
    "scalar": "one",
    "row": "one a row",
    "block": "one for each 1 x 128 along K",
    "block2d": "one for each 128 x 128",
}

# For a sum over results that are not at hand.
WHAT_GAINS_ARE_OVER = (
    "A gain is over the library's default or, where the library has no kernel, over PyTorch's call. "
    "A result with neither counts as no gain."
)
WHAT_COVERAGE_LEAVES_OUT = (
    "GEMMs that cannot be tuned, or were never asked for, are not counted: a workload's share can be lower."
)
_WHY_FINALISTS_DIFFER = (
    "The winner and its last rivals were timed again in fresh rounds, which alone decide. "
    "The others have their times from the earlier race, which can be lower."
)


def has_baseline(result: Result) -> bool:
    """Whether anything was timed that the winner could be compared with."""
    return result.has_lt_kernel or result.pytorch is not None


def without_baseline(results: Iterable[Result]) -> str:
    """The end of a sentence about their summed gain. It is empty if all of them have a baseline."""
    count = sum(not has_baseline(result) for result in results)
    return f", counting {count:,} with no baseline as no gain" if count else ""


def baseline_us(result: Result) -> float | None:
    """The time of the library's default or, where it has no kernel, of PyTorch's call."""
    if result.has_lt_kernel:
        return result.winner.default_time_us
    return result.pytorch.time_us if result.pytorch else None


def baseline_name(result: Result) -> str:
    return "the library's default" if result.has_lt_kernel else "PyTorch's call"


def claimed_speedup(result: Result) -> float | None:
    """None where the stored 1 was not measured: there is no Lt kernel, and PyTorch's call was not beaten."""
    return result.winner.speedup if result.has_lt_kernel or result.beats_default else None


def speedup_basis(result: Result) -> str:
    """What the speed-up is over, or why there is none."""
    if result.beats_default:
        return f"over {baseline_name(result)}"
    if result.has_lt_kernel:
        return "the default stays"
    return "PyTorch's call stays" if result.pytorch else "no baseline"


def coverage(share: FlopsShare | None) -> str:
    """In words, how much of the work a store's summed gain is about."""
    return (
        f"{share} of the FLOPs of the tunable GEMMs asked for" if share else "an unknown share of the FLOPs"
    )


def verdict(result: Result) -> str:
    if not result.has_lt_kernel:
        return f"There is no library kernel for it. {_verdict_without_library(result)}"
    if best := result.best:
        speedup = ratio(best.speedup)
        return f"A kernel from {best.solution.provider} runs at {speedup} the speed of the library's default."
    if result.is_default:
        return "No kernel beat the library's default by more than the noise, so the default stays."
    return f"The winner runs at {ratio(result.speedup)} the speed of the library's default."


def _verdict_without_library(result: Result) -> str:
    kernel = f"A kernel from {result.winner.solution.provider}"
    if result.beats_default:
        return f"{kernel} runs at {ratio(result.winner.speedup)} the speed of PyTorch's call."
    if result.pytorch:
        return f"{kernel} runs it, but did not beat PyTorch's call, which PyTorch programs keep."
    return f"{kernel} runs it. PyTorch's call was not raced, so no speed-up is claimed."


def state(result: StoredResult) -> str:
    if result.standing != "active":
        return result.standing.replace("_", " ")
    return "current" if result.current else "superseded"


def role(result: Result, solution: Solution) -> str:
    """Whether a finalist is the winner, the default or both. Empty if it is neither.

    Beside another provider's winner, the library's own is the fallback.
    """
    if result.best and solution.matches(result.best.solution):
        return "winner"
    if not result.has_lt_kernel:
        return ""
    if solution.matches(result.solution):
        return lt_role(result)
    return "default" if result.default_solution and solution.matches(result.default_solution) else ""


def finalists_remark(result: Result) -> str:
    """Empty unless a finalist looks faster than the Lt winner."""
    others = (each for each in result.runners_up if not role(result, each.solution))
    return _WHY_FINALISTS_DIFFER if any(each.time_us < result.time_us for each in others) else ""


def lt_role(result: Result) -> str:
    return ("fallback" if result.best else "winner") + (" and default" if result.is_default else "")


def short_name(solution: Solution) -> str:
    """The provider comes first, so that it is still there when a long name is clipped."""
    return str(solution) if solution.provider == LT else f"{solution.provider}: {solution}"


def kernel_name(solution: Solution) -> str:
    name = short_name(solution)
    return name if solution.index is None else f"{name} {solution.name}".rstrip()


def winner_name(result: Result) -> str:
    return "default" if keeps_default(result) else short_name(result.winner.solution)


def keeps_default(result: Result) -> bool:
    return result.has_lt_kernel and not result.beats_default


def gain(result: Result) -> str:
    """The winner's speed-up, and whose kernel it is unless it is the library's."""
    by = f" with {result.best.solution.provider}" if result.best else ""
    if result.has_lt_kernel:
        return ratio(result.winner.speedup) + by
    if result.beats_default:
        return f"no library kernel; {ratio(result.winner.speedup)} over PyTorch's call{by}"
    return f"no library kernel; tuned{by}, {speedup_basis(result)}"


def provider_change(first: str, second: str) -> str:
    """Whose kernels two winners are. Empty if both are the library's, as is usual."""
    if first == second:
        return "" if first == LT else first
    return f"{first}/{second}"


def rejections_by_reason(result: Result) -> dict[str, list[Rejection]]:
    """Wrong results, crashes and hangs come first, before the many routine rejections."""
    groups: dict[str, list[Rejection]] = {}
    for rejection in sorted(result.rejections, key=lambda rejection: rejection.reason not in _FAULTS):
        groups.setdefault(rejection.reason.replace("_", " "), []).append(rejection)
    return groups


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def fact_groups(result: StoredResult) -> dict[str, Facts]:
    """Titled groups of labelled facts, without those that the result leaves blank."""
    groups = {
        "Winner": _best(result, result.best) if result.best else _lt_winner(result),
        **({"Fallback": _fallback(result)} if result.best else {}),
        **({"PyTorch's own call": _pytorch(result, result.pytorch)} if result.pytorch else {}),
        "Tuning": _tuning(result),
        "Problem": _problem(result),
        "Target": _target(result),
    }
    return {title: {label: fact for label, fact in facts.items() if fact} for title, facts in groups.items()}


def _best(result: Result, best: Choice) -> Facts:
    provider = best.solution.provider
    version = next((build.version for build in result.providers if build.name == provider), "")
    return {
        "Provider": f"{provider} {version}".rstrip(),
        "Kernel": kernel_name(best.solution).removeprefix(f"{provider}: "),
        **(_time(best) if result.has_lt_kernel else {"Time": f"{figure(best.time_us)} µs"}),
        **_qualities(best, verified=result.verified),
    }


def _fallback(result: Result) -> Facts:
    provider = f"{LT} ({result.target.backend})"
    if not result.has_lt_kernel:
        return {"Provider": provider, "Kernel": "no library kernel computes this problem"}
    return {
        "Provider": provider,
        "Kernel": "",
        **_time(result),
        **_lt_winner(result),
    }


def _time(pick: Result | Choice) -> Facts:
    against = "it is the default" if pick.is_default else f"{ratio(pick.speedup)} the default's speed"
    return {"Time": f"{figure(pick.time_us)} µs; {against}"}


def _pytorch(result: Result, baseline: Baseline) -> Facts:
    def outcome(raced: Baseline) -> str:
        speedup = ratio(raced.time_us / result.winner.time_us)
        winner = f"the winner runs at {speedup} its speed" if raced.is_beaten else "not beaten, so it stays"
        return f"{figure(raced.time_us)} µs; {winner}"

    fast = result.pytorch_fast_accum
    return {
        "Version": baseline.version,
        "Time": outcome(baseline),
        "Fast accum.": outcome(fast) if fast else "",
    }


def _lt_winner(result: Result) -> Facts:
    solution, default = result.solution, result.default_solution
    return {
        "Kernel": kernel_name(solution),
        "Configuration": ", ".join(f"{name} {value}" for name, value in solution.config or ()),
        **_qualities(result, verified=result.verified),
        "Default kernel": kernel_name(default) if default and not result.is_default else "",
    }


def _qualities(pick: Result | Choice, *, verified: bool) -> Facts:
    return {
        "Workspace": format_bytes(pick.solution.workspace_bytes),
        "Reduction": "split-K in low precision or with atomics" if pick.solution.lossy_reduction else "",
        "Measured error": _error(pick) if verified else "not checked",
        "Spread": f"{pick.spread:.1%} (interquartile range over median)",
    }


def _error(pick: Result | Choice) -> str:
    if pick.error is None:
        return "checked, but not recorded"
    allowed = "" if pick.tolerance is None else f"; {pick.tolerance:.2g} allowed"
    return f"{pick.error:.2g} of the output's RMS{allowed}"


def _tuning(result: StoredResult) -> Facts:
    settings = result.settings
    checking = f", of which {result.checking_s:.2f} s checking" if result.checking_s else ""
    return {
        "Providers": ", ".join([LT, *(f"{build.name} {build.version}" for build in result.providers)]),
        "Candidates": f"{result.candidates_timed:,} timed, {len(result.rejections):,} rejected",
        "Took": f"{result.tuning_s:.2f} s{checking}",
        "Budget": "exhaustive" if settings.exhaustive else f"{settings.budget_s:g} s",
        "Workspace limit": format_bytes(settings.workspace_on(result.target)),
        "When": moment(result.created_at),
        "By": result.created_by,
        "Result id": result.id,
    }


def _problem(result: StoredResult) -> Facts:
    problem = result.problem
    operands = {"A": problem.a, "B": problem.b, **({"C": problem.c} if problem.beta else {}), "D": problem.d}
    layouts = {
        name: f"{matrix.dtype}, {matrix.rows} x {matrix.cols} as stored, ld {matrix.ld}"
        + (f", stride {matrix.stride}" if matrix.batch > 1 else "")
        for name, matrix in operands.items()
    }
    return {
        **layouts,
        "Groups": _groups(problem) if problem.groups else "",
        "Scales of A": _SCALES.get(problem.scale_a, ""),
        "Scales of B": _SCALES.get(problem.scale_b, ""),
        "Arithmetic": f"{problem.compute_type}, alpha {problem.alpha:g}, beta {problem.beta:g}",
        "Work": f"{figure(problem.flops / 1e9)} GFLOP over {format_bytes(problem.traffic_bytes)}",
        "Calls": f"{result.calls:,}" if result.calls else "",
    }


def _groups(problem: Problem) -> str:
    fewest, most = row_range(problem.n)
    served = f"; the result serves {fewest:,} to {most:,}" if fewest < most else ""
    return f"{counted(problem.groups, 'weight')} in A, timed with {counted(problem.n, 'row')} in all{served}"


def _target(result: Result) -> Facts:
    target = result.target
    return {
        "Device": target.device_name,
        "Architecture": f"{target.arch}, {target.compute_units} compute units",
        "Library": f"{target.backend} {target.version} {target.revision}".rstrip(),
        "Build": target.build_digest,
        "Target id": target.id,
    }
