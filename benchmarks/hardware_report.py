"""Runs the hardware tests and the GPU benchmarks, and writes all that they print to one file.

python -m benchmarks.hardware_report [FILE]
"""

import subprocess
import sys
from pathlib import Path

_STEPS = (
    "gemmtune doctor",
    "pytest tests/hardware --tb=short",
    "benchmarks.candidate_cost",
    "benchmarks.kinds",
    "benchmarks.gpu recorded held-out",
    "benchmarks.gpu bf16_TN_4096_128_4096 --exhaustive",
)


def main() -> int:
    path = Path(sys.argv[1] if sys.argv[1:] else "gemmtune-hardware-report.txt")
    failed = []
    with path.open("w") as report:
        for step in _STEPS:
            print(f"Running {step}", flush=True)
            print(f"\n$ python -m {step}", file=report, flush=True)
            if subprocess.call([sys.executable, "-u", "-m", *step.split()], stdout=report, stderr=report):
                failed.append(step)
    print(f"Wrote {path}. Read it before you share it: it names your GPU, libraries and folders.")
    if failed:
        print(f"These failed, which is worth sharing too: {'; '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
