"""Noticing when PyTorch captures and replays CUDA and HIP graphs, by wrapping the methods that all use."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

from gemmtune.integrations.signal_handlers import reraise_from_handler
from gemmtune.integrations.torch.captures import may_open_handles
from gemmtune.integrations.torch.clients import client_for
from gemmtune.integrations.torch.gate import gates

_log = logging.getLogger("gemmtune.client")
_Graph: Any = torch.cuda.CUDAGraph


@cache
def watch_captures() -> None:
    begin, end = _Graph.capture_begin, _Graph.capture_end

    @wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        if not gates.is_suspended and may_open_handles():
            _prepare_current_stream()
        gates.begin_capture(graph)
        try:
            begin(graph, *args, **kwargs)
        except BaseException:
            gates.end_capture(graph)
            raise

    @wraps(end)
    def capture_end(graph: Any) -> None:
        try:
            end(graph)
        finally:
            gates.end_capture(graph)

    _Graph.capture_begin, _Graph.capture_end = capture_begin, capture_end


def call_after(method_name: str, function: Callable[[Any], None]) -> None:
    """From now on, call `function` with the graph whenever this method of it has returned."""
    method = getattr(_Graph, method_name)

    @wraps(method)
    def followed(graph: Any) -> None:
        method(graph)
        function(graph)

    setattr(_Graph, method_name, followed)


def _prepare_current_stream() -> None:
    """Nothing can be opened or allocated during a capture, and the warm-up may not have been seen."""
    try:
        if client := client_for("cuda"):
            client.prepare(torch.cuda.current_stream())
            client.dispatcher.refresher.compiling.wait()  # a graph keeps the kernels that it gets now
    except Exception as error:  # whatever it is, the capture can go on with PyTorch's kernels
        reraise_from_handler(error)
        _log.warning("gemmtune: this graph may capture untuned kernels, because %s", error)
