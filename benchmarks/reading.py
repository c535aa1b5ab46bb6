"""How `gemmtune shapes` scales on large logs of repeats: time, memory, and whether time is linear.

    python -m benchmarks.reading [--megabytes 1000]

Each log is written to a temporary file and read by a new process, whole and at a quarter of its size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

PROBLEMS = 200
LIMIT_S_PER_GB = 60
LIMIT_S_PER_GB_OF_JSON = 120  # no event repeats another, so each is parsed
LIMIT_MB = 200
# Linear growth gives 1; start-up time makes a small run look better than that.
LIMIT_GROWTH = 1.25


def tokens(call: int) -> int:
    return 1 + call % PROBLEMS


def bench_line(call: int) -> str:
    return (
        f"hipblaslt-bench --api_method c -m 6144 -n {tokens(call)} -k 4096 --lda 4096 --ldb 4096 --ldc 6144 "
        "--ldd 6144  --stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 "
        "--transA T --transB N --batch_count 1  --a_type bf16_r --b_type bf16_r --c_type bf16_r "
        "--d_type bf16_r --scale_type f32_r --bias_type f32_r   --compute_type f32_r \n"
    )


def stamped_bench_line(call: int) -> str:
    prefix = f"{call / 1000:.3f} (Worker pid={call % 8 + 900}) "
    return f"{prefix}{bench_line(call)}{prefix}INFO request {call} done, {call % 977} cached\n"


def cublaslt_lines(call: int) -> str:
    prefix = f"[2026-01-01 {call // 3600 % 24:02}:{call // 60 % 60:02}:{call % 60:02}][cublasLt][{call % 8}]"
    a, b, d = (f"0X7F{(call * 3 + operand) * 512:010X}" for operand in range(3))
    out = f"[type=R_16BF rows=6144 cols={tokens(call)} ld=6144]"
    return (
        f"{prefix}[Api][cublasLtMatmulDescCreate] matmulDesc={a} computeType=COMPUTE_32F scaleType=0\n"
        f"{prefix}[Trace][cublasLtMatmul] A={a} Adesc=[type=R_16BF rows=4096 cols=6144 ld=4096] "
        f"B={b} Bdesc=[type=R_16BF rows=4096 cols={tokens(call)} ld=4096] C={d} Cdesc={out} "
        f"D={d} Ddesc={out} "
        "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T] algo=[algoId=66] "
        "workSpace=0X0 workSpaceSizeInBytes=0 beta=0 outOfPlace=0 stream=0X0\n"
    )


def rocblas_trace_line(call: int) -> str:
    a, b, d = (f"0x7f{(call * 3 + operand) * 512:010x}" for operand in range(3))
    return (
        f"rocblas_gemm_ex,T,N,6144,{tokens(call)},4096,1,{a},f16_r,4096,{b},f16_r,4096,0,"
        f"{d},f16_r,6144,{d},f16_r,6144,f32_r,0,0,none,atomics_allowed\n"
    )


def tunableop_line(call: int) -> str:
    return f"GemmTunableOp_BFloat16_TN,tn_6144_{tokens(call)}_4096_ld_4096_4096_6144\n"


def profiler_events(call: int) -> str:
    """A product among other operators, as Kineto spaces them."""
    event = (
        '  {{\n    "ph": "X", "cat": "cpu_op", "name": "aten::{}", "pid": 7, "tid": 7,\n'
        '    "ts": {}.125, "dur": 9.5,\n    "args": {{\n      "External id": {}, '
        '"Concrete Inputs": ["", ""], '
        '"Input type": ["c10::BFloat16", "c10::BFloat16"], "Input Strides": [[4096, 1], [1, 4096]], '
        '"Input Dims": [[{}, 4096], [4096, 6144]]\n    }}\n  }}'
    )
    names = ("mm", "add", "mul", "view", "empty", "t", "as_strided", "copy_")
    events = (event.format(name, call * 100 + 10 * i, call, tokens(call)) for i, name in enumerate(names))
    return (",\n" if call else '{"traceEvents": [\n') + ",\n".join(events)


LOGS: dict[str, Callable[[int], str]] = {
    "hipBLASLt bench lines": bench_line,
    "the same, time-stamped among other output": stamped_bench_line,
    "cuBLASLt, changing times and pointers": cublaslt_lines,
    "rocBLAS trace, changing pointers": rocblas_trace_line,
    "TunableOp untuned rows": tunableop_line,
    "PyTorch profiler trace": profiler_events,
}


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    peak_mb: float


def write_log(path: Path, line_of: Callable[[int], str], size_bytes: int) -> int:
    """Return the number of calls written."""
    written = 0
    with path.open("w") as log:
        for calls in count():
            if written >= size_bytes:
                break
            written += log.write(line_of(calls))
        if line_of is profiler_events:
            log.write("]}")
    return calls


def measure(line_of: Callable[[int], str], size_bytes: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        log, answer = Path(folder, "log"), Path(folder, "answer")
        calls = write_log(log, line_of, size_bytes)
        command = [sys.executable, "-m", "gemmtune", "shapes", "--json", str(log)]
        started = time.perf_counter()
        with (
            answer.open("w") as out,
            subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL) as child,
        ):
            _, _, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - started
        found = [json.loads(line)["calls"] for line in answer.read_text().splitlines()]
    if (len(found), sum(found)) != (PROBLEMS, calls):
        sys.exit(f"read {len(found)} problems and {sum(found)} calls, not {PROBLEMS} and {calls}")
    return Run(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of each log")
    megabytes = parser.parse_args().megabytes
    print("| Log | Seconds a GB | CPU seconds a GB | Peak MB | CPU time over 4 times a quarter's |")
    print("|---|---|---|---|---|")
    missed = []
    for name, line_of in LOGS.items():
        quarter, whole = (measure(line_of, megabytes * 1_000_000 // parts) for parts in (4, 1))
        wall_s, cpu_s = (seconds * 1000 / megabytes for seconds in (whole.wall_s, whole.cpu_s))
        growth = whole.cpu_s / (4 * quarter.cpu_s)
        print(f"| {name} | {wall_s:.1f} | {cpu_s:.1f} | {whole.peak_mb:.0f} | {growth:.2f} |", flush=True)
        limit_s = LIMIT_S_PER_GB_OF_JSON if line_of is profiler_events else LIMIT_S_PER_GB
        if wall_s > limit_s or whole.peak_mb > LIMIT_MB or growth > LIMIT_GROWTH:
            missed.append(name)
    if missed:
        sys.exit(f"over the time for a GB, {LIMIT_MB} MB or linear time: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
