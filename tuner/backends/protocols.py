"""What backends and providers implement. Timing, checking and the client are written once over these.

A device has one Runtime, and over it several Providers of kernels, one of which is its Lt Library. A provider
makes a Plan for a problem, and the plan turns a Solution into a Kernel that can be launched.

Pointers, streams, events and graphs are plain integers. A bad status raises LibraryError.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from gemmtune.model import DType, Problem, Solution, Target
from gemmtune.tuner.space import Space

RELAXED_CAPTURE_MODE = 2  # in CUDA and in HIP
MOST_COPIER_BLOCKS = 6


class Block(NamedTuple):
    """Lines of memory to be copied, with any alignment. Zeros fill the destination up to the padded sizes."""

    line_bytes: int
    lines: int
    source_pitch_bytes: int
    to_pitch_bytes: int
    padded_line_bytes: int
    padded_lines: int
    rounds_to: DType | None = (
        None  # f16 or bf16, if the source is f32. `line_bytes` counts the destination's.
    )


# Takes each block's destination and source, and a stream.
Copier = Callable[[Sequence[tuple[int, int]], int], None]


class Runtime(Protocol):
    """Memory, streams, events and graphs of one device. Calls need that device to be current."""

    @property
    def cache_bytes(self) -> int:
        """The size of the last cache before device memory."""

    @property
    def cold_multiple(self) -> int:
        """How many times longer a rotation of weights must be than one that merely overflows that cache."""

    @property
    def can_round(self) -> bool:
        """Whether its copier takes a Block with `rounds_to`."""

    def make_current(self) -> int:
        """Select this device for the calling thread; return the index that was selected before."""

    def select(self, index: int) -> None:
        """Go back to the device that `make_current` returned."""

    def memory_bytes(self) -> tuple[int, int]:
        """Free and total."""

    def allocate(self, size_bytes: int) -> int:
        """At least 256-byte aligned. Raises OutOfMemory."""

    def free(self, pointer: int) -> None:
        """Waits for the work of all streams, destroyed ones included."""

    def copy(self, to: int, source: int, size_bytes: int, stream: int) -> None:
        """Queue a copy. Either side may be host memory, which must live until the stream is synchronized."""

    def fill(self, to: int, byte: int, size_bytes: int, stream: int) -> None: ...

    def copier(self, blocks: Sequence[Block], *, starts_early: bool) -> Copier:
        """For up to MOST_COPIER_BLOCKS blocks of device memory. `starts_early` is as in `LaunchShape`."""

    def create_stream(self) -> int: ...

    def destroy_stream(self, stream: int) -> None: ...

    def synchronize(self, stream: int) -> None: ...

    def is_capturing(self, stream: int) -> bool: ...

    def exchange_capture_mode(self, mode: int) -> int:
        """Set which calls the calling thread may make while graphs are captured; return the mode before."""

    def create_event(self) -> int: ...

    def destroy_event(self, event: int) -> None: ...

    def record(self, event: int, stream: int) -> None: ...

    def elapsed_us(self, start: int, stop: int) -> float:
        """Waits for `stop`."""

    def capture(self, stream: int, work: Callable[[], None]) -> int:
        """A graph of what `work` queues on the stream, ready to replay. Ends the capture if `work` raises."""

    def replay(self, graph: int, stream: int) -> None: ...

    def destroy_graph(self, graph: int) -> None: ...


class LaunchShape(NamedTuple):
    """With `starts_early`, a kernel may start before the one ahead of it has ended, and must wait for it."""

    blocks: tuple[int, int, int]
    threads: int
    shared_bytes: int = 0
    starts_early: bool = False
    cluster_blocks: int = 1  # along the grid's last axis


class GpuRuntime(Runtime, Protocol):
    def load_function(self, image: bytes, entry: str, shared_bytes: int) -> int:
        """A kernel of our own. It is loaded once and never unloaded, since a graph may hold it."""

    def launcher(self, function: int, shape: LaunchShape, parameters: int) -> Callable[[int], None]:
        """It takes a stream. `parameters` is the address of a table of pointers to the arguments."""


@contextmanager
def on_device(runtime: Runtime) -> Iterator[None]:
    """Make the runtime's device current for the calling thread, within the block."""
    before = runtime.make_current()
    try:
        yield
    finally:
        runtime.select(before)


