"""Host and device memory while one tuner works through many different problems.

python -m benchmarks.memory [--problems 200] [--budget 0.2]
"""

import argparse
import os
import time
from contextlib import closing
from pathlib import Path
from random import Random

from gemmtune.model import Problem, Settings
from gemmtune.tuner.child_memory import resident_bytes
from gemmtune.tuner.devices import find_devices, open_library
from gemmtune.tuner.tuner import Tuner


def children_mib() -> float:
    statuses = (path for path in Path("/proc").glob("[0-9]*/status") if path.exists())
    children = (path.parent.name for path in statuses if f"PPid:\t{os.getpid()}\n" in path.read_text())
    return sum(resident_bytes(int(pid)) for pid in children) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--budget", type=float, default=0.2)
    options = parser.parse_args()
    (device,), rng = find_devices("auto"), Random(0)
    with Tuner(device) as tuner, closing(open_library(device)) as library:
        library.runtime.make_current()
        print(f"{tuner.target}\n\n| Problems | Parent MiB | Child's most MiB | Device MiB | Seconds |")
        print("|---" * 5 + "|")
        began_s, child_mib = time.monotonic(), 0.0
        for done in range(1, options.problems + 1):
            sizes = (rng.randint(1, 1024), 64 * rng.randint(8, 128), 64 * rng.randint(8, 128))
            problem = Problem.linear(*sizes, "f32" if device.kind == "cpu" else "bf16")
            tuner.tune(problem, Settings(budget_s=options.budget))
            child_mib = max(child_mib, children_mib())
            if done == 1 or done % 20 == 0:
                free_bytes, total_bytes = library.runtime.memory_bytes()
                parent_mib, device_mib = (
                    resident_bytes(os.getpid()) / 2**20,
                    (total_bytes - free_bytes) / 2**20,
                )
                cells = (parent_mib, child_mib, device_mib, time.monotonic() - began_s)
                print(f"| {done} | {' | '.join(f'{cell:.0f}' for cell in cells)} |", flush=True)
                child_mib = 0.0


if __name__ == "__main__":
    main()
