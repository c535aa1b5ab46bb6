"""Reading what the processes under `gemmtune run` have counted."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from gemmtune.client.stats import PAUSE, Stats
from gemmtune.integrations.count_file import read_counts
from gemmtune.model import Problem, Target

# Beside the outcomes of its calls, a process counts that it has imported PyTorch and that it ends in order.
STARTED, ENDED = "started", "ended"


@dataclass(frozen=True, slots=True)
class RunCounts:
    stats: Stats
    processes: int  # that have multiplied
    reached_pytorch: bool
    missed: frozenset[str]  # problem keys
    unreported: dict[Target, list[Problem]]  # the misses of processes that had no time to report them


def read_run_counts(path: Path) -> RunCounts:
    lines = list(read_counts(path))
    ended = {line["pid"] for line in lines if line["outcome"] == ENDED}
    calls: Counter[str] = Counter()
    missed = set()
    unreported: dict[Target, dict[str, Problem]] = defaultdict(dict)
    for line in lines:
        if line["outcome"] not in (STARTED, ENDED):
            calls[line["outcome"]] += line["calls"]
        if "problem" in line:
            problem = Problem.model_validate(line["problem"])
            missed.add(problem.key)
            if line["pid"] not in ended:
                unreported[Target.model_validate(line["target"])][problem.key] = problem
    return RunCounts(
        stats=Stats.of(calls),
        processes=len({line["pid"] for line in lines if line["outcome"] not in (STARTED, ENDED, PAUSE)}),
        reached_pytorch=bool(lines),
        missed=frozenset(missed),
        unreported={target: list(problems.values()) for target, problems in unreported.items()},
    )
