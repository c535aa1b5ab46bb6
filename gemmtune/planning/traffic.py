"""How many of an application's calls find a result, and what the others almost find."""

from collections.abc import Callable, Collection, Iterable
from functools import cache

from gemmtune.client.result_index import ResultIndex
from gemmtune.formats.readers import Workload
from gemmtune.model import Problem, Settings
from gemmtune.model.coverage import flops_of
from gemmtune.planning.near_misses import NearMisses
from gemmtune.planning.plan import Coverage, Uncovered, Work
from gemmtune.planning.situation import Situation

# The n whose winner a client would borrow for a problem.
Lender = Callable[[Problem], int | None]


def coverage_of(workload: Workload, served: Iterable[Problem], lender: Lender) -> Coverage:
    by_key = {problem.key: problem for problem in served}
    near_misses = NearMisses(by_key.values())
    demands = [each for each in workload.demands if not each.problem.is_empty]
    missed = sorted(
        (each for each in demands if each.problem.key not in by_key), key=lambda each: -flops_of([each])
    )
    uncovered = [
        Uncovered(
            problem=each.problem,
            calls=each.calls,
            flops=flops_of([each]),
            borrows_from_n=lender(each.problem),
            near_miss=near_misses.find(each.problem),
        )
        for each in missed
    ]
    tunable = Work.of(demands)
    all_calls = tunable.calls + sum(each.calls for each in workload.untunable)
    return Coverage(
        total=tunable.model_copy(update={"calls": all_calls, "flops": workload.flops}),
        unsized_calls=sum(each.calls for each in workload.untunable if each.flops is None),
        covered=Work.of(each for each in demands if each.problem.key in by_key),
        borrowable=Work.of(each for each, why in zip(missed, uncovered, strict=True) if why.borrows_from_n),
        missed=tuple(uncovered),
    )


def lender_in(situation: Situation, served: Collection[Problem], settings: Settings) -> Lender:
    """Answers as a client with `borrow` would."""
    store, target = situation.store, situation.target
    if store is None or target is None:
        return lambda _: None
    families = {problem.family for problem in served}

    @cache
    def index() -> ResultIndex:
        """It holds every result's finalists, so it is fetched only once a problem has neighbours."""
        return ResultIndex(store.results.snapshot(target.id, evidence=True), target, on_skip=lambda: None)

    def lender(problem: Problem) -> int | None:
        borrowed = (
            index().borrow(problem, settings.workspace_on(target)) if problem.family in families else None
        )
        return borrowed.borrowed_from_n if borrowed and borrowed.verified else None

    return lender
