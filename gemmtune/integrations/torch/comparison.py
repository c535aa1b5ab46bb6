"""Whether tuning makes one step of a program faster, and how much it changes the step's outputs."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from pathlib import Path
from random import Random
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gemmtune.client import Client
from gemmtune.integrations.paired import DEFAULT_PAIRS, Speedup, measure_pairs, speedup_of
from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.gate import gates
from gemmtune.integrations.torch.installation import install, uninstall, use

Step = Callable[[], Any]

_SAMPLE_S = 0.05  # a shorter step is repeated to fill this
_WARM_UP_S = 1.0  # also gives the gates time to decide whether eager calls gain


class Comparison(Speedup):
    """`untuned` and `tuned` are seconds a step."""

    tuned_calls: int = Field(description="The products of one step that have a tuned kernel.")
    difference: float | None = Field(
        description="The largest norm of tuned minus untuned, over the untuned's, among the output tensors."
    )
    untuned_difference: float | None = Field(description="The same between two untuned steps.")

    def __str__(self) -> str:
        lines = [self.verdict(), f"Products with a tuned kernel in a step: {self.tuned_calls:,}."]
        if self.difference is not None:
            noise = (
                "" if not self.untuned_difference else f", and untuned ones by {self.untuned_difference:.1e}"
            )
            lines.append(f"The outputs differ by {self.difference:.1e} of their norm{noise}.")
        else:
            lines.append("The step returns no tensor, so its outputs were not compared.")
        return "\n".join(lines)


def compare(
    step: Step,
    source: Client | str | Path | None = None,
    *,
    pairs: int = 2 * DEFAULT_PAIRS,
    graph: bool = False,
    **options: Any,
) -> Comparison:
    """Time `step()` with and without tuning, in shuffled pairs. The other arguments are those of `use`.

    With `graph`, it is captured in a CUDA or HIP graph each way, and the replays are timed.
    """
    if source is not None or options:
        use(source, **options)
    with ExitStack() as cleanup:
        if not gates.is_installed:
            install()
            cleanup.callback(uninstall)
        with gates.suspended():
            step()  # anything that it compiles or allocates on its first call
            expected, again = _outputs(step), _outputs(step)
        with gates.always_applying():
            before = clients.stats().tuned
            actual = _outputs(step)
            tuned_calls = clients.stats().tuned - before
        speedup = _race(step, pairs, graph).given_tuned_calls(tuned_calls)
    return Comparison(
        **dict(speedup),
        tuned_calls=tuned_calls,
        difference=_distance(actual, expected),
        untuned_difference=_distance(again, expected),
    )


def _race(step: Step, pairs: int, graph: bool) -> Speedup:
    with gates.suspended():
        untuned = _captured(step) if graph else step
        repeats = max(1, round(_SAMPLE_S / _time_s(untuned, 1)))
    tuned = _captured(step) if graph else step
    warm_at_s = time.monotonic() + _WARM_UP_S
    while time.monotonic() < warm_at_s:
        _time_s(tuned, repeats)

    def time_s(is_tuned: bool) -> float:
        with nullcontext() if is_tuned else gates.suspended():
            return _time_s(tuned if is_tuned else untuned, repeats)

    return speedup_of(list(measure_pairs(time_s, pairs, Random())))


def _captured(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def _time_s(step: Step, repeats: int) -> float:
    _synchronize()
    began_s = time.perf_counter()
    for _ in range(repeats):
        step()
    _synchronize()
    return (time.perf_counter() - began_s) / repeats


def _synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def _outputs(step: Step) -> list[Tensor]:
    """Copies, as a step may write into the same memory each time."""
    with _same_random_numbers():
        return [x.detach().to_dense().clone() for x in _tensors_in(step())]


def _tensors_in(value: object) -> Iterator[Tensor]:
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            yield leaf
        elif is_dataclass(leaf) and not isinstance(leaf, type):
            yield from _tensors_in([getattr(leaf, field.name) for field in fields(leaf)])


@contextmanager
def _same_random_numbers() -> Iterator[None]:
    on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_gpu else []):
        yield


def _distance(actual: list[Tensor], expected: list[Tensor]) -> float | None:
    """None if the step returns no tensor. Infinite if the outputs' shapes or their infinities differ."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return float("inf")
    distances = []
    for ours, theirs in zip(actual, expected, strict=True):
        wide = torch.complex128 if ours.is_complex() else torch.float64
        ours, theirs = ours.to(wide), theirs.to(wide)
        error = (ours - theirs).masked_fill(torch.isclose(ours, theirs, 0, 0, equal_nan=True), 0).norm()
        size = theirs.nan_to_num(0, 0, 0).norm()
        distances.append(float((error / size).nan_to_num(torch.inf, torch.inf)) if error else 0.0)
    return max(distances, default=None)
