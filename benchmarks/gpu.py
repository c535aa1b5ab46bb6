"""PyTorch's default, nvmath-python, Inductor, the Lt library's winner and gemmtune, on one GPU in one run.

python -m benchmarks.gpu recorded | held-out | awkward | awkward-held-out | NAME... [--twice] [--json FILE]

`benchmarks.inductor_peer` does Inductor's slow compilation ahead.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from benchmarks.gpu_table import Row, print_header, print_row, print_summary
from benchmarks.inductor_peer import inductor_pick
from benchmarks.nvmath_peer import nvmath_pick
from benchmarks.problems import names_in, parse_name, recorded_best
from benchmarks.retime import Call, Retimer, capture_stream
from benchmarks.roofline import Roofline
from benchmarks.stored import client_with, deviation
from gemmtune.errors import Untunable
from gemmtune.model import Problem, Result, Settings, Solution
from gemmtune.model.solution import LT
from gemmtune.tuner.backends.protocols import Library
from gemmtune.tuner.devices import Device, find_devices, open_library
from gemmtune.tuner.tuner import Tuner

_PEERS = ("pytorch", "inductor", "lt")  # gemmtune aims to match the best of these on every problem
_MOST_DISTANCE = 0.02  # from PyTorch's output, over its norm
_ROUNDS = 31


class Bench:
    def __init__(self, tuner: Tuner, library: Library, options: argparse.Namespace) -> None:
        self._tuner, self._library, self._options = tuner, library, options
        self._roofline = Roofline(library)

    def measure(self, name: str) -> Row:
        """Whatever fails, the row has the figures that were known by then."""
        row: Row = {"problem": name, "faults": []}
        with _noting_failure(row, "stopped"):
            result = self._tuner.tune(parse_name(name), Settings(budget_s=self._options.budget))
            winner = result.winner
            row |= {"provider": winner.solution.provider, "reported": winner.speedup}
            row |= {"tuning_s": result.tuning_s, "checking_s": result.checking_s}
            row |= {"candidates": result.candidates_timed, "result": result.model_dump(mode="json")}
            self._retime(result, row)
        return row

    def _retime(self, result: Result, row: Row) -> None:
        problem = result.problem
        with ExitStack() as cleanup:
            retimer = cleanup.enter_context(closing(Retimer(self._library, problem)))
            client = cleanup.enter_context(client_with(result, self._tuner.device))

            def gemmtune(weight: torch.Tensor) -> None:
                client.run(problem, weight, retimer.activation, retimer.out, **retimer.scales)

            ours: dict[str, Call] = {"pytorch": retimer.pytorch, "gemmtune": gemmtune}
            row["distance_from_pytorch"] = retimer.distance_from_pytorch(gemmtune)
            times_us = retimer.times_us(ours | self._other_picks(retimer, result, row, cleanup), _ROUNDS)
            row |= _speedups(times_us)
            unspaced_us = retimer.times_us(ours, rounds=7, spaced=False)
            row["back_to_back"] = unspaced_us["pytorch"] / unspaced_us["gemmtune"]
            if why := deviation(client, result, capture_stream()):
                row["faults"].append(why)
            with _noting_failure(row, "gemmtune"):
                _require_right(retimer, gemmtune)  # again, as a split K keeps state between launches
        row["roofline"] = self._roofline.floor_us(problem) / times_us["gemmtune"]

    def _other_picks(self, retimer: Retimer, result: Result, row: Row, cleanup: ExitStack) -> dict[str, Call]:
        """Those that can be had, captured and trusted."""

        def nvmath() -> Call:
            call, row["nvmath_s"] = nvmath_pick(retimer, cleanup)
            return call

        target, options = self._tuner.target, self._options
        makers: dict[str, Callable[[], Call]] = {
            "default": lambda: retimer.call(None, result.settings.workspace_on(target)),
            "lt": lambda: retimer.call(result.solution),
        }
        if target.backend == "cublaslt" and not options.no_nvmath:
            makers["nvmath"] = nvmath
        if not options.no_inductor:
            makers["inductor"] = lambda: inductor_pick(retimer)
        if options.exhaustive:
            makers["best"] = lambda: _fastest(retimer, self._exhaustive_best(result.problem, row))
        elif "H100" in target.device_name and (recorded := recorded_best().get(row["problem"])):
            makers["best"] = lambda: _fastest(retimer, recorded)
        calls = {}
        for pick, make in makers.items():
            with _noting_failure(row, pick):
                calls[pick] = _require_right(retimer, make())
        return calls

    def _exhaustive_best(self, problem: Problem, row: Row) -> list[Solution]:
        result = self._tuner.tune(problem, Settings(exhaustive=True, providers=(LT,)))
        row |= {"exhaustive_s": result.tuning_s, "exhaustive_candidates": result.candidates_timed}
        return [timing.solution for timing in result.runners_up[:16]]


@contextmanager
def _noting_failure(row: Row, label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the other columns and rows are still worth having
        if not isinstance(error, Untunable):
            traceback.print_exc(limit=-4)
        row["faults"].append(f"{label}: {error!r}"[:200])


def _require_right(retimer: Retimer, call: Call) -> Call:
    distance = retimer.distance_from_pytorch(call)
    if not distance <= _MOST_DISTANCE:  # also for NaN
        raise ValueError(f"its output differs from PyTorch's by {distance:.1e}")
    return call


def _fastest(retimer: Retimer, solutions: Iterable[Solution]) -> Call:
    """It is chosen on these rounds and reported on others, so that luck does not flatter it."""
    heats_us = retimer.times_us({solution: retimer.call(solution) for solution in solutions}, rounds=8)
    return retimer.call(min(heats_us, key=heats_us.__getitem__))


def _speedups(times_us: dict[str, float]) -> Row:
    figures = {pick: times_us["pytorch"] / each for pick, each in times_us.items()}
    if "default" in times_us:
        figures["retimed"] = times_us["default"] / times_us["gemmtune"]
    over_peers = min(times_us[peer] for peer in _PEERS if peer in times_us) / times_us["gemmtune"]
    return figures | {"pytorch_us": times_us["pytorch"], "over_peers": over_peers}


def _compile_kernels(device: Device, names: Iterable[str], budget_s: float) -> None:
    """With a tuner of its own, or the measured searches would also find the library's kernels loaded."""
    with Tuner(device) as tuner:
        for name in dict.fromkeys(names):
            with _noting_failure({"faults": []}, name):
                result = tuner.tune(parse_name(name), Settings(budget_s=budget_s, verify=False))
                print(f"first search for {name}: {result.tuning_s:.1f} s", flush=True)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", help="Groups, or names such as bf16_TN_4096_32_14336.")
    parser.add_argument("--budget", type=float, default=Settings().budget_s)
    parser.add_argument(
        "--twice",
        type=float,
        nargs="?",
        const=0.5,
        metavar="BUDGET",
        help="First search every problem briefly, so that tuning times are with kernels already compiled.",
    )
    parser.add_argument("--exhaustive", action="store_true", help="Also search the Lt library exhaustively.")
    parser.add_argument("--no-nvmath", action="store_true")
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--json", type=Path, help="Append a line for each problem.")
    return parser.parse_args()


def main() -> int:
    options = _parse_options()
    groups = {group: names_in(group) for group in options.groups}
    (device,) = find_devices("gpu:0")
    if options.twice:
        _compile_kernels(device, (name for names in groups.values() for name in names), options.twice)
    rows: dict[str, Row] = {}  # a problem that is in two groups is measured once
    with Tuner(device) as tuner, closing(open_library(device)) as library:
        print(f"{tuner.target}; PyTorch {torch.__version__}; {tuner.availability}", flush=True)
        with _noting_failure({"faults": []}, "loading the library"):
            tuner.tune(Problem.linear(40, 1000, 1000, "bf16"), Settings(budget_s=0.2))
        bench = Bench(tuner, library, options)
        for group, names in groups.items():
            print_header(group)
            for name in names:
                if name not in rows:
                    rows[name] = bench.measure(name)
                    if options.json:
                        with options.json.open("a") as file:
                            print(json.dumps(rows[name]), file=file)
                print_row(rows[name])
                torch.cuda.empty_cache()  # each graph had a memory pool of its own
            print_summary([rows[name] for name in names])
    return int(any(row["faults"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
