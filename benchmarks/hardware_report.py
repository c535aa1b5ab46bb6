"""Runs the hardware tests and the GPU benchmarks, and writes all that they print to one file.

python -m benchmarks.hardware_report [FILE]
"""

import shlex
import subprocess
import sys
from pathlib import Path

_AGAINST_INDUCTOR = "awkward awkward-held-out recorded"
_STEPS = (
    "gemmtune doctor",
    "pytest tests/hardware --tb=short",
    "benchmarks.candidate_cost",
    "benchmarks.kinds",
    f"benchmarks.inductor_peer {_AGAINST_INDUCTOR}",
    f"benchmarks.gpu {_AGAINST_INDUCTOR} --twice",
    "benchmarks.gpu held-out --no-inductor",
    "benchmarks.gpu bf16_TN_4096_128_4096 --exhaustive --no-inductor",
    "benchmarks.host_time",
    "benchmarks.tokens --cold --only-tuning",
    "benchmarks.programs --only 'gpt2 f16' smollm2",
)


def main() -> int:
    path = Path(sys.argv[1] if sys.argv[1:] else "gemmtune-hardware-report.txt")
    failed = []
    with path.open("w") as report:
        for step in _STEPS:
            print(f"Running {step}", flush=True)
            print(f"\n$ python -m {step}", file=report, flush=True)
            command = [sys.executable, "-u", "-m", *shlex.split(step)]
            if subprocess.call(command, stdout=report, stderr=report):
                failed.append(step)
    print(f"Wrote {path}. Read it before you share it: it names your GPU, libraries and folders.")
    if failed:
        print(f"These failed, which is worth sharing too: {'; '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
