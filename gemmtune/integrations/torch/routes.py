"""Deciding between a tuned kernel and PyTorch, for one thread's calls with the same arguments."""

import torch

from gemmtune.client import Client
from gemmtune.client.prepared import PreparedGemm
from gemmtune.client.stats import BORROWED, KEPT_DEFAULT, TUNED, UNTUNABLE
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.torch import clients, settings
from gemmtune.integrations.torch.products import Product
from gemmtune.model import Result

MAX_ROUTES = 1 << 15
LAUNCHING = (TUNED, BORROWED)


class Route:
    __slots__ = (
        *("product", "device", "prepared", "client", "gain_us", "time_us"),
        *("_fast_accum", "_on_gpu", "_outcome", "_result", "_may_bind"),
    )

    def __init__(self, product: Product | str, device: torch.device, *, fast_accum: bool = False) -> None:
        """A text in place of the product names a kind that cannot be tuned."""
        self.product = None if isinstance(product, str) else product
        self.device, self._on_gpu, self._fast_accum = device, device.type == "cuda", fast_accum
        self.prepared: PreparedGemm | None = None
        self.client: Client | None = None  # kept open by this reference
        self.gain_us = 0.0  # of one launch, over PyTorch's
        self.time_us = 0.0  # of one launch, if it is known
        self._outcome = f"{UNTUNABLE}{product}" if isinstance(product, str) else ""
        self._result: Result | None = None
        self._may_bind = self.product is not None

    def decide(self, stream: int, capturing: bool) -> str:
        """One of LAUNCHING if `prepared` is to run. Otherwise what the call counts as."""
        prepared = self.prepared
        if prepared is None or not prepared.is_current:
            prepared = self._bind(stream, capturing) if self._may_bind else None
            if prepared is None:
                return self._outcome
            self._weigh(prepared)
        elif prepared.result is not self._result:  # a launch has failed
            self._weigh(prepared)
        if self._outcome not in LAUNCHING or self.product is None:
            return self._outcome
        output_type = self.product.problem.d_type
        return settings.refusal(output_type, is_lossy=prepared.is_lossy, on_gpu=self._on_gpu) or self._outcome

    def count(self, outcome: str) -> None:
        """For a call that PyTorch ran."""
        if self.prepared is None:
            clients.count(self.device, outcome)
        else:
            self.prepared.count(outcome)

    def _weigh(self, prepared: PreparedGemm) -> None:
        result = self._result = prepared.result
        gain_us = result and result.gain_over_pytorch_us(fast_accum=self._fast_accum)
        self.gain_us, self.time_us = gain_us or 0.0, result.time_us if result else 0.0
        if result is None:
            self._outcome = prepared.outcome
        elif gain_us is None:
            self._outcome = KEPT_DEFAULT
        elif "gelu" in result.problem.epilogue and not self._on_gpu:
            self._outcome = "exact_gelu"
        else:  # also for the library's default, if PyTorch runs something slower
            self._outcome = BORROWED if prepared.outcome == BORROWED else TUNED

    def _bind(self, stream: int, capturing: bool) -> PreparedGemm | None:
        self.prepared, self.gain_us, self._outcome = None, 0.0, "no_client"
        self.client = clients.client_for(self.device)
        if self.product and self.client:
            dispatcher = self.client.dispatcher
            try:
                with dispatcher.on_device():
                    self.prepared = dispatcher.bind(self.product.problem, stream)
            except GemmtuneError as error:  # no memory for a workspace, or none ready for this capture
                self._outcome = "no_workspace"
                message = f"PyTorch runs the GEMMs of a stream, because {error}"
                dispatcher.warnings.warn_once("stream", message)
        # Neither a client nor a workspace can be made during a capture, so the next capture tries again.
        self._may_bind = self.prepared is not None or capturing
        return self.prepared
