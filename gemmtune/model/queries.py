"""Questions that take several calls to a store. They work alike on a database and on a service."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gemmtune.model.compatibility import is_understood
from gemmtune.model.dtypes import is_generic_fp8, parse_dtype, uses_fnuz
from gemmtune.model.features import NO_FEATURES
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.groups import row_range
from gemmtune.model.jobs import Job, JobState
from gemmtune.model.listing import MAX_PAGE, Item, Page, ResultFilter
from gemmtune.model.problem import Problem
from gemmtune.model.store import JobStore, ResultStore, Store, TargetStore
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Target, match_target
from gemmtune.model.workload import Demand

_MOST_OF_A_SHAPE = 50


@dataclass(frozen=True, slots=True)
class ShapeMatches:
    """`withdrawn` is filled only if nothing is `current`, to explain why."""

    current: tuple[StoredResult, ...]
    withdrawn: tuple[StoredResult, ...] = ()


def named_target(targets: TargetStore, name: str | None) -> Target | None:
    """The target that an optional filter names. Matched here, because a 0.1 service knows only ids."""
    return match_target(targets.all(), name) if name else None


def with_dtype_as_meant(where: ResultFilter, spelling: str | None, targets: TargetStore) -> ResultFilter:
    """`fp8` selects FNUZ if that is what the filter's target uses, or without one, every GPU in the store."""
    if not is_generic_fp8(spelling):
        return where
    named = named_target(targets, where.target)
    meant = [named] if named else [each for each in targets.all() if each.backend != "cpu"]
    fnuz = bool(meant) and all(uses_fnuz(each.arch) for each in meant)
    return where.model_copy(update={"dtype": parse_dtype(spelling, fnuz=fnuz)})


def find_results(results: ResultStore, where: ResultFilter) -> Iterator[StoredResult]:
    return _all_pages(lambda cursor: results.page(where, cursor=cursor, limit=MAX_PAGE))


def find_jobs(jobs: JobStore, state: JobState | None = None, target_id: str | None = None) -> Iterator[Job]:
    """Newest first."""
    return _all_pages(lambda cursor: jobs.page(state=state, target_id=target_id, cursor=cursor))


def find_by_shape(results: ResultStore, where: ResultFilter) -> ShapeMatches:
    """`where` must give m, n and k."""
    if current := tuple(islice(find_results(results, where), _MOST_OF_A_SHAPE)):
        return ShapeMatches(current)
    withdrawn = (each for each in results.withdrawn(MAX_PAGE) if _has_shape(each.problem, where))
    return ShapeMatches((), tuple(withdrawn))


def _has_shape(problem: Problem, where: ResultFilter) -> bool:
    fewest, most = row_range(problem.n) if problem.groups else (problem.n, problem.n)
    return (problem.m, problem.k) == (where.m, where.k) and fewest <= (where.n or 0) <= most


def coverage_of(store: Store, target: Target, label: str | None) -> FlopsShare | None:
    """How much of a target's problems, or of those with a label, has a result. A 0.1 service cannot tell."""
    if label:
        labels = (each for each in store.labels.all() if each.target == target.id)
        return next((each.coverage for each in labels if each.name == label.strip()), None)
    return next((each.coverage for each in store.targets.summaries() if each.target == target), None)


def split_by_storable(store: Store, demands: Sequence[Demand]) -> tuple[list[Demand], list[Demand]]:
    """Those that the store can hold, and the others. An older service refuses a whole request for one."""
    newer = [each for each in demands if not is_understood(each.problem, NO_FEATURES)]
    known = store.features if newer else NO_FEATURES
    refused = dict.fromkeys(each for each in newer if not is_understood(each.problem, known))
    return [each for each in demands if each not in refused], list(refused)


def why_unstorable(store: Store) -> str:
    return f"{store.location} is too old to hold this kind of problem; upgrade it first"


def _all_pages(fetch: Callable[[str | None], Page[Item]]) -> Iterator[Item]:
    """Each page is fetched only when the one before it is used up."""
    page = fetch(None)
    yield from page.items
    while page.next:
        page = fetch(page.next)
        yield from page.items
