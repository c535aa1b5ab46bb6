"""A result's evidence in words, for its page and for `gemmtune show`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gemmtune.units import figure, format_bytes, ratio

if TYPE_CHECKING:
    from gemmtune.model import Baseline, Choice, Rejection, Result, Solution, StoredResult

Facts = dict[str, str]

_FAULTS = ("wrong_result", "crashed", "hung")


def verdict(result: Result) -> str:
    if best := result.best:
        speedup = ratio(best.default_time_us / best.time_us)
        return f"A kernel from {best.solution.provider} runs at {speedup} the speed of the library's default."
    if result.is_default:
        return "No kernel beat the library's default by more than the noise, so the default stays."
    return f"The winner runs at {ratio(result.speedup)} the speed of the library's default."


def state(result: StoredResult) -> str:
    if result.standing != "active":
        return result.standing.replace("_", " ")
    return "current" if result.current else "superseded"


def role(result: Result, solution: Solution) -> str:
    """Whether a finalist is the winner, the default or both. Empty if it is neither."""
    if solution.matches(result.solution):
        return "winner and default" if result.is_default else "winner"
    return "default" if result.default_solution and solution.matches(result.default_solution) else ""


def kernel_name(solution: Solution) -> str:
    return str(solution) if solution.index is None else f"{solution} {solution.name}".rstrip()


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
        "Winner": _winner(result),
        **({"Faster still": _best(result.best)} if result.best else {}),
        **({"PyTorch's own call": _pytorch(result, result.pytorch)} if result.pytorch else {}),
        "Tuning": _tuning(result),
        "Problem": _problem(result),
        "Target": _target(result),
    }
    return {title: {label: fact for label, fact in facts.items() if fact} for title, facts in groups.items()}


def _best(best: Choice) -> Facts:
    return {
        "Provider": best.solution.provider,
        "Kernel": kernel_name(best.solution),
        "Time": f"{figure(best.time_us)} µs",
        "Speed-up": f"{ratio(best.default_time_us / best.time_us)} over the library's default",
        "Workspace": format_bytes(best.solution.workspace_bytes),
    }


def _pytorch(result: Result, baseline: Baseline) -> Facts:
    def outcome(raced: Baseline) -> str:
        speedup = ratio(raced.time_us / (result.best or result).time_us)
        winner = f"the winner runs at {speedup} its speed" if raced.is_beaten else "not beaten, so it stays"
        return f"{figure(raced.time_us)} µs; {winner}"

    fast = result.pytorch_fast_accum
    return {
        "Version": baseline.version,
        "Time": outcome(baseline),
        "Fast accum.": outcome(fast) if fast else "",
    }


def _winner(result: Result) -> Facts:
    solution, default = result.solution, result.default_solution
    return {
        "Kernel": kernel_name(solution),
        "Configuration": ", ".join(f"{name} {value}" for name, value in solution.config or ()),
        "Workspace": format_bytes(solution.workspace_bytes),
        "Reduction": "split-K in low precision or with atomics" if solution.lossy_reduction else "",
        "Measured error": _error(result),
        "Spread": f"{result.spread:.1%} (interquartile range over median)",
        "Default kernel": kernel_name(default) if default and not result.is_default else "",
    }


def _error(result: Result) -> str:
    if not result.verified:
        return "not checked"
    if result.error is None:
        return "checked, but not recorded"
    allowed = "" if result.tolerance is None else f"; {result.tolerance:.2g} allowed"
    return f"{result.error:.2g} of the output's RMS{allowed}"


def _tuning(result: StoredResult) -> Facts:
    settings = result.settings
    checking = f", of which {result.checking_s:.2f} s checking" if result.checking_s else ""
    return {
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
        + (f", stride {matrix.stride}" if problem.batch > 1 else "")
        for name, matrix in operands.items()
    }
    return {
        **layouts,
        "Arithmetic": f"{problem.compute_type}, alpha {problem.alpha:g}, beta {problem.beta:g}",
        "Work": f"{figure(problem.flops / 1e9)} GFLOP over {format_bytes(problem.traffic_bytes)}",
        "Calls": f"{result.calls:,}" if result.calls else "",
    }


def _target(result: Result) -> Facts:
    target = result.target
    return {
        "Device": target.device_name,
        "Architecture": f"{target.arch}, {target.compute_units} compute units",
        "Library": f"{target.backend} {target.version} {target.revision}".rstrip(),
        "Build": target.build_digest,
        "Target id": target.id,
    }
