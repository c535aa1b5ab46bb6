"""The submitter's side of the queue: handing a workload to the workers, and waiting for them."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from gemmtune.model import Demand, Guess, Job, JobItem, Settings, Target
from gemmtune.model.compatibility import is_understood
from gemmtune.model.schedule import Effort
from gemmtune.model.store import JobStore, Store
from gemmtune.worker.outages import OUTAGE_S, retry_during_outage
from gemmtune.worker.outcome import Solved

_POLL_S = 0.5


@dataclass(frozen=True, slots=True)
class JobReport:
    """A job that has ended, and those of its problems that failed."""

    job: Job
    failures: tuple[JobItem, ...]


def submit_job(
    store: Store,
    target: Target,
    demands: Sequence[Demand],
    effort: Effort,
    *,
    guesses: Iterable[Guess] = (),
    priority: int = 0,
    label: str | None = None,
) -> Job:
    """Workers read their hints from the store, so the guesses that can help this job are stored first."""
    keys = {demand.problem.key for demand in demands}
    helpful = (each for each in guesses if each.backend == target.backend and each.problem.key in keys)
    store.guesses.add(each for each in helpful if is_understood(each, store.features))
    return store.jobs.submit(
        target.id,
        demands,
        effort.settings,
        priority=priority,
        force=effort.force,
        quick_sweeps=effort.quick_sweeps,
        label=label,
    )


def wait_for_job(jobs: JobStore, job: Job, on_poll: Callable[[Job], None]) -> JobReport:
    """`on_poll` sees the job twice a second until it ends. A store that is down is waited for."""
    while not job.is_finished:
        on_poll(job)
        time.sleep(_POLL_S)
        job = retry_during_outage(partial(jobs.get, job.id), give_up=lambda waited_s: waited_s > OUTAGE_S)
    items = jobs.items(job.id) if job.failed else ()
    return JobReport(job, tuple(item for item in items if item.state == "failed"))


def solved_by_now(
    store: Store, target: Target, demands: Sequence[Demand], settings: Settings
) -> list[Solved]:
    """Those of a job's demands that have a result, as `gemmtune tune` would now find them."""
    found = store.results.lookup(
        target.id,
        [demand.problem for demand in demands],
        workspace_bytes=settings.workspace_on(target),
        allow_unverified=not settings.verify,
    )
    return [Solved(demand, result, "cached") for demand, result in zip(demands, found, strict=True) if result]
