"""PyTorch's default, nvmath-python's autotuner, gemmtune and the exhaustive best, on one GPU in one run.

python -m benchmarks.gpu recorded | held-out | NAME... [--exhaustive] [--json FILE]
"""

import argparse
import json
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch

from benchmarks.problems import HELD_OUT, parse_name, recorded_best
from benchmarks.retime import Call, Retimer
from gemmtune.errors import Untunable
from gemmtune.model import Problem, Settings
from gemmtune.tuner.backends.protocols import Library
from gemmtune.tuner.devices import find_devices, open_library
from gemmtune.tuner.tuner import Tuner

Row = dict[str, Any]
_COLUMNS = {
    "pytorch_us": "PyTorch µs",
    "nvmath": "nvmath",
    "gemmtune": "gemmtune",
    "best": "exhaustive",
    "reported": "reported",
    "retimed": "re-timed",
    "roofline": "roofline",
    "nvmath_s": "nvmath s",
    "tuning_s": "tuning s",
    "checking_s": "checking s",
    "candidates": "candidates",
}


class Roofline:
    """Ceilings measured here: a large copy, and the best of some large products of each type."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._flops_per_us: dict[str, float] = {}
        source = torch.randn(1 << 28, device="cuda")
        copy = source.clone()
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(10):
            copy.copy_(source)
        stop.record()
        stop.synchronize()
        self._bytes_per_us = 10 * 2 * source.nbytes / (start.elapsed_time(stop) * 1000)

    def floor_us(self, problem: Problem) -> float:
        if problem.a_type not in self._flops_per_us:
            large = Problem.linear(4096, 8192, 4224, problem.a_type)
            with closing(Retimer(self._library, large)) as retimer:
                time_us = retimer.times_us({0: retimer.pytorch}, rounds=3)[0]
            self._flops_per_us[problem.a_type] = large.flops / time_us
        return max(
            problem.flops / self._flops_per_us[problem.a_type], problem.traffic_bytes / self._bytes_per_us
        )


def nvmath_pick(retimer: Retimer, problem: Problem, plans: ExitStack) -> tuple[Call, float]:
    """What `Matmul.autotune` chooses for the same tensors, and how long it takes."""
    from nvmath.bindings import cublasLt
    from nvmath.linalg.advanced import Matmul

    left, right = retimer.operands(retimer.weights[0])
    scales = {"a": 1, "b": 1} if problem.scale_a != "none" else None
    options = {"memory_limit": 32 << 20} | ({"result_type": 14} if scales else {})  # CUDA_R_16BF
    began_s = time.perf_counter()
    plan = plans.enter_context(Matmul(left, right, options=options, quantization_scales=scales))
    plan.plan()
    plan.autotune()
    tuning_s, algo = time.perf_counter() - began_s, plan.algorithms[0].as_numpy()
    out, workspace = retimer.out.data_ptr(), torch.empty(32 << 20, dtype=torch.uint8, device="cuda")

    def launch(weight: torch.Tensor) -> None:
        # The call that `execute` makes, less the allocations that a graph cannot hold.
        stream = torch.cuda.current_stream().cuda_stream
        cublasLt.matmul(
            plan.handle, plan.mm_desc.ptr, plan.alpha_ptr, left.data_ptr(), plan.a_layout.ptr,
            weight.data_ptr(), plan.b_layout.ptr, plan.beta_ptr, out, plan.c_layout.ptr, out,
            plan.d_layout.ptr, algo.ctypes.data, workspace.data_ptr(), workspace.nbytes, stream,
        )  # fmt: skip

    launch(retimer.weights[0])
    return launch, tuning_s


def measure(
    name: str, tuner: Tuner, library: Library, roofline: Roofline, options: argparse.Namespace
) -> Row:
    problem = parse_name(name)
    result = tuner.tune(problem, Settings(budget_s=options.budget))
    row: Row = {"problem": name, "reported": result.speedup, "tuning_s": result.tuning_s}
    row |= {"checking_s": result.checking_s, "candidates": result.candidates_timed}
    on_h100 = "H100" in tuner.target.device_name
    best = recorded_best().get(name, []) if on_h100 else []
    if options.exhaustive:
        exhaustive = tuner.tune(problem, Settings(exhaustive=True))
        best = [timing.solution for timing in exhaustive.runners_up[:16]]
        row |= {"exhaustive_s": exhaustive.tuning_s, "exhaustive_candidates": exhaustive.candidates_timed}
    with closing(Retimer(library, problem)) as retimer, ExitStack() as plans:
        calls: dict[str, Call] = {"pytorch": retimer.pytorch, "gemmtune": retimer.call(result.solution)}
        calls["default"] = retimer.call(None, result.settings.workspace_on(tuner.target))
        if tuner.target.backend == "cublaslt" and not options.no_nvmath:
            try:
                calls["nvmath"], row["nvmath_s"] = nvmath_pick(retimer, problem, plans)
            except Exception as error:  # the other columns are still worth having
                print(f"nvmath-python gave no usable pick for {name}: {error!r}")
        if best:  # chosen on some rounds and reported on others
            heats = retimer.times_us({solution: retimer.call(solution) for solution in best}, rounds=8)
            calls["best"] = retimer.call(min(heats, key=heats.__getitem__))
        times = retimer.times_us(calls, rounds=31)
        row["distance_from_pytorch"] = retimer.distance_from_pytorch(calls["gemmtune"])
    row |= {pick: times["pytorch"] / times[pick] for pick in calls}
    row |= {"pytorch_us": times["pytorch"], "retimed": times["default"] / times["gemmtune"]}
    return row | {
        "roofline": roofline.floor_us(problem) / times["gemmtune"],
        "result": result.model_dump(mode="json"),
    }


def _print_mean(label: str, ratios: list[float]) -> None:
    print(f"{label}: geometric mean {geometric_mean(ratios):.3f}, worst {min(ratios):.3f}")


def summarize(rows: list[Row]) -> None:
    for pick in ("nvmath", "gemmtune", "best"):
        if speedups := [row[pick] for row in rows if pick in row]:
            _print_mean(f"{_COLUMNS[pick]} over PyTorch", speedups)
    if shares := [row["gemmtune"] / row["best"] for row in rows if "best" in row]:
        _print_mean("share of the exhaustive best", shares)
    seconds = [row["tuning_s"] for row in rows]
    print(f"tuning time: median {median(seconds):.2f} s, longest {max(seconds):.2f} s")
    drift = median(abs(row["reported"] / row["retimed"] - 1) for row in rows)
    print(f"reported against re-timed: median {drift:.2%}")
    print(f"largest distance from PyTorch's output: {max(row['distance_from_pytorch'] for row in rows):.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="recorded, held-out, or names such as bf16_TN_4096_32_14336")
    parser.add_argument("--budget", type=float, default=Settings().budget_s)
    parser.add_argument("--exhaustive", action="store_true", help="compare with gemmtune's exhaustive search")
    parser.add_argument("--no-nvmath", action="store_true")
    parser.add_argument("--json", type=Path, help="append a line for each problem")
    options = parser.parse_args()
    groups = {"recorded": list(recorded_best()), "held-out": HELD_OUT}
    (device,) = find_devices("gpu:0")
    with Tuner(device) as tuner, closing(open_library(device)) as library:
        print(f"{tuner.target}; PyTorch {torch.__version__}")
        tuner.tune(Problem.linear(40, 1000, 1000, "bf16"), Settings(budget_s=0.2))  # loads the library
        roofline = Roofline(library)
        for group in options.names:
            print(f"\n| Problem | {' | '.join(_COLUMNS.values())} |\n{'|---' * (len(_COLUMNS) + 1)}|")
            rows = []
            for name in groups.get(group, [group]):
                try:
                    rows.append(row := measure(name, tuner, library, roofline, options))
                except Untunable as reason:
                    print(f"| {name} | {reason} |")
                    continue
                cells = (f"{row[column]:.4g}" if column in row else "" for column in _COLUMNS)
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
                if options.json:
                    with options.json.open("a") as file:
                        print(json.dumps(row), file=file)
            if rows:
                summarize(rows)


if __name__ == "__main__":
    main()
