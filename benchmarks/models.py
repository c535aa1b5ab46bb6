"""Whole models through PyTorch: record, tune, then untuned against tuned under graphs.

python -m benchmarks.models [--only TEXT ...] [--out FILE] [--tiny]
"""

import argparse
import gc
import json
import random
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn import functional

from benchmarks.model_cases import CASES, Case, build_model, build_step, distance, trace_linear_layers
from gemmtune import Client, Problem, Result
from gemmtune.cache import Database
from gemmtune.client.snapshot_files import (
    write_snapshot,
)
from gemmtune.errors import Untunable
from gemmtune.integrations import torch as gt
from gemmtune.model import Guidance, Settings
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.devices import find_devices
from gemmtune.tuner.tuner import Tuner

Work = Callable[[], Any]
_SAMPLE_MS = 8
_HOST_CALLS = 200  # few enough to fit the launch queue, so that the GPU never holds the host back


class Bench:
    def __init__(self, tuner: Tuner, db: Database, arguments: argparse.Namespace) -> None:
        self._tuner, self._db, self._arguments = tuner, db, arguments
        self._device = "cpu" if arguments.tiny else "cuda"
        self._model = lru_cache(maxsize=1)(partial(build_model, device=self._device, tiny=arguments.tiny))
        self.client = Client(arguments.db, device=tuner.device, refresh_s=3600)

    def compare(self, case: Case) -> dict[str, Any]:
        model = gt.disable(self._model(case.model, case.dtype))
        step = build_step(case, model)
        with gt.record() as recording:
            step()
        started = time.monotonic()
        # Only linear layers are switched over, and their weight is always transposed.
        demands = [demand for demand in recording.demands if demand.problem.trans_a == "T"]
        results = {demand: result for demand in demands if (result := self._tune(demand.problem))}
        tuning_s = time.monotonic() - started
        self.client.refresh()

        calls, exact = trace_linear_layers(model, step)

        def layers() -> None:
            for layer, x in calls:
                layer(x)

        # The second untuned graph differs from the first by noise alone.
        graphs = {"untuned": self._graph(step), "control": self._graph(step), "gemm": self._graph(layers)}
        gt.enable(model, self.client)
        before = self.client.stats()
        graphs |= {"tuned": self._graph(step), "tuned_gemm": self._graph(layers)}
        after = self.client.stats()
        times_ms = self._race({name: replay for name, (replay, _) in graphs.items()})
        untuned, tuned = (graphs[name][1] for name in ("untuned", "tuned"))
        return {
            "untuned_ms": median(times_ms["untuned"]),
            "tuned_ms": median(times_ms["tuned"]),
            "speedup": _ratio(times_ms["untuned"], times_ms["tuned"]),
            "control": _ratio(times_ms["untuned"], times_ms["control"]),
            "gemm_share": _ratio(times_ms["gemm"], times_ms["untuned"]),
            "gemm_speedup": _ratio(times_ms["gemm"], times_ms["tuned_gemm"]),
            "difference": distance(tuned, untuned),
            # A deep model magnifies rounding, so that figure is judged beside these three.
            "untuned_error": distance(untuned, exact),
            "tuned_error": distance(tuned, exact),
            "layer_difference": max(
                distance(layer(x), functional.linear(x, layer.weight, layer.bias)) for layer, x in calls
            ),
            "tuning_s": tuning_s,
            "misses": after.misses - before.misses,
            "rejected": sum(after.rejections.values()) - sum(before.rejections.values()),
            "problems": [_summary(result, demand.calls) for demand, result in results.items()],
        }

    def profile(self, case: Case) -> dict[str, Any]:
        """The kernels that the profiler sees in only one of the two graphs."""
        model = gt.disable(self._model(case.model, case.dtype))
        step = build_step(case, model)
        untuned = _kernel_names(self._graph(step)[0])
        gt.enable(model, self.client)
        tuned = _kernel_names(self._graph(step)[0])
        return {"only_untuned": sorted(untuned - tuned), "only_tuned": sorted(tuned - untuned)}

    def host_time(self, folder: Path) -> dict[str, Any]:
        """Of one eager call, against `F.linear`. The stored solution runs even where the default won."""
        dtype = torch.float32 if self._arguments.tiny else torch.bfloat16
        x, weight, bias = (
            torch.randn(shape, dtype=dtype, device=self._device)
            for shape in ((1, 48, 512), (256, 512), (256,))
        )
        results = (
            self._tune(Problem.linear(48, 512, 256, dtype, bias=has_bias)) for has_bias in (False, True)
        )
        forced = tuple(
            result.model_copy(update={"is_default": False, "pytorch": None}) for result in results if result
        )
        write_snapshot(Snapshot.of(forced), folder / "host.jsonl")
        gt.use(folder / "host.jsonl")
        calls = {
            "tuned": (x, weight),
            "tuned_with_bias": (x, weight, bias),
            "untuned": (x[:, :40], weight),
            "tuned_with_autograd": (x, weight.clone().requires_grad_(), bias),
        }
        figures = {}
        for name, operands in calls.items():
            with torch.enable_grad():
                rounds = [
                    [self._host_us(each, operands) for each in (functional.linear, gt.linear)]
                    for _ in range(self._arguments.rounds)
                ]
            theirs, ours = zip(*rounds, strict=True)
            figures[name] = {
                "pytorch_us": median(theirs),
                "gemmtune_us": median(ours),
                "ratio": _ratio(ours, theirs),
            }
        return figures

    def _tune(self, problem: Problem) -> Result | None:
        [result] = self._db.results.lookup(self._tuner.target.id, [problem])
        if result is None:
            hints = self._db.results.guidance(self._tuner.target, problem).hints
            try:
                result = self._tuner.tune(
                    problem, Settings(budget_s=self._arguments.budget), Guidance(hints=tuple(hints))
                )
            except Untunable as error:
                print(f"  not tuned: {error}", flush=True)
                return None
            self._db.results.add(result)
        return result

    def _graph(self, work: Work) -> tuple[Work, Any]:
        """What replays the work, and the output that a replay writes."""
        out = work()
        if self._arguments.tiny:
            return work, out
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = work()
        return graph.replay, out

    def _race(self, replays: Mapping[str, Work]) -> dict[str, list[float]]:
        repeats = {
            name: max(1, round(_SAMPLE_MS / min(self._time_ms(work, 1) for _ in range(2))))
            for name, work in replays.items()
        }
        times_ms: dict[str, list[float]] = {name: [] for name in replays}
        for _ in range(self._arguments.rounds):
            for name in random.sample(list(replays), len(replays)):
                times_ms[name].append(self._time_ms(replays[name], repeats[name]))
        return times_ms

    def _time_ms(self, work: Work, repeats: int) -> float:
        if self._arguments.tiny:
            return self._host_us(work, (), repeats) / 1000
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()  # the GPU is busy with this while the timed replays are queued
        start.record()
        for _ in range(repeats):
            work()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / repeats

    def _host_us(
        self, function: Callable[..., Any], operands: tuple[Any, ...], calls: int = _HOST_CALLS
    ) -> float:
        if not self._arguments.tiny:
            torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            function(*operands)
        return (time.perf_counter() - started) * 1e6 / calls