@contextmanager
def beside_captures(runtime: Runtime) -> Iterator[None]:
    """Within the block, the calling thread may allocate and free while another thread captures a graph.

    Otherwise the call would fail, and so would that capture. No mode allows waiting for the whole device.
    """
    before = runtime.exchange_capture_mode(RELAXED_CAPTURE_MODE)
    try:
        yield
    finally:
        runtime.exchange_capture_mode(before)


class Kernel(Protocol):
    """A solution that its provider has confirmed for a plan. It lives as long as the plan."""

    @property
    def solution(self) -> Solution:
        """With the name and workspace that the provider gives it now."""

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        """Queue the GEMM. With beta 0 pass `d` as `c`. This is the hot path."""


@dataclass(frozen=True, slots=True)
class LibraryKernel:
    """A Kernel that is one call of a library, with the algorithm already bound."""

    solution: Solution
    launch: Callable[..., None]


class Plan(Protocol):
    """One provider's set-up for one problem, such as a library's descriptors. One thread at a time."""

    @property
    def provider(self) -> str:
        """The `Solution.provider` of its kernels."""

    def set_scalars(self, alpha: float, beta: float) -> None:
        """Replace the problem's alpha and beta with others that have the same key."""

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        """The addresses of the problem's vectors, by operand name, for later launches. Others are ignored."""

    def default(self, workspace_bytes: int) -> Kernel:
        """The provider's own pick. Raises Untunable("no_solution") if it has none."""

    def rebuild(self, solution: Solution, workspace_bytes: int) -> Kernel:
        """Look a solution up, and check its name (unless empty), support, alignment and workspace.

        The solution is one of this provider's. Raises Unfit, and is safe whatever else it holds.
        """

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> Space:
        """The candidates, as a picklable object. Hints may come from other problems and other builds."""

    def close(self) -> None: ...


class Provider(Protocol):
    """A handle on one source of kernels for one device. Streams that run at once each need their own."""

    def plan(self, problem: Problem) -> Plan:
        """Raises Untunable("no_solution") if this provider cannot express the problem."""

    def close(self) -> None: ...


class OtherProvider(Provider, Protocol):
    """One beside `lt`. It is opened over the stream's own Library, which it may use and must not close."""

    @property
    def version(self) -> str:
        """Changes whenever its kernels may have."""


@runtime_checkable
class CompilingProvider(Protocol):
    """One whose plans raise Unfit("uncompiled") for a solution that it has not been asked to `compile`."""

    def compile(self, names: Iterable[str], *, urgent: bool = False) -> list[Future[None]]:
        """Have the solutions with these names made ready in the background. It never waits or raises."""

    def compile_fault(self, name: str) -> str | None:
        """Why compiling failed, if it did."""


@runtime_checkable
class ProviderWithWarmUp(Protocol):
    """One that makes a handle at a thread's first plan, which therefore must not be during a capture."""

    @property
    def is_warmed_up(self) -> bool:
        """For the calling thread."""


@runtime_checkable
class KernelWithState(Kernel, Protocol):
    """A kernel whose blocks work together through memory that outlives a launch."""

    def abort_launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        """For the check: leave that memory as a launch would that was stopped halfway."""


@runtime_checkable
class KernelThatMayWait(Protocol):
    """One whose launch may wait for the device, as PyTorch's loop over groups does. No graph holds that."""

    @property
    def waits_for_device(self) -> bool: ...


class Library(Provider, Protocol):
    """The provider `lt`: hipBLASLt, cuBLASLt, or NumPy on the CPU. Its build identifies the target."""

    @property
    def target(self) -> Target: ...

    @property
    def runtime(self) -> Runtime:
        """The one that it was opened over."""
