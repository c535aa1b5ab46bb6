"""`gemmtune jobs`: list, submit, watch and cancel the work that workers do."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup

from gemmtune.cli.gains import gain_lines
from gemmtune.cli.options.common import JsonOption, LabelFilterOption, LabelOption, TargetOption
from gemmtune.cli.options.effort import EffortOptions
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.options.workload import WorkloadOptions
from gemmtune.cli.output import note, print_json, printable, say, warn
from gemmtune.cli.progress import progress_bar, warn_untuned
from gemmtune.cli.tables import print_table
from gemmtune.model import Job
from gemmtune.model.queries import find_jobs, named_target, split_by_storable, why_unstorable
from gemmtune.model.store import JobStore
from gemmtune.model.target import match_target
from gemmtune.worker.jobs import solved_by_now, submit_job, wait_for_job
from gemmtune.worker.retune_jobs import submit_retune

_JobArgument = Annotated[str, Argument(metavar="JOB", help="A job's id.")]
_PriorityOption = Annotated[int, Option(min=-1000, max=1000, metavar="N", help="Higher goes first.")]
_WaitOption = Annotated[bool, Option("--wait", help="Then watch the job until it ends.")]


class _State(StrEnum):
    queued = "queued"
    running = "running"
    done = "done"
    failed = "failed"
    cancelled = "cancelled"


class _ListsByDefault(TyperGroup):
    """Takes `jobs` for `jobs list`, and `jobs --server URL cancel ID` for `jobs cancel --server URL ID`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        place = next((place for place, word in enumerate(args) if word in self.commands), None)
        if place is not None:
            args = [args[place], *args[:place], *args[place + 1 :]]
        elif not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


app = Typer(cls=_ListsByDefault, help="List, submit, watch and cancel jobs. Alone, it lists them.")


