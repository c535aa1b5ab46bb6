"""Deciding between a tuned kernel and PyTorch. All that can be is worked out once, and kept in a Route."""

import threading
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gemmtune.client import Client
from gemmtune.client.operands import quick_allocator
from gemmtune.client.prepared import PreparedGemm
from gemmtune.client.stats import BORROWED, KEPT_DEFAULT, TUNED, UNTUNABLE
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.calls import ADDEND, A, B, Call, Layout, NoProblem, flops_of_factors
from gemmtune.integrations.torch.captures import may_open_handles
from gemmtune.integrations.torch.products import Product
from gemmtune.integrations.torch.same_bits import same_bits
from gemmtune.integrations.torch.settings import COMPUTE_TYPES, refusal
from gemmtune.model import Result
from gemmtune.model.coverage import UntunableCalls
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES

MAX_ROUTES = 1 << 15
LAUNCHING = (TUNED, BORROWED)
# Of a call's operands, at the same positions. One is 0 if the tensor's storage was freed, as FSDP does.
Addresses = list[int]
ABSENT = -1

_C: Any = torch._C  # the public functions for streams take longer than the launch itself
_routes: dict[tuple[Any, ...], "Route"] = {}


class Caller(NamedTuple):
    thread: int
    in_backward: bool


class Route:
    """For one thread's calls with the same arguments on one stream."""

    def __init__(
        self, product: Product | UntunableCalls, device: torch.device, stream: int, capturing: bool
    ) -> None:
        self.device, self.on_gpu, self.capturing = device, device.type == "cuda", capturing
        threading.current_thread()  # has Python list a thread that PyTorch started
        self.caller = Caller(get_ident(), in_backward=_C._current_graph_task_id() >= 0)
        self.product = product if isinstance(product, Product) else None
        self.untunable = None if isinstance(product, Product) else product
        self.prepared: PreparedGemm | None = None
        self.client: Client | None = None  # kept open by this reference
        self.gain_us = 0.0  # of one launch, over PyTorch's
        self.time_us = 0.0  # of one launch, if it is known
        self.fallback = ""  # as in PreparedGemm
        self._stream = stream
        self._torch_stream: torch.cuda.Stream | None = None
        self._result: Result | None = None
        self._may_bind = self.product is not None
        self._outcome = f"{UNTUNABLE}{self.untunable.kind}" if self.untunable else ""
        if self.product:
            self.new_output: Callable[[], Tensor] = quick_allocator(
                self.product.shape, self.product.dtype, on_gpu=self.on_gpu, strides=self.product.strides
            )
            self._output_type = self.product.problem.d_type

    def decide(self) -> str:
        """One of LAUNCHING if `prepared` is to run. Otherwise what the call counts as."""
        prepared = self.prepared
        if prepared is None or not prepared.is_current:
            prepared = self._bind() if self._may_bind else None
            if prepared is None:
                return self._outcome
            self._weigh(prepared)
        elif prepared.result is not self._result:  # a launch has failed
            self._weigh(prepared)
        outcome = self._outcome
        if outcome not in LAUNCHING:
            return outcome
        return refusal(self._output_type, prepared.is_lossy, self.on_gpu) or outcome

    def count(self, outcome: str) -> None:
        """For a call that PyTorch ran."""
        if self.prepared is None:
            clients.count(self.device, outcome)
        else:
            self.prepared.count(outcome)

    def torch_stream(self) -> torch.cuda.Stream:
        if self._torch_stream is None:
            self._torch_stream = torch.cuda.current_stream()
        return self._torch_stream

    def _weigh(self, prepared: PreparedGemm) -> None:
        result = self._result = prepared.result
        self.fallback = prepared.fallback
        fast_accum = bool(self.product and self.product.fast_accum)
        gain_us = result.gain_over_pytorch_us(fast_accum=fast_accum) if result else None
        # A grouped result's times are for the most rows of its range.
        share = self.product.problem.n / result.problem.n if result and self.product else 0.0
        self.gain_us, self.time_us = (
            share * (gain_us or 0.0),
            share * result.winner.time_us if result else 0.0,
        )
        if result is None:
            self._outcome = prepared.outcome
        elif fast_accum and result.has_fast_accum and result.pytorch_fast_accum is None:
            self._outcome = "unraced"
        elif gain_us is None:
            self._outcome = KEPT_DEFAULT
        elif "gelu" in result.problem.epilogue and not self.on_gpu:
            self._outcome = "exact_gelu"
        else:  # also for the library's default, if PyTorch runs something slower
            self._outcome = BORROWED if prepared.outcome == BORROWED else TUNED

    def _bind(self) -> PreparedGemm | None:
        self.prepared, self.gain_us, self._outcome = None, 0.0, "no_workspace"
        if not (self.capturing or may_open_handles()):
            return None
        self._outcome = "no_client"
        self.client = clients.client_for(self.device)
        if self.product and self.client:
            dispatcher = self.client.dispatcher
            try:
                with dispatcher.on_device():
                    self.prepared = dispatcher.bind(self.product.problem, self._stream)
                    if self.prepared.lacks_binary and not self.capturing and same_bits.check():
                        self.prepared = dispatcher.bind_when_compiled(self.product.problem, self._stream)
            except GemmtuneError as error:  # no memory for a workspace, or none ready for this capture
                self._outcome = "no_workspace"
                message = f"PyTorch runs the GEMMs of a stream, because {error}"
                dispatcher.warnings.warn_once("stream", message)
        # Neither a client nor a workspace can be made during a capture, so the next capture tries again.
        self._may_bind = self.prepared is not None or self.capturing
        return self.prepared


