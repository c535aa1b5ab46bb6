"""Questions that take several calls to a store. They work alike on a database and on a service."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from gemmtune.model.dtypes import is_generic_fp8, parse_dtype, uses_fnuz
from gemmtune.model.jobs import Job, JobState
from gemmtune.model.listing import MAX_PAGE, Item, Page, ResultFilter
from gemmtune.model.store import JobStore, ResultStore, TargetStore
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Target, match_target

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
    withdrawn = (
        each
        for each in results.withdrawn(MAX_PAGE)
        if (each.problem.m, each.problem.n, each.problem.k) == (where.m, where.n, where.k)
    )
    return ShapeMatches((), tuple(withdrawn))


def _all_pages(fetch: Callable[[str | None], Page[Item]]) -> Iterator[Item]:
    """Each page is fetched only when the one before it is used up."""
    page = fetch(None)
    yield from page.items
    while page.next:
        page = fetch(page.next)
        yield from page.items
