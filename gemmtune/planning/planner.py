"""Making a plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from gemmtune.errors import Untunable
from gemmtune.evidence import claimed_speedup
from gemmtune.formats.readers import Workload
from gemmtune.model import Demand, Problem, Result
from gemmtune.model.checks import needs_new_check
from gemmtune.model.coverage import flops_of
from gemmtune.model.providers import holds_providers, misses_a_provider
from gemmtune.model.queries import split_by_storable, why_unstorable
from gemmtune.model.schedule import Effort, Schedule, by_importance
from gemmtune.model.solution import LT, TRITON
from gemmtune.model.workload import weight
from gemmtune.planning.duration import Search, SearchTimes, duration_of, play_through
from gemmtune.planning.layers import layers_of
from gemmtune.planning.measured import Measurements
from gemmtune.planning.plan import (
    Coverage,
    LeftOut,
    Measured,
    Plan,
    PlannedProblem,
    RunsOn,
    State,
    Verdict,
    WhyAgain,
    Work,
)
from gemmtune.planning.situation import Situation
from gemmtune.planning.traffic import coverage_of, lender_in
from gemmtune.tuner.devices import Device, open_library

# A smaller gain on the GEMMs alone is lost in the noise of a whole program.
_USEFUL_SPEEDUP = 1.01


def make_plan(workload: Workload, situation: Situation, effort: Effort, traffic: Workload | None) -> Plan:
    """`traffic` is what an application really runs, where that may differ from `workload`."""
    effort = _feasible(effort, situation)
    demands = by_importance(each for each in workload.demands if not each.problem.is_empty)
    without_result = [each for each in demands if each.problem.key not in situation.results]
    refused = {why: some for why, some in _refusals(without_result, situation, effort) if some}
    refused_keys = {each.problem.key for some in refused.values() for each in some}
    tunable = [each for each in demands if each.problem.key not in refused_keys]

    stored = [situation.results.get(each.problem.key) for each in tunable]
    schedule = Schedule(tunable, stored, effort, situation.devices)
    times, devices = SearchTimes(situation.results.values()), len(situation.devices) or 1
    searches = play_through(schedule, times, devices)

    served = _served(situation, effort)
    served_problems = [result.problem for result in served.values()]
    problems = list(_planned_problems(demands, searches, refused_keys, served, situation, effort))
    measurements = Measurements(served, situation.results.values())
    measured = measurements.of(demands)
    lender = lender_in(situation, served_problems, effort.settings)
    once_tuned = [*served_problems, *(each.problem for each in tunable)]
    of_traffic = coverage_of(traffic, once_tuned, lender) if traffic else None
    duration = duration_of(searches, times, devices, effort.total_budget_s)
    if situation.uses_workers:  # a job has no --total-budget
        duration = duration.model_copy(update={"shortcut": None})
    return Plan(
        verdict=_verdict(tunable, searches, measured, of_traffic),
        target=situation.target,
        store=situation.store.location if situation.store else None,
        runs_on=_runs_on(situation),
        cached=Work.of(demand for demand, _ in schedule.cached),
        to_tune=Work.of(search.demand for search in searches),
        scaled_or_grouped=Work.of(
            each.demand for each in searches if _is_scaled_or_grouped(each.demand.problem)
        ),
        duration=duration,
        needs_triton=Work.of(
            each.demand for each in searches if _misses_triton(each.demand.problem, situation, effort)
        ),
        left_out=tuple(_left_out(workload, refused)),
        measured=measured,
        roofline=measurements.roofline,
        caveats=tuple(workload.caveats()),
        coverage=coverage_of(workload, served_problems, lender),
        traffic=of_traffic,
        layers=tuple(layers_of(workload, {each.problem.key: each.state for each in problems}, measurements)),
        problems=tuple(problems),
    )


def _feasible(effort: Effort, situation: Situation) -> Effort:
    """A service of release 0.1 keeps only the Lt winner, and its jobs have no quick sweeps."""
    if situation.store is None or holds_providers(situation.store.features):
        return effort
    quick_sweeps = effort.quick_sweeps and not situation.uses_workers
    return replace(effort, settings=effort.settings.with_providers((LT,)), quick_sweeps=quick_sweeps)


def _runs_on(situation: Situation) -> RunsOn:
    if situation.uses_workers:
        return "workers" if situation.devices else "absent_workers"
    return "this_machine" if situation.devices else "another_machine"


def _refusals(
    demands: Sequence[Demand], situation: Situation, effort: Effort
) -> Iterator[tuple[str, list[Demand]]]:
    """What is known to fail without trying it, by reason."""
    # An older database is no obstacle, as `tune` upgrades it.
    if situation.store and situation.is_service:
        demands, too_new = split_by_storable(situation.store, demands)
        yield why_unstorable(situation.store), too_new
    if situation.is_cpu:
        yield "the CPU has only f32 and f64, without scales or pointer arrays", list(_beyond_cpu(demands))
        return
    # cuBLASLt has kernels for block scales at some sizes, so those are still tried.
    is_amd = situation.target is not None and situation.target.backend == "hipblaslt"
    only_generated = (each for each in demands if is_amd or each.problem.groups)
    yield (
        "they need the provider triton, which is not installed or not among --providers",
        [each for each in only_generated if _misses_triton(each.problem, situation, effort)],
    )


def _beyond_cpu(demands: Sequence[Demand]) -> Iterator[Demand]:
    with closing(open_library(Device("cpu"))) as library:
        for demand in demands:
            try:
                library.plan(demand.problem).close()
            except Untunable:
                yield demand


def _served(situation: Situation, effort: Effort) -> dict[str, Result]:
    """By key, what a client with these settings would get."""
    settings = effort.settings
    return {
        key: fitting
        for key, result in situation.results.items()
        if (result.verified or not settings.verify)
        and (fitting := result.within(settings.workspace_on(result.target)))
    }


def _planned_problems(
    demands: Sequence[Demand],
    searches: Sequence[Search],
    refused_keys: set[str],
    served: Mapping[str, Result],
    situation: Situation,
    effort: Effort,
) -> Iterator[PlannedProblem]:
    budgets_s = {search.demand.problem.key: search.budget_s for search in searches}
    for demand in demands:
        key = demand.problem.key
        redone = situation.results.get(key) if key in budgets_s else None
        searched: State = "again" if redone else "new"
        yield PlannedProblem(
            problem=demand.problem,
            calls=demand.calls,
            state="untunable" if key in refused_keys else searched if key in budgets_s else "cached",
            why_again=_why_again(redone, situation, effort) if redone else None,
            budget_s=budgets_s.get(key),
            speedup=claimed_speedup(served[key]) if key in served else None,
        )


def _why_again(result: Result, situation: Situation, effort: Effort) -> WhyAgain:
    if effort.force:
        return "force"
    if misses_a_provider(result, effort.settings, situation.devices):
        return "provider"
    return (
        "check" if effort.settings.verify and (needs_new_check(result) or not result.verified) else "effort"
    )


def _is_scaled_or_grouped(problem: Problem) -> bool:
    return bool(problem.groups) or problem.scale_a not in ("none", "scalar")


def _misses_triton(problem: Problem, situation: Situation, effort: Effort) -> bool:
    """Whether the problem may need a generated kernel, and none would race."""
    if situation.is_cpu:
        return False
    if not effort.settings.wants(TRITON):
        return problem.may_lack_lt_kernel
    lacking = [each.lacks_triton_for(problem, effort.settings) for each in situation.devices]
    return bool(lacking) and all(lacking)


def _left_out(workload: Workload, refused: Mapping[str, Sequence[Demand]]) -> Iterator[LeftOut]:
    for each in workload.untunable:
        yield LeftOut(why=f"gemmtune does not tune {each.kind}", calls=each.calls, flops=each.flops)
    for why, demands in refused.items():
        yield LeftOut(why=why, calls=sum(weight(each.calls) for each in demands), flops=flops_of(demands))


def _verdict(
    tunable: Sequence[Demand], searches: Sequence[Search], measured: Measured | None, traffic: Coverage | None
) -> Verdict:
    if tunable and traffic and sum(each.flops for each in traffic.missed) > traffic.covered.flops:
        return "other_traffic"
    if measured is None:
        return "unmeasured" if tunable else "untunable"
    if measured.work.problems < len(tunable):
        return "partial"
    if measured.decisive_speedup >= _USEFUL_SPEEDUP:
        return "gain"
    return "inconclusive" if searches or measured.speedup is None else "no_gain"
