"""`gemmtune run`: start a command so that its PyTorch processes use tuned solutions."""

import json
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from gemmtune.atomic import write_atomically
from gemmtune.cli.options.application import ApplicationOptions, CommandArgument
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.output import fail, message_for, note, warn
from gemmtune.cli.run_summary import print_run_summary
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.processes import NotRunnable, exit_like, require_runnable, run_command
from gemmtune.integrations.run_counts import RunCounts, read_run_counts
from gemmtune.integrations.workload_file import SharedRecording, require_own_file
from gemmtune.units import counted


@expand_groups
def run(
    *,
    command: CommandArgument,
    record: Annotated[
        Path | None,
        Option("--record", envvar="GEMMTUNE_RECORD", metavar="FILE", help="Write the workload, for `tune`."),
    ] = None,
    summary: Annotated[
        Path | None, Option("--summary", metavar="FILE", help="Also write what happened as JSON.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", envvar="GEMMTUNE_QUIET", help="Print no summary.")] = False,
    options: ApplicationOptions,
) -> None:
    """Run a command so that its PyTorch processes use tuned kernels.

    It reaches every Python process under the command that imports PyTorch and has gemmtune installed.
    The command's exit status, signals and streams pass through, and a summary follows on stderr.
    """
    with tempfile.NamedTemporaryFile(prefix="gemmtune-run-") as scratch:
        outcomes = Path(scratch.name)
        variables = options.variables(outcomes, record)
        require_runnable(command)
        # A file that cannot be written is found now, and not after hours of work.
        if summary and not (summary.is_fifo() or summary.is_char_device()):
            require_own_file(summary, (b'{"hits":',), "a summary")
            write_atomically(summary, [])
        recording = SharedRecording(record) if record else None
        try:
            status, _ = run_command(command, variables)
        except NotRunnable:
            if recording:
                recording.finish()
            raise
        # The command's status must get through. Rich raises SystemExit if stderr is a closed pipe.
        with suppress(Exception, SystemExit):
            try:
                _finish(outcomes, options, recording, summary, quiet)
            except Exception as error:
                fail(f"gemmtune could not finish its report: {message_for(error) or repr(error)}")
    exit_like(status)


def _finish(
    outcomes: Path,
    options: ApplicationOptions,
    recording: SharedRecording | None,
    summary: Path | None,
    quiet: bool,
) -> None:
    advice = _finish_recording(recording) if recording else None
    counts = read_run_counts(outcomes)
    if has_service := options.store_options.chosen_server is not None:
        _report_misses(counts, options)
    if summary:
        calls = counts.stats.model_dump(exclude={"results", "skipped", "etag", "error"})
        fields = {**calls, "processes": counts.processes, "missed_problems": len(counts.missed)}
        write_atomically(summary, [f"{json.dumps(fields)}\n"])
    if quiet:
        return
    print_run_summary(counts)
    if advice:
        note(advice)
    elif counts.missed:
        cure = (
            "The service queues them if the token may submit." if has_service else "--record FILE lists them."
        )
        note(f"Not tuned: {counted(len(counts.missed), 'problem')}. {cure}")


def _finish_recording(recording: SharedRecording) -> str:
    problems, is_final = recording.finish()
    if not problems:
        return "Recorded nothing; an earlier recording stays." if is_final else "Recorded nothing so far."
    so_far = "" if is_final else " so far; other processes are still adding to the file"
    next_step = shlex.join(["gemmtune", "tune", str(recording.path)])
    return f"Recorded {counted(problems, 'problem')}{so_far}. Next: {next_step}"


def _report_misses(counts: RunCounts, options: ApplicationOptions) -> None:
    if not counts.unreported:
        return
    try:
        with options.store_options.open() as store:
            for target, problems in counts.unreported.items():
                store.demand.report_misses(target, problems)
    except GemmtuneError as error:
        warn(f"the last misses did not reach the service: {error}")
