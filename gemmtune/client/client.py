"""Runs GEMMs with tuned solutions that the library in this process has confirmed."""

import atexit
import os
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from gemmtune.client import arguments, shapes
from gemmtune.client.compiling import Compiling
from gemmtune.client.dispatch import Dispatcher
from gemmtune.client.launching import launch
from gemmtune.client.operands import BadOperand, Operand, current_stream, describe, new_array, stream_handle
from gemmtune.client.options import read_options
from gemmtune.client.refresher import Refresher
from gemmtune.client.repeated_calls import RepeatedCalls
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.client.sources import locate, open_source
from gemmtune.client.stats import Stats, WarningLog
from gemmtune.client.stream_contexts import StreamContexts
from gemmtune.errors import DeviceUnavailable
from gemmtune.model import Problem, Result, Target
from gemmtune.tuner.devices import Device, find_devices, open_runtime

Activation = Literal["relu", "gelu"]


class Client:
    """One device's GEMMs. Safe to share between threads; no call but `solve` and `refresh` waits for I/O.

    `source` is a service's URL, a database's URL or path, or a .jsonl snapshot. An argument that is left out
    is read from GEMMTUNE_<NAME>; for the source, from GEMMTUNE_SERVER or GEMMTUNE_DB.
    """

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        device: object = None,
        token: str | None = None,
        workspace: int | str | None = None,
        pin: bool | str | Path | None = None,
        refresh_s: float | None = None,
        timeout_s: float | None = None,
        compile_wait_s: float | None = None,
        borrow: bool | None = None,
        allow_unverified: bool | None = None,
        report: bool | None = None,
    ) -> None:
        options = read_options(
            device=None if device is None else str(device),
            token=token,
            workspace=workspace,
            pin=pin,
            refresh_s=refresh_s,
            timeout_s=timeout_s,
            compile_wait_s=compile_wait_s,
            borrow=borrow,
            allow_unverified=allow_unverified,
            report=report,
        )
        options = locate(source, options) if source else options
        self.device: Device = _one_device(options.device)
        contexts = StreamContexts(self.device, open_runtime(self.device), options.workspace)
        warnings = WarningLog()
        self.target: Target = contexts.target
        connect = None if options.disable else partial(open_source, options, self.device, self.target)
        try:
            compiling = Compiling(contexts.providers, options.compile_wait_s)
            refresher = Refresher(connect, self.target, options, warnings, contexts.counts, compiling)
        except BaseException:
            contexts.close(graphs_destroyed=True)
            raise
        # A framework integration binds its GEMMs through this, and skips the argument checks below.
        self.dispatcher = Dispatcher(contexts, refresher, warnings, options)
        self._repeated_calls = RepeatedCalls(self.dispatcher, self.device)
        _dispatchers.add(self.dispatcher)
        weakref.finalize(self, self.dispatcher.close).atexit = False
        refresher.start()
        compiling.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def solve(self, problem: Problem, *, wait_s: float = 0) -> Result | None:
        """The result that this client runs for a problem; None where it runs the default instead.

        With `wait_s`, an untuned problem is tuned first: by the service, or for a database by this process.
        If the result has a `best`, that is the solution that runs. A grouped result serves a range of n.
        """
        self.dispatcher.check_open()
        if problem.is_empty:
            return None
        if wait_s > 0 and self.dispatcher.refresher.index.find(problem) is None:
            self.dispatcher.refresher.wait_for(problem, wait_s)
            self.dispatcher.refresher.compiling.wait()
        with self.dispatcher.on_device():
            prepared = self.dispatcher.bind(problem, None)
        prepared.count()
        return prepared.result

    def matmul(
        self,
        a: Any,
        b: Any,
        out: Any = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        c: Any = None,
        bias: Any = None,
        activation: Activation | None = None,
        scale_a: Any = None,
        scale_b: Any = None,
        offsets: Any = None,
        compute_type: str | None = None,
        stream: object = None,
    ) -> Any:
        """`out = activation(alpha * (scale_a * a) @ (scale_b * b) + beta * c + bias)`, shaped as by `@`.

        `c` defaults to `out`, and `out` to a new array. The work is queued on `stream`, which defaults to
        the current one of the framework that `a` came from. With `offsets`, `b` is [groups, k, out], and
        each group multiplies the rows of `a` from the offset before its own up to that one.
        """
        if beta and c is None and out is None:
            raise BadOperand("c: is needed when beta is not 0 (or give `out`, to add to it)")
        vectors = {"bias": bias, "scale_a": scale_a, "scale_b": scale_b, "offsets": offsets}
        arrays = {"a": a, "b": b, "c": c, **vectors, "out": out}
        options = (activation, compute_type, float(alpha), float(beta))
        return self._multiply(shapes.of_matmul, arrays, options, stream)

    def linear(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        *,
        out: Any = None,
        activation: Activation | None = None,
        scale_x: Any = None,
        scale_weight: Any = None,
        offsets: Any = None,
        compute_type: str | None = None,
        stream: object = None,
    ) -> Any:
        """`activation(x @ weight.T + bias)`, with all leading dimensions of `x` counted as tokens.

        With `offsets`, `weight` is [groups, out, k], and they divide the tokens as in `matmul`.
        """
        arrays = {
            "x": x,
            "weight": weight,
            "bias": bias,
            "scale_a": scale_x,
            "scale_b": scale_weight,
            "offsets": offsets,
            "out": out,
        }
        return self._multiply(shapes.of_linear, arrays, (activation, compute_type, 1.0, 0.0), stream)

    def run(
        self,
        problem: Problem,
        a: Any,
        b: Any,
        d: Any,
        *,
        c: Any = None,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        offsets: Any = None,
        stream: object = None,
    ) -> None:
        """Any problem, in its own column-major terms. Operands are arrays or device addresses.

        An array is only memory here, laid out as the problem says. Pointer arrays go by their address.
        """
        queue = current_stream(d) if stream is None else stream_handle(stream)
        vectors = {"bias": bias, "scale_a": scale_a, "scale_b": scale_b, "offsets": offsets}
        given = {"a": a, "b": b, "c": c, "d": d, **vectors}
        addresses = {name: Operand.at(x) for name, x in given.items() if isinstance(x, int)}
        arrays = _described(queue, **{name: x for name, x in given.items() if name not in addresses})
        launch(self.dispatcher, self.device, arguments.of_problem(problem, arrays | addresses), queue)

    def stats(self) -> Stats:
        return self.dispatcher.refresher.stats()

    def refresh(self) -> bool:
        """Fetch the results now. False if the source did not answer in time, or the client is pinned."""
        self.dispatcher.check_open()
        has_answered = self.dispatcher.refresher.refresh()
        self.dispatcher.refresher.compiling.wait()
        return has_answered

    def save(self, path: str | Path) -> None:
        """Write the results at hand to a file that serves as a `source` or a `pin`."""
        write_snapshot(self.dispatcher.refresher.index.with_solved(), Path(path))

    def prepare(self, stream: object) -> None:
        """Make this thread's handle and workspace for a stream, ahead of capturing a graph on it."""
        self.dispatcher.check_open()
        with self.dispatcher.on_device():
            self.dispatcher.context(stream_handle(stream))

    def release(self, stream: object, *, graphs_destroyed: bool = False) -> None:
        """Free what belongs to a stream on which no thread is launching. See `close`."""
        self.dispatcher.refresher.invalidate_prepared()
        self.dispatcher.contexts.release(stream_handle(stream), graphs_destroyed=graphs_destroyed)

    def close(self, *, graphs_destroyed: bool = False) -> None:
        """Free everything but the memory that captured graphs point to; with `graphs_destroyed`, that too."""
        self.dispatcher.close(graphs_destroyed=graphs_destroyed)

    def _multiply(
        self,
        shape_rule: Callable[[Mapping[str, Operand]], shapes.Product],
        arrays: dict[str, Any],
        options: tuple[Activation | None, str | None, float, float],
        stream: object,
    ) -> Any:
        """The first of the arrays decides the default stream, and the kind of a new output."""
        named_stream = None if stream is None else stream_handle(stream)
        if (out := self._repeated_calls.launch(arrays, options, named_stream)) is not None:
            return out
        first, out = next(iter(arrays.values())), arrays["out"]
        queue = current_stream(first) if named_stream is None else named_stream
        product = shape_rule(_described(queue, **(arrays | {"out": None})))
        if out is None:
            out = new_array(first, product.shape, product.output_type)
        activation, compute_type, alpha, beta = options
        operands = product.with_output(describe("out", out, queue))
        gemm = arguments.of_product(
            operands,
            is_linear=product.is_linear,
            activation=activation,
            compute_type=compute_type,
            alpha=alpha,
            beta=beta,
        )
        launch(self.dispatcher, self.device, gemm, queue)
        self._repeated_calls.remember(arrays, options, named_stream, gemm, out)
        return out


def _one_device(spelling: str) -> Device:
    devices = find_devices(spelling)
    if len(devices) > 1:
        raise DeviceUnavailable(f"a client runs on one device, but {spelling!r} names {len(devices)}")
    return devices[0]


def _described(stream: int, **arrays: Any) -> dict[str, Operand]:
    return {name: describe(name, array, stream) for name, array in arrays.items() if array is not None}


_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


def _send_last_reports() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher.refresher.close()


def _after_fork() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher.contexts.after_fork()
        dispatcher.refresher.after_fork()


atexit.register(_send_last_reports)
os.register_at_fork(after_in_child=_after_fork)
