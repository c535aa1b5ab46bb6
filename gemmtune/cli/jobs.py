"""`gemmtune jobs`: list, submit, watch and cancel the work that workers do."""

import sys
import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup

from gemmtune.cli.budget_options import (
    BudgetOption,
    ExhaustiveOption,
    ForceOption,
    NoVerifyOption,
    settings_from,
)
from gemmtune.cli.options import (
    DbOption,
    JsonOption,
    ServerOption,
    TargetOption,
    TokenOption,
    WorkspaceOption,
)
from gemmtune.cli.output import note, print_json, printable, progress_bar, warn
from gemmtune.cli.run_display import warn_untuned
from gemmtune.cli.store import choose_target, open_store
from gemmtune.cli.tables import print_table
from gemmtune.cli.workload_options import (
    DTypeOption,
    Fp8Option,
    FusedOption,
    Sources,
    TableOption,
    TokensOption,
    TpOption,
    TransOption,
    read_arguments,
)

if TYPE_CHECKING:
    from gemmtune.model import Job
    from gemmtune.model.store import Store

_POLL_S = 0.5
_SHOWN_JOBS = 50

JobArgument = Annotated[str, Argument(metavar="JOB", help="A job's id.")]


class _State(StrEnum):
    queued = "queued"
    running = "running"
    done = "done"
    failed = "failed"
    cancelled = "cancelled"


class _ListsByDefault(TyperGroup):
    """Also lets options such as --server stand before the subcommand."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        place = next((place for place, word in enumerate(args) if word in self.commands), None)
        if place is not None:
            args = [args[place], *args[:place], *args[place + 1 :]]
        elif not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


app = Typer(cls=_ListsByDefault, help="List, submit, watch and cancel jobs. Alone, it lists them.")


@app.command("list")
def list_jobs(
    state: Annotated[_State | None, Option(help="Only jobs in this state.")] = None,
    target: TargetOption = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most jobs to show.")] = _SHOWN_JOBS,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """List jobs, newest first."""
    with open_store(db, server, token) as store:
        target_id = choose_target(store.targets.all(), target).id if target else None
        jobs = list(islice(_all_jobs(store, state, target_id), limit))
    if not jobs:
        note("No jobs. `gemmtune jobs submit` makes one.")
    _print_jobs(jobs, as_json)


@app.command()
def submit(
    sources: Sources,
    dtype: DTypeOption = None,
    trans: TransOption = None,
    tokens: TokensOption = None,
    tp: TpOption = 1,
    fused: FusedOption = True,
    table: TableOption = None,
    fp8: Fp8Option = None,
    target: TargetOption = None,
    priority: Annotated[int, Option(min=-1000, max=1000, metavar="N", help="Higher goes first.")] = 0,
    budget: BudgetOption = None,
    exhaustive: ExhaustiveOption = False,
    workspace: WorkspaceOption = None,
    force: ForceOption = False,
    no_verify: NoVerifyOption = False,
    wait: Annotated[bool, Option("--wait", help="Then watch the job until it ends.")] = False,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Queue a workload for the workers of one target."""
    from gemmtune.model.schedule import by_importance

    settings = settings_from(budget, exhaustive, workspace, no_verify)
    with open_store(db, server, token) as store:
        # Without --target, the service's default target counts.
        chosen = choose_target(store.targets.all(), target) if target else store.targets.resolve(None)
        workload = read_arguments(
            sources,
            target=chosen,
            dtype=dtype,
            trans=trans,
            tokens=tokens,
            tp=tp,
            fused=fused,
            table=table,
            fp8=fp8,
        )
        job = store.jobs.submit(
            chosen.id,
            by_importance(workload.demands),
            settings,
            priority=priority,
            force=force,
            quick_sweeps=budget is None,
        )
        if wait:
            _watch(store, job, as_json)
        else:
            _warn_if_unattended(job)
            _print_jobs([job], as_json)


@app.command()
def watch(
    job_id: JobArgument,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Follow a job until it ends. The exit status is 1 unless it is done; Ctrl-C leaves it running."""
    with open_store(db, server, token) as store:
        _watch(store, store.jobs.get(job_id), as_json)


@app.command()
def cancel(
    job_id: JobArgument,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cancel a job. Its finished results stay, and problems that another job wants go on."""
    with open_store(db, server, token) as store:
        job = store.jobs.cancel(job_id)
    if job.state != "cancelled":
        note("The job had already ended.")
    _print_jobs([job], as_json)


def _all_jobs(store: "Store", state: _State | None, target_id: str | None) -> Iterator["Job"]:
    cursor = None
    while True:
        page = store.jobs.page(state=state.value if state else None, target_id=target_id, cursor=cursor)
        yield from page.items
        if not (cursor := page.next):
            return


def _watch(store: "Store", job: "Job", as_json: bool) -> None:
    from gemmtune.worker.outages import OUTAGE_S, retry_during_outage

    job_id, shown = job.id, None
    with progress_bar() as bar:
        task = bar.add_task(printable(job.title), total=job.total, completed=job.done + job.failed)
        while not job.is_finished:
            if shown is None or shown.live_workers:
                _warn_if_unattended(job)
            if not sys.stderr.isatty() and (shown is None or _progress(shown) != _progress(job)):
                note(f"Job {job_id}: {_progress(job)}")
            shown = job
            time.sleep(_POLL_S)
            job = retry_during_outage(
                lambda: store.jobs.get(job_id), give_up=lambda waited_s: waited_s > OUTAGE_S
            )
            bar.update(task, completed=job.done + job.failed)
    for item in store.jobs.items(job_id) if job.failed else ():
        if item.state == "failed":
            warn_untuned(item.problem, item.error or "", job.target)
    _print_jobs([job], as_json)
    if job.state != "done":
        raise Exit(1)


def _warn_if_unattended(job: "Job") -> None:
    if not (job.live_workers or job.is_finished):
        warn(f"target {job.target} has no live worker; the job waits until `gemmtune worker` starts on one")


def _progress(job: "Job") -> str:
    return f"{job.done:,}/{job.total:,} done" + (f", {job.failed:,} failed" if job.failed else "")


def _print_jobs(jobs: Sequence["Job"], as_json: bool) -> None:
    if as_json:
        for job in jobs:
            print_json(job)
        return
    rows = (
        {
            "job": job.id,
            "state": job.state if job.live_workers or job.is_finished else f"{job.state} (no worker)",
            "progress": _progress(job),
            "problems": job.title,
            "target": job.target,
        }
        for job in jobs
    )
    print_table(rows, clip="target")
