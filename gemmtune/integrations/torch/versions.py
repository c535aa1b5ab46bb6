"""Stand-ins for the compiler's functions that PyTorch 2.6 and 2.7 lack."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx.experimental import symbolic_shapes

Function = TypeVar("Function", bound=Callable[..., Any])

_DYNAMO_KNOWS_STATIC_SIZES = hasattr(symbolic_shapes, "has_static_value")  # since 2.8

has_static_value: Callable[[int], bool] = (
    symbolic_shapes.has_static_value if _DYNAMO_KNOWS_STATIC_SIZES else symbolic_shapes.is_concrete_int
)
# 2.6 has only `is_compiling`. In code that Dynamo does not trace, that is true during an export alone.
is_exporting: Callable[[], bool] = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


def seeing_static_sizes(function: Function) -> Function:
    """For a function that calls `has_static_value` under `torch.compile`.

    Before 2.8, every size looks like an int in code that Dynamo traces, and reading one compiles the model
    for that size alone. So the function is left to the next stage, AOTAutograd, where a dynamic size shows.
    """
    if not _DYNAMO_KNOWS_STATIC_SIZES:
        torch.compiler.allow_in_graph(function)  # type: ignore[no-untyped-call]
    return function
