"""What a retune carries over from an old target, and handing that to the workers of a new one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from more_itertools import chunked, peekable

from gemmtune.errors import GemmtuneError, NotFound, QueueFull
from gemmtune.model import Demand, Job, StoredResult, Target, TargetSummary
from gemmtune.model.schedule import Effort
from gemmtune.model.store import Store
from gemmtune.model.target import match_target
from gemmtune.units import counted

# Submitting a job keeps other writers waiting, workers among them. This many take under a second.
PROBLEMS_A_JOB = 2000


def choose_old_target(stored: Sequence[TargetSummary], here: Sequence[Target], name: str | None) -> Target:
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


def old_results(store: Store, old_target: Target, label: str | None) -> Iterator[StoredResult]:
    """The most called first."""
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
    old_target = choose_old_target(store.targets.summaries(), [target], old_name)
    options = {"force": effort.force, "quick_sweeps": effort.quick_sweeps, "label": label}
    jobs: list[Job] = []
    for results in chunked(old_results(store, old_target, label), PROBLEMS_A_JOB):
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
