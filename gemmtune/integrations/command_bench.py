"""Timing a whole command with and without tuning."""

import math
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from gemmtune.errors import GemmtuneError
from gemmtune.integrations.processes import exit_like, run_command
from gemmtune.integrations.run_counts import RunCounts, read_run_counts

_SHOWN_LINES = 20


class RunFailed(GemmtuneError):
    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.last_lines = output.splitlines()[-_SHOWN_LINES:]


def compile_metric(pattern: str) -> re.Pattern[str]:
    try:
        metric = re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise GemmtuneError(f"--metric is not a regular expression: {error}") from error
    if metric.groups > 1:
        raise GemmtuneError("--metric may have one group, around the figure; write (?:...) for the others")
    return metric


class CommandBench:
    """`variables` are those of a tuned run, and name `outcomes` as the file that it counts its calls in."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        outcomes: Path,
        metric: re.Pattern[str] | None,
    ) -> None:
        self._command, self._variables, self._outcomes, self._metric = command, variables, outcomes, metric

    def measure(self, is_tuned: bool) -> float:
        """One run's figure, or its seconds."""
        # GEMMTUNE_DISABLE also switches off a program that calls `enable` itself.
        variables = {
            **self._variables,
            **({} if is_tuned else {"GEMMTUNE_RUN": "0", "GEMMTUNE_DISABLE": "1"}),
        }
        if is_tuned:
            self._outcomes.write_bytes(b"")
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            began_s = time.perf_counter()
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            status, stop_signal = run_command(self._command, variables, **streams)
            wall_s = time.perf_counter() - began_s
            if stop_signal:
                exit_like(-stop_signal)
            log.seek(0)
            output = log.read()
        way = "with tuning" if is_tuned else "without tuning"
        if status:
            end = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
            raise RunFailed(f"the command {end} in a run {way}", output)
        return wall_s if self._metric is None else _figure(self._metric, output, way)

    def last_counts(self) -> RunCounts:
        return read_run_counts(self._outcomes)


def _figure(metric: re.Pattern[str], output: str, way: str) -> float:
    """From the last match, as a program's first figures include its warm-up."""
    if not (matches := metric.findall(output)):
        raise RunFailed(f"--metric matches nothing that the command printed in a run {way}", output)
    text = matches[-1].strip()
    try:
        # Only commas that group thousands are dropped; `1,5` is refused and not read as 15.
        figure = float(
            text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text) else text
        )
    except ValueError:
        figure = math.nan
    if not 0 < figure < math.inf:
        raise RunFailed(
            f"--metric found {text[:60]!r}, which is not a positive number; put (...) around one", output
        )
    return figure