@app.command("list")
@expand_groups
def list_jobs(
    *,
    state: Annotated[_State | None, Option(help="Only jobs in this state.")] = None,
    target: TargetOption = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most jobs to show.")] = 50,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """List jobs, newest first."""
    with store_options.open() as store:
        only = named_target(store.targets, target)
        found = find_jobs(store.jobs, state.value if state else None, only.id if only else None)
        jobs = list(islice(found, limit))
    if not jobs:
        note("No jobs. `gemmtune jobs submit` makes one.")
    _print_jobs(jobs, as_json)


@app.command()
@expand_groups
def submit(
    *,
    workload_options: WorkloadOptions,
    label: LabelOption = None,
    target: TargetOption = None,
    effort_options: EffortOptions,
    priority: _PriorityOption = 0,
    wait: _WaitOption = False,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Queue a workload for the workers of one target.

    It is planned as `gemmtune tune` would plan it, quick sweeps included. Without --target, the job is for
    the service's default target. With --wait it ends with the gain, and how much of the workload that covers.
    """
    effort = effort_options.effort()
    with store_options.open() as store:
        chosen = named_target(store.targets, target) or store.targets.resolve(None)
        workload = workload_options.read(chosen)
        demands, refused = split_by_storable(store, workload.demands)
        for demand in refused:
            warn_untuned(demand.problem, why_unstorable(store), chosen.device_name)
        if not demands:
            raise Exit(1)
        job = submit_job(
            store, chosen, demands, effort, guesses=workload.guesses, priority=priority, label=label
        )
        went_well = _show_jobs(store.jobs, [job], wait, as_json)
        if wait and not as_json and (solved := solved_by_now(store, chosen, demands, effort.settings)):
            for line in gain_lines(solved, workload):
                say(line)
    if refused or not went_well:
        raise Exit(1)


@app.command()
@expand_groups
def retune(
    *,
    old_target: Annotated[
        str | None,
        Option("--from", envvar="GEMMTUNE_FROM", metavar="ID", help="The old target, if there are several."),
    ] = None,
    new_target: Annotated[
        str, Option("--to", "--target", metavar="ID", help="The new target. A worker's start makes it known.")
    ],
    label: LabelFilterOption = None,
    effort_options: EffortOptions,
    priority: _PriorityOption = 0,
    wait: _WaitOption = False,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Queue one target's problems for the workers of another, as for a library upgrade.

    The most used go first, with a job for every 2,000. `gemmtune compare` shows the outcome.
    """
    with store_options.open() as store:
        target = match_target(store.targets.all(), new_target)
        submit_one = partial(store.jobs.submit, target.id, priority=priority)
        jobs = submit_retune(store, target, effort_options.effort(), submit_one, old_target, label)
        _show_submitted(store.jobs, jobs, wait, as_json)


@app.command()
@expand_groups
def watch(job_id: _JobArgument, store_options: StoreOptions, as_json: JsonOption = False) -> None:
    """Show a job's progress until it ends.

    The exit status is 1 unless it is done. Ctrl-C leaves it running.
    """
    with store_options.open() as store:
        _show_submitted(store.jobs, [store.jobs.get(job_id)], wait=True, as_json=as_json)


@app.command()
@expand_groups
def cancel(job_id: _JobArgument, store_options: StoreOptions, as_json: JsonOption = False) -> None:
    """Cancel a job.

    Its finished results stay, and problems that another job wants go on.
    """
    with store_options.open() as store:
        job = store.jobs.cancel(job_id)
    if job.state != "cancelled":
        note("The job had already ended.")
    _print_jobs([job], as_json)


def _show_submitted(store: JobStore, jobs: Sequence[Job], wait: bool, as_json: bool) -> None:
    if not _show_jobs(store, jobs, wait, as_json):
        raise Exit(1)


def _show_jobs(store: JobStore, jobs: Sequence[Job], wait: bool, as_json: bool) -> bool:
    """False if one was waited for and did not end as done."""
    if wait:
        jobs = [_watch(store, job) for job in jobs]
    elif jobs:
        _warn_if_waiting(jobs[-1])
    _print_jobs(jobs, as_json)
    return not wait or all(job.state == "done" for job in jobs)


def _watch(jobs: JobStore, job: Job) -> Job:
    previous: Job | None = None

    def show(now: Job) -> None:
        nonlocal previous
        bar.update(task, completed=now.done + now.failed)
        if previous is None or _why_waiting(previous) != _why_waiting(now):
            _warn_if_waiting(now)
        if not sys.stderr.isatty() and (previous is None or _progress(previous) != _progress(now)):
            note(f"Job {now.id}: {_progress(now)}")
        previous = now

    with progress_bar() as bar:
        task = bar.add_task(printable(job.title), total=job.total, completed=job.done + job.failed)
        report = wait_for_job(jobs, job, show)
    for item in report.failures:
        warn_untuned(item.problem, item.error or "", job.target)
    return report.job


def _warn_if_waiting(job: Job) -> None:
    if why := _why_waiting(job):
        warn(why)


def _why_waiting(job: Job) -> str | None:
    if not (job.live_workers or job.is_finished):
        return f"target {job.target} has no live worker; the job waits until `gemmtune worker` starts on one"
    return job.blocked and f"the job waits, as {job.blocked}"


def _state(job: Job) -> str:
    if job.blocked:
        return f"{job.state} (no provider)"
    return job.state if job.live_workers or job.is_finished else f"{job.state} (no worker)"


def _progress(job: Job) -> str:
    return f"{job.done:,}/{job.total:,} done" + (f", {job.failed:,} failed" if job.failed else "")


def _print_jobs(jobs: Sequence[Job], as_json: bool) -> None:
    if as_json:
        for job in jobs:
            print_json(job)
        return
    rows = (
        {
            "job": job.id,
            "state": _state(job),
            "progress": _progress(job),
            "problems": f"{job.title} ({job.label})" if job.label else job.title,
            "target": job.target,
        }
        for job in jobs
    )
    print_table(rows, clip="target")