def _kernel_names(work: Work) -> set[str]:
    with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profile:
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    return {event.name[:120] for event in profile.events() if event.device_type.name == "CUDA"}


def _ratio(ours: Iterable[float], theirs: Iterable[float]) -> float:
    """Round by round, since clocks drift."""
    return median(a / b for a, b in zip(ours, theirs, strict=True))


def _summary(result: Result, calls: int) -> dict[str, Any]:
    winner = result.winner
    timing = winner.model_dump(include={"time_us", "default_time_us", "is_default"})
    return {"problem": str(result.problem), "calls": calls, "solution": str(winner.solution), **timing}


def _line(figures: Mapping[str, Any]) -> str:
    shown = {name: value for name, value in figures.items() if name != "problems"}
    return json.dumps(json.loads(json.dumps(shown), parse_float=lambda text: float(f"{float(text):.4g}")))


def _parse_arguments(folder: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="Cases whose name holds one of these.")
    parser.add_argument("--budget", type=float, default=Settings().budget_s, help="Seconds a problem.")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--db", type=Path, default=folder / "models.db", help="Keep or reuse the results.")
    parser.add_argument("--out", type=Path, help="Write all figures as JSON.")
    parser.add_argument("--tiny", action="store_true", help="Toy models on the CPU, to try this script.")
    return parser.parse_args()


def main(folder: Path) -> None:
    arguments = _parse_arguments(folder)
    report: dict[str, Any] = {}
    if arguments.tiny:
        torch.set_num_threads(1)  # its spinning threads would fight NumPy's for the cores

    def measure(name: str, work: Work) -> None:
        started = time.monotonic()
        try:
            report[name] = work() | {"wall_s": time.monotonic() - started}
        except Exception:  # one broken case must not cost the others
            report[name] = {"error": traceback.format_exc()}
        print(f"{name}: {_line(report[name])}", flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(report, indent=1))
        gc.collect()

    [device] = find_devices("cpu" if arguments.tiny else "auto")
    with Tuner(device) as tuner, closing(Database(arguments.db)) as db, torch.no_grad():
        print(f"{tuner.target}; PyTorch {torch.__version__}", flush=True)
        bench = Bench(tuner, db, arguments)
        measure("host time", partial(bench.host_time, folder))
        cases = [case for case in CASES if any(text in str(case) for text in arguments.only)]
        for case in cases:
            measure(str(case), partial(bench.compare, case))
        if cases:  # last, since the profiler slows later launches
            best = max(cases, key=lambda case: report[str(case)].get("speedup", 0))
            measure(f"profile of {best}", partial(bench.profile, best))
    if any("error" in figures for figures in report.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
