"""Keeping PyTorch's compiler away from our own Python frames."""

from collections.abc import Callable
from typing import Any

import torch

_frames: Any = torch._C._dynamo.eval_frame


def hidden_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `torch.compiler.disable`, which would import the compiler. That takes over a second.

    Around a graph break, Dynamo tries to compile every Python function that starts, also from an operator.
    """
    if hasattr(_frames, "set_code_exec_strategy"):  # since 2.7
        skip = _frames._FrameAction.SKIP
        _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
        return function

    def hidden(*args: Any, **kwargs: Any) -> Any:
        callback = _frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            _frames.set_eval_frame(callback)

    _frames.skip_code(hidden.__code__)
    return hidden
