"""What a retune carries over from an old target, and handing that to the workers of a new one."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from more_itertools import chunked, peekable

from gemmtune.errors import GemmtuneError, NotFound, QueueFull
from gemmtune.model import Demand, Job, Settings, StoredResult, Target, TargetSummary
from gemmtune.model.providers import DeviceProviders, misses_a_provider
from gemmtune.model.schedule import Effort
from gemmtune.model.store import Store
from gemmtune.model.target import match_target
from gemmtune.units import counted

# Submitting a job keeps other writers waiting, workers among them. This many take under a second.
PROBLEMS_A_JOB = 2000


def choose_old_results(
    store: Store,
    here: Mapping[Target, Sequence[DeviceProviders]],
    settings: Settings,
    name: str | None,
    label: str | None,
) -> tuple[Target, Iterator[StoredResult]]:
    """The old target, and its results with the most called first.

    A new provider, or a new version of one, leaves the target as it was. So if a target here is named, or
    no other has results, those of its own results that miss a provider are the old ones.
    """
    stored = store.targets.summaries()
    try:
        old_target = _choose_old_target(stored, list(here), name)
    except GemmtuneError:
        if (own := _own_target(stored, here, name)) is None:
            raise
    else:
        return old_target, _old_results(store, old_target, label)
    results = _old_results(store, own, label)
    if outdated := peekable(each for each in results if misses_a_provider(each, settings, here[own])):
        return own, outdated
    no_other = "" if name else "no other target has results here, and "
    raise GemmtuneError(
        f"{no_other}no result of {own.id} misses a provider, so there is nothing to carry over"
    )


def _own_target(stored: Sequence[TargetSummary], here: Container[Target], name: str | None) -> Target | None:
    try:
        named = match_target([summary.target for summary in stored if summary.results], name)
    except GemmtuneError:
        return None
    return named if named in here else None


def _choose_old_target(stored: Sequence[TargetSummary], here: Sequence[Target], name: str | None) -> Target:
    """Without a name, another target with the same device is preferred: that is an older library."""
    others = [summary.target for summary in stored if summary.results and summary.target not in here]
    if not others:
        raise GemmtuneError("no other target has results here, so there is nothing to carry over")
    devices = {target.device_name for target in here}
    same_device = [target for target in others if target.device_name in devices]
    try:
        return match_target(others if name else same_device or others, name)
    except GemmtuneError as error:
        raise GemmtuneError(f"the old target (--from): {error}") from error


def _old_results(store: Store, old_target: Target, label: str | None) -> Iterator[StoredResult]:
    results = peekable(store.results.current(old_target.id, allow_unverified=True, label=label))
    if label and not results:
        raise NotFound(f"no result of {old_target.id} has the label {label!r}, so there is nothing to retune")
    return results


def carry_labels(store: Store, target: Target, old: Iterable[StoredResult]) -> None:
    """All of each problem's labels, so that pruning one of them on the new target spares the others."""
    by_label = defaultdict(list)
    for result in old:
        for name in result.labels:
            by_label[name].append(result.problem)
    for name, problems in by_label.items():
        store.labels.add(target.id, name, problems)


def submit_retune(
    store: Store,
    target: Target,
    effort: Effort,
    submit: Callable[..., Job],
    old_name: str | None,
    label: str | None,
) -> list[Job]:
    """`submit` takes what `JobStore.submit` takes after the target."""
    live = (worker for worker in store.workers.all() if worker.live and worker.target == target)
    here = {target: [worker.providers or DeviceProviders() for worker in live]}
    _, old = choose_old_results(store, here, effort.settings, old_name, label)
    options = {"force": effort.force, "quick_sweeps": effort.quick_sweeps, "label": label}
    jobs: list[Job] = []
    for results in chunked(old, PROBLEMS_A_JOB):
        carry_labels(store, target, results)  # first, since the caller may be stopped once the job is there
        demands = [Demand(problem=each.problem, calls=each.calls) for each in results]
        try:
            jobs.append(submit(demands, effort.settings, **options))
        except QueueFull as error:
            if not jobs:
                raise
            queued = counted(sum(job.total for job in jobs), "problem")
            raise QueueFull(
                f"{error}. The first {queued} are queued; for the rest, retune again later"
            ) from error
    return jobs