def route_of(call: Call, gpu: int, describe: Callable[..., Product]) -> tuple[Route, Addresses]:
    """`gpu` is the current device's index, or -1 for the CPU. This is the hot path, so it calls little."""
    a, b = call[A], call[B]
    dtype, addresses = a.dtype, [ABSENT, a.data_ptr(), b.data_ptr()]
    if gpu < 0:
        stream, capturing, compute = 0, False, None
    else:
        stream, capturing = _C._cuda_getCurrentRawStream(gpu), _C._cuda_isCurrentStreamCapturing()
        compute = dtype in COMPUTE_TYPES and COMPUTE_TYPES[dtype]()
    key: tuple[Any, ...] = (
        get_ident(), gpu, stream, capturing, compute, describe, call[0],
        a.shape, a.stride(), dtype, addresses[A] % KERNEL_ALIGNMENT_BYTES,
        b.shape, b.stride(), b.dtype, addresses[B] % KERNEL_ALIGNMENT_BYTES, b.device,
    )  # fmt: skip
    for x in call[ADDEND:]:
        if x is None:
            addresses.append(ABSENT)
            key += (None,)
        else:
            addresses.append(address := x.data_ptr())
            key += (x.shape, x.stride(), x.dtype, address % KERNEL_ALIGNMENT_BYTES, x.device)
    if (route := _routes.get(key)) is None:
        try:
            product: Product | UntunableCalls = describe(call[0], *map(Layout.of, call[A:]))
        except NoProblem as error:
            product = UntunableCalls(str(error), 1, flops_of_factors(a, b))
        route = _keep(key, Route(product, a.device, stream, capturing))
    return route, addresses


def untunable_route(error: NoProblem, device: torch.device, gpu: int) -> Route:
    stream, capturing = (0, False)
    if gpu >= 0:
        stream, capturing = _C._cuda_getCurrentRawStream(gpu), _C._cuda_isCurrentStreamCapturing()
    key = (get_ident(), device, stream, capturing, str(error), error.flops)
    return _routes.get(key) or _keep(
        key, Route(UntunableCalls(str(error), 1, error.flops), device, stream, capturing)
    )


def forget_routes() -> None:
    _routes.clear()


def _keep(key: tuple[Any, ...], route: Route) -> Route:
    if len(_routes) >= MAX_ROUTES:
        _routes.clear()
    _routes[key] = route
    return route
