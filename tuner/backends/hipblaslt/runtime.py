"""Memory, streams, events and graphs of an AMD GPU."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from rocm.bindings import hip

from gemmtune.errors import DeviceUnavailable, LibraryError
from gemmtune.tuner.backends.hipblaslt.device_names import derive_name, is_generic
from gemmtune.tuner.backends.hipblaslt.loader import load
from gemmtune.tuner.backends.hipblaslt.status import call, failure
from gemmtune.tuner.backends.protocols import Block, Copier, LaunchShape

# HIP reports only the L2 cache. These are the largest Infinity Caches sold with each architecture.
_INFINITY_CACHE_MIB = {
    "gfx940": 256,
    "gfx941": 256,
    "gfx942": 256,
    "gfx950": 256,
    "gfx1030": 128,
    "gfx1031": 96,
    "gfx1032": 32,
    "gfx1100": 96,
    "gfx1101": 64,
    "gfx1102": 32,
    "gfx1151": 32,
    "gfx1200": 32,
    "gfx1201": 64,
}
_BUS_ID_BYTES = 32


def count_gpus() -> int:
    try:
        return int(call(hip.hipGetDeviceCount))
    except LibraryError as error:
        # Raise rather than return 0: HIP reports a GPU that this user may not open as no GPU at all.
        raise DeviceUnavailable(
            f"HIP finds no AMD GPU ({error}); check HIP_VISIBLE_DEVICES, and access to /dev/kfd and /dev/dri"
        ) from error


def open_gpu(index: int) -> "HipRuntime":
    if not 0 <= index < (count := count_gpus()):
        raise DeviceUnavailable(f"there is no device hip:{index}: this process sees {count} AMD GPU(s)")
    try:
        return HipRuntime(index)
    except (LibraryError, OSError, RuntimeError) as error:  # the last is hip-python's missing symbol
        raise DeviceUnavailable(f"cannot start HIP on hip:{index}: {error}") from error


@cache
def _load_function(index: int, image: bytes, entry: str) -> int:
    """Onto the current device, which is `index`. The cache also keeps the image, which HIP may read later."""
    return int(call(hip.hipModuleGetFunction, call(hip.hipModuleLoadData, image), entry.encode()))


def _copy_block(block: Block, to: int, source: int, stream: int) -> None:
    pitch_bytes, kind = block.to_pitch_bytes, hip.hipMemcpyKind.hipMemcpyDeviceToDevice
    sizes = (block.line_bytes, block.lines)
    call(hip.hipMemcpy2DAsync, to, pitch_bytes, source, block.source_pitch_bytes, *sizes, kind, stream)
    for start, width_bytes, lines in (
        (to + block.line_bytes, block.padded_line_bytes - block.line_bytes, block.lines),
        (to + block.lines * pitch_bytes, block.padded_line_bytes, block.padded_lines - block.lines),
    ):
        if width_bytes and lines:
            call(hip.hipMemset2DAsync, start, pitch_bytes, 0, width_bytes, lines, stream)


class HipRuntime:
    cold_multiple, can_round = 1, False

    def __init__(self, index: int) -> None:
        self.index = index
        properties = call(hip.hipGetDeviceProperties, index)
        self.device_name: str = properties.name
        if is_generic(self.device_name):
            bus_id = str(call(hip.hipDeviceGetPCIBusId, _BUS_ID_BYTES, index))
            self.device_name = derive_name(bus_id, properties.totalGlobalMem, properties.clockRate)
        self.arch: str = properties.gcnArchName
        self.processor = self.arch.partition(":")[0]
        self.compute_units: int = properties.multiProcessorCount
        self.cache_bytes: int = max(properties.l2CacheSize, _INFINITY_CACHE_MIB.get(self.processor, 0) << 20)
        self._uploads_graphs = hip.has_symbol("hipGraphUpload")
        self._ask_capture = getattr(load().library, "hipStreamIsCapturing", None)

    def make_current(self) -> int:
        previous = int(call(hip.hipGetDevice))
        if previous != self.index:
            self.select(self.index)
        return previous

    def select(self, index: int) -> None:
        call(hip.hipSetDevice, index)

    def memory_bytes(self) -> tuple[int, int]:
        free, total = call(hip.hipMemGetInfo)
        return free, total

    def allocate(self, size_bytes: int) -> int:
        return int(call(hip.hipMalloc, max(size_bytes, 1)))

    def free(self, pointer: int) -> None:
        call(hip.hipFree, pointer)

    def copy(self, to: int, source: int, size_bytes: int, stream: int) -> None:
        call(hip.hipMemcpyAsync, to, source, size_bytes, hip.hipMemcpyKind.hipMemcpyDefault, stream)

    def fill(self, to: int, byte: int, size_bytes: int, stream: int) -> None:
        call(hip.hipMemsetAsync, to, byte, size_bytes, stream)

    def copier(self, blocks: Sequence[Block], *, starts_early: bool) -> Copier:
        def copy(addresses: Sequence[tuple[int, int]], stream: int) -> None:
            for block, (to, source) in zip(blocks, addresses, strict=True):
                _copy_block(block, to, source, stream)

        return copy

    def load_function(self, image: bytes, entry: str, shared_bytes: int) -> int:
        return _load_function(self.index, image, entry)

    def launcher(self, function: int, shape: LaunchShape, parameters: int) -> Callable[[int], None]:
        # hip-python's own function would want the arguments as Python objects, at every launch.
        launch_kernel = load().library.hipModuleLaunchKernel
        sizes = map(ctypes.c_uint, (*shape.blocks, shape.threads, 1, 1, shape.shared_bytes))
        first, table = (ctypes.c_void_p(function), *sizes), ctypes.c_void_p(parameters)

        def launch(stream: int) -> None:
            if status := launch_kernel(*first, ctypes.c_void_p(stream), table, None):
                raise failure("hipModuleLaunchKernel", hip.hipError_t(status))

        return launch

    def create_stream(self) -> int:
        return int(call(hip.hipStreamCreate))

    def destroy_stream(self, stream: int) -> None:
        call(hip.hipStreamDestroy, stream)

    def synchronize(self, stream: int) -> None:
        call(hip.hipStreamSynchronize, stream)

    def is_capturing(self, stream: int) -> bool:
        if self._ask_capture is None:
            return False
        # After an error HIP leaves the answer unset, and hip-python's function would raise on its garbage.
        capture = ctypes.c_int()
        status = self._ask_capture(ctypes.c_void_p(stream), ctypes.byref(capture))
        # The null stream answers with this error while a blocking stream is being captured.
        if status == hip.hipError_t.hipErrorStreamCaptureImplicit:
            hip.hipGetLastError()  # or the application would find it after its next launch
            return True
        if status:
            raise failure("hipStreamIsCapturing", hip.hipError_t(status))
        return bool(capture.value)

    def exchange_capture_mode(self, mode: int) -> int:
        # hip-python's function takes no argument, so it can read the mode but not choose one.
        exchanged = ctypes.c_int(mode)
        if status := load().library.hipThreadExchangeStreamCaptureMode(ctypes.byref(exchanged)):
            raise failure("hipThreadExchangeStreamCaptureMode", hip.hipError_t(status))
        return exchanged.value

    def create_event(self) -> int:
        return int(call(hip.hipEventCreate))

    def destroy_event(self, event: int) -> None:
        call(hip.hipEventDestroy, event)

    def record(self, event: int, stream: int) -> None:
        call(hip.hipEventRecord, event, stream)

    def elapsed_us(self, start: int, stop: int) -> float:
        call(hip.hipEventSynchronize, stop)
        return float(call(hip.hipEventElapsedTime, start, stop)) * 1000

    def capture(self, stream: int, work: Callable[[], None]) -> int:
        # Relaxed, because a kernel's first launch loads its code object, which allocates.
        call(hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
        try:
            work()
        except BaseException:
            with suppress(LibraryError):
                call(hip.hipGraphDestroy, call(hip.hipStreamEndCapture, stream))
            raise
        graph = call(hip.hipStreamEndCapture, stream)
        try:
            executable = int(call(hip.hipGraphInstantiateWithFlags, graph, 0))
        finally:
            call(hip.hipGraphDestroy, graph)
        if self._uploads_graphs:
            with suppress(LibraryError):  # the first replay then does the upload
                call(hip.hipGraphUpload, executable, stream)
        return executable

    def replay(self, graph: int, stream: int) -> None:
        call(hip.hipGraphLaunch, graph, stream)

    def destroy_graph(self, graph: int) -> None:
        call(hip.hipGraphExecDestroy, graph)
