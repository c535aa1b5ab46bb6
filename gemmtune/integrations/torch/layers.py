"""Switching a model's linear layers to tuned solutions, and back."""

from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.functional import linear

from gemmtune.client import Client
from gemmtune.integrations.torch.clients import client_for, switched_off
from gemmtune.integrations.torch.functional import gated_linear
from gemmtune.integrations.torch.gate import layers_gate
from gemmtune.integrations.torch.graphs import watch_captures
from gemmtune.integrations.torch.installation import start_afresh, use

Model = TypeVar("Model", bound=nn.Module)


class TunedLinear(nn.Linear):
    """It has no state of its own, so a layer becomes one in place and keeps its parameters and hooks."""

    def forward(self, input: Tensor) -> Tensor:
        # The compiler is asked about first, or it would compile the model again whenever the gate moves.
        if is_dynamo_compiling() or layers_gate.is_open:
            return gated_linear(input, self.weight, self.bias)
        return linear(input, self.weight, self.bias)


def enable(model: Model, source: Client | str | Path | None = None, **options: Any) -> Model:
    """Make each `nn.Linear` of a model use tuned solutions. The other arguments are those of `use`.

    Subclasses of `nn.Linear` are left alone, as they may compute something else.
    """
    if source is not None or options:
        use(source, **options)
    if switched_off():
        return model
    watch_captures()
    start_afresh()
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = TunedLinear
            client_for(layer.weight.device)  # now, so that neither a request nor a capture waits for it
    return model


def disable(model: Model) -> Model:
    """Undo `enable`."""
    for layer in model.modules():
        if type(layer) is TunedLinear:
            layer.__class__ = nn.Linear  # type: ignore[assignment]
    return model
