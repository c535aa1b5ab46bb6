"""Inductor's max-autotune as a peer. As a command, it fills Inductor's cache for a later `benchmarks.gpu`.

python -m benchmarks.inductor_peer GROUP_OR_NAME... [--jobs N]

One problem takes seconds to compile and keeps few cores busy, so the command works on many at once.
Inductor keeps its choices under TORCHINDUCTOR_CACHE_DIR.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager
from typing import Any

import torch

from benchmarks.problems import names_in, parse_name
from benchmarks.retime import Call, Operands

_MOST_JOBS = 16  # each holds a context on the GPU


def inductor_pick(operands: Operands) -> Call:
    torch.compiler.reset()  # after eight shapes for one function, it would stop compiling
    options = {"mode": "max-autotune-no-cudagraphs", "dynamic": False, "fullgraph": True}
    product = torch.compile(_scaled_product if operands.scales else _product, **options)
    more = (*operands.scales.values(), operands.out.dtype) if operands.scales else ()

    def launch(weight: torch.Tensor) -> torch.Tensor:
        return product(*operands.factors(weight), *more)

    launch(operands.weights[0])
    return launch


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return torch.mm(left, right)


def _scaled_product(
    left: torch.Tensor, right: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    return torch._scaled_mm(left, right, scale_a, scale_b, out_dtype=dtype)


def _take_turns(gpu_lock: AbstractContextManager[Any]) -> None:
    """Inductor would choose badly if it timed its candidates while another process timed its own."""
    from torch._inductor.runtime.benchmarking import benchmarker

    timed: Callable[..., Any] = benchmarker.benchmark_gpu

    def timed_alone(*arguments: Any, **options: Any) -> Any:
        with gpu_lock:
            return timed(*arguments, **options)

    benchmarker.benchmark_gpu = timed_alone


def _compile(name: str) -> float:
    began_s = time.monotonic()
    inductor_pick(Operands(parse_name(name), copies=1))
    return time.monotonic() - began_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", help="As for benchmarks.gpu.")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), _MOST_JOBS))
    options = parser.parse_args()
    names = dict.fromkeys(name for group in options.groups for name in names_in(group))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each job would start a process for every core
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, _take_turns, (context.RLock(),)) as pool:
        jobs = {pool.submit(_compile, name): name for name in names}
        for job in as_completed(jobs):
            outcome = f"failed: {job.exception()!r}" if job.exception() else f"{job.result():.1f} s"
            print(f"{jobs[job]}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
