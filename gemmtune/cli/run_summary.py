"""What `run` and `bench` say about the command's matrix products."""

from gemmtune.cli.output import note
from gemmtune.integrations.run_counts import RunCounts
from gemmtune.integrations.summary import summary_lines


def print_run_summary(counts: RunCounts) -> None:
    if not counts.reached_pytorch:
        note("gemmtune reached no process: none imported PyTorch, or none could load gemmtune.")
        return
    for line in summary_lines(
        counts.stats, f"{counts.processes:,} processes" if counts.processes > 1 else ""
    ):
        note(line)
