"""The CUDA driver API, on the device's primary context, which PyTorch and cuBLASLt share."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from cuda.bindings import driver

from gemmtune.errors import LibraryError, OutOfMemory
from gemmtune.tuner.backends.cublaslt import copy_kernel
from gemmtune.tuner.backends.protocols import Block, Copier, LaunchShape

_Attribute, _Setting = driver.CUdevice_attribute, driver.CUfunction_attribute
_LARGEST_PORTABLE_CLUSTER = 8
_FIRST_TO_CAPTURE_EARLY_STARTS = 12030  # the driver's version


def ok(answer: tuple[Any, ...]) -> Any:
    """The value of a call that returned (status, values...)."""
    status, *values = answer
    if status:
        kind = OutOfMemory if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else LibraryError
        raise kind(f"CUDA reported {getattr(status, 'name', status)}")
    return values[0] if len(values) == 1 else values


@cache
def _primary_context(index: int) -> Any:
    return ok(driver.cuDevicePrimaryCtxRetain(ok(driver.cuDeviceGet(index))))


@cache
def _load_function(index: int, image: bytes, entry: str, shared_bytes: int) -> int:
    """Into the current context, which is that of the device `index`."""
    function = ok(driver.cuModuleGetFunction(ok(driver.cuModuleLoadData(image)), entry.encode()))
    ok(
        driver.cuFuncSetAttribute(
            function, _Setting.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes
        )
    )
    return int(function)


def _launch_attributes(shape: LaunchShape) -> Iterator[Any]:
    names = driver.CUlaunchAttributeID
    if shape.starts_early and ok(driver.cuDriverGetVersion()) >= _FIRST_TO_CAPTURE_EARLY_STARTS:
        early = driver.CUlaunchAttribute()
        early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        yield early
    if shape.cluster_blocks > 1:
        cluster = driver.CUlaunchAttribute()
        cluster.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sizes = cluster.value.clusterDim
        sizes.x, sizes.y, sizes.z = 1, 1, shape.cluster_blocks
        yield cluster


class CudaRuntime:
    # A kernel whose weight leaves the cache first displaces little else, so some megabytes of a rotation
    # stay there. With one of 256 MiB, such a kernel seems up to 2.5% faster on an H100 than with a model's.
    cold_multiple = 4

    def __init__(self, index: int) -> None:
        self.index, self._device = index, ok(driver.cuDeviceGet(index))
        self.name: str = ok(driver.cuDeviceGetName(256, self._device)).partition(b"\0")[0].decode().strip()
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.arch, self._capability = f"sm_{major}{minor}", 10 * major + minor
        self.can_round = self._capability >= copy_kernel.FIRST_TO_ROUND
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.cache_bytes = self._attribute("L2_CACHE_SIZE")

    def make_current(self) -> int:
        status, before = driver.cuCtxGetDevice()
        self.select(self.index)
        return self.index if status else int(before)

    def select(self, index: int) -> None:
        ok(driver.cuCtxSetCurrent(_primary_context(index)))

    def memory_bytes(self) -> tuple[int, int]:
        free_bytes, total_bytes = ok(driver.cuMemGetInfo())
        return free_bytes, total_bytes

    def allocate(self, size_bytes: int) -> int:
        return int(ok(driver.cuMemAlloc(max(1, size_bytes))))

    def free(self, pointer: int) -> None:
        ok(driver.cuMemFree(pointer))

    def copy(self, to: int, source: int, size_bytes: int, stream: int) -> None:
        ok(driver.cuMemcpyAsync(to, source, size_bytes, stream))

    def fill(self, to: int, byte: int, size_bytes: int, stream: int) -> None:
        ok(driver.cuMemsetD8Async(to, byte, size_bytes, stream))

    def copier(self, blocks: Sequence[Block], *, starts_early: bool) -> Copier:
        return copy_kernel.BlockCopier(self, self._capability, blocks, starts_early=starts_early)

    def load_function(self, image: bytes, entry: str, shared_bytes: int) -> int:
        return _load_function(self.index, image, entry, shared_bytes)

    def launcher(self, function: int, shape: LaunchShape, parameters: int) -> Callable[[int], None]:
        config, handle = driver.CUlaunchConfig(), driver.CUfunction(function)
        config.gridDimX, config.gridDimY, config.gridDimZ = shape.blocks
        config.blockDimX, config.blockDimY, config.blockDimZ = shape.threads, 1, 1
        config.sharedMemBytes = shape.shared_bytes
        if shape.cluster_blocks > _LARGEST_PORTABLE_CLUSTER:
            ok(
                driver.cuFuncSetAttribute(
                    handle, _Setting.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1
                )
            )
        if attributes := list(_launch_attributes(shape)):
            config.attrs, config.numAttrs = attributes, len(attributes)
        last_stream = 0

        def launch(stream: int) -> None:
            nonlocal last_stream
            if stream != last_stream:
                config.hStream = last_stream = stream
            if (answer := driver.cuLaunchKernelEx(config, handle, parameters, 0))[0]:
                ok(answer)

        return launch

    def create_stream(self) -> int:
        return int(ok(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)))

    def destroy_stream(self, stream: int) -> None:
        ok(driver.cuStreamDestroy(stream))

    def synchronize(self, stream: int) -> None:
        ok(driver.cuStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        status, capture = driver.cuStreamIsCapturing(stream)
        # The legacy stream answers with an error while a blocking stream is being captured.
        return bool(status or capture != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def exchange_capture_mode(self, mode: int) -> int:
        return int(ok(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode(mode))))

    def create_event(self) -> int:
        return int(ok(driver.cuEventCreate(0)))

    def destroy_event(self, event: int) -> None:
        ok(driver.cuEventDestroy(event))

    def record(self, event: int, stream: int) -> None:
        ok(driver.cuEventRecord(event, stream))

    def elapsed_us(self, start: int, stop: int) -> float:
        ok(driver.cuEventSynchronize(stop))
        return float(ok(driver.cuEventElapsedTime(start, stop))) * 1000

    def capture(self, stream: int, work: Callable[[], None]) -> int:
        ok(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            work()
        except BaseException:
            status, partial = driver.cuStreamEndCapture(stream)
            if not status:
                driver.cuGraphDestroy(partial)
            raise
        template = ok(driver.cuStreamEndCapture(stream))
        try:
            graph = int(ok(driver.cuGraphInstantiate(template, 0)))
        finally:
            driver.cuGraphDestroy(template)
        ok(driver.cuGraphUpload(graph, stream))
        return graph

    def replay(self, graph: int, stream: int) -> None:
        ok(driver.cuGraphLaunch(graph, stream))

    def destroy_graph(self, graph: int) -> None:
        ok(driver.cuGraphExecDestroy(graph))

    def _attribute(self, name: str) -> int:
        return int(
            ok(driver.cuDeviceGetAttribute(getattr(_Attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._device))
        )
