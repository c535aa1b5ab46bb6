"""What one eager call costs the host where a generated kernel has won, against `F.linear`.

python -m benchmarks.host_time [NAME...]
"""

import argparse
import random
import time
import traceback
from collections.abc import Callable
from statistics import median

import torch
from torch.nn import functional

from benchmarks.problems import parse_name
from benchmarks.retime import Operands
from benchmarks.stored import client_with, deviation
from gemmtune import Client, Result
from gemmtune.integrations import torch as gt
from gemmtune.model import Settings
from gemmtune.tuner.devices import find_devices
from gemmtune.tuner.tuner import Tuner

Linear = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_LIKELY_GENERATED = ("bf16_TN_128_8_2048", "f16_TN_50257_64_768", "bf16_TN_512_24_4096")
_CALLS = 100  # few enough to fit the launch queue, so that the GPU never holds the host back
_ROUNDS = 41


def _host_us(linear: Linear, x: torch.Tensor, weight: torch.Tensor) -> float:
    torch.cuda.synchronize()
    began_s = time.perf_counter()
    for _ in range(_CALLS):
        linear(x, weight)
    return (time.perf_counter() - began_s) * 1e6 / _CALLS


def _cells(result: Result, client: Client) -> list[str]:
    operands = Operands(result.problem, copies=1)
    gt.use(client)
    ways: list[Linear] = [functional.linear, gt.linear, client.linear]
    times_us: dict[Linear, list[float]] = {way: [] for way in ways}
    for _ in range(_ROUNDS):
        for way in random.sample(ways, len(ways)):
            times_us[way].append(_host_us(way, operands.activation, *operands.weights))
    theirs_us = times_us.pop(functional.linear)
    cells = [result.winner.solution.provider, f"{median(theirs_us):.1f}"]
    for ours_us in times_us.values():
        ratio = median(ours / theirs for ours, theirs in zip(ours_us, theirs_us, strict=True))
        cells += [f"{median(ours_us):.1f}", f"{ratio:.3f}"]
    # The drop-in leaves a call to PyTorch where the winner is no faster, and its time then says nothing.
    was_left = client.stats().tuned < len(times_us) * _ROUNDS * _CALLS
    fault = deviation(client, result, torch.cuda.current_stream())
    return [*cells, fault or "not every call ran a tuned kernel" * was_left]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=_LIKELY_GENERATED, help="Linear layers, which are TN.")
    names = parser.parse_args().names
    (device,) = find_devices("gpu:0")
    print("| Problem | Provider | F.linear µs | Drop-in µs | Ratio | Client.linear µs | Ratio | Fault |")
    print("|---" * 8 + "|", flush=True)
    with Tuner(device) as tuner, torch.no_grad():
        for name in names:
            try:
                result = tuner.tune(parse_name(name), Settings())
                with client_with(result, device) as client:
                    print(f"| {name} | {' | '.join(_cells(result, client))} |", flush=True)
            except Exception:  # one broken problem must not cost the others
                traceback.print_exc()


if __name__ == "__main__":
    main()
