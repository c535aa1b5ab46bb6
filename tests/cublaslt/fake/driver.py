"""`cuda.bindings.driver`. As there, a call returns its status and then its values."""

import ctypes
from functools import wraps

import numpy as np
from cuda.bindings import driver as real

from tests.cublaslt.fake import types_of
from tests.cublaslt.fake.machine import DEVICES, MEMORY_BYTES, IllegalAddress, machine

__getattr__ = types_of(real)

CUDA_VERSION = real.CUDA_VERSION

_Result = real.CUresult
_OK = _Result.CUDA_SUCCESS
_ATTRIBUTES = {
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 9,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 0,
    "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 132,
    # The real 50 MiB would have the tuner fill 250 MiB with copies of A for every problem.
    "CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE": 1 << 16,
}


def _needs_context(function):
    @wraps(function)
    def call(*arguments):
        if machine.thread.device is None:
            return _Result.CUDA_ERROR_INVALID_CONTEXT, None
        try:
            return function(*arguments)
        except IllegalAddress:
            return (_Result.CUDA_ERROR_ILLEGAL_ADDRESS,)

    return call


def _destroy(kind, number):
    machine.destroy(kind, number)
    return (_OK,)


def _queue(stream, work):
    machine.queue(int(stream), work)
    return (_OK,)


def _bytes_at(address, size_bytes):
    """Device or host memory."""
    if machine.allocation_of(address):
        return machine.bytes_at(address, size_bytes)
    return np.frombuffer((ctypes.c_char * size_bytes).from_address(address), np.uint8)


def cuInit(flags):
    return (_Result.CUDA_ERROR_INVALID_VALUE if flags else _OK,)


def cuDriverGetVersion():
    return _OK, 13000


def cuDeviceGetCount():
    return _OK, DEVICES


def cuDeviceGet(index):
    return (_OK, real.CUdevice(index)) if 0 <= index < DEVICES else (_Result.CUDA_ERROR_INVALID_DEVICE, None)


def cuDeviceGetName(length, device):
    return _OK, b"Recorded H100\0".ljust(length)


def cuDeviceGetAttribute(attribute, device):
    return _OK, _ATTRIBUTES[attribute.name]


def cuDevicePrimaryCtxRetain(device):
    return _OK, real.CUcontext(int(device) + 1)


def cuCtxSetCurrent(context):
    machine.thread.device = int(context) - 1 if int(context) else None
    return (_OK,)


@_needs_context
def cuCtxGetDevice():
    return _OK, real.CUdevice(machine.thread.device)


@_needs_context
def cuMemGetInfo():
    return _OK, machine.free_bytes, MEMORY_BYTES


@_needs_context
def cuMemAlloc(size_bytes):
    if not size_bytes:
        return _Result.CUDA_ERROR_INVALID_VALUE, None
    if size_bytes > machine.free_bytes:
        return _Result.CUDA_ERROR_OUT_OF_MEMORY, None
    return _OK, real.CUdeviceptr(machine.allocate(size_bytes))


@_needs_context
def cuMemFree(address):
    machine.free(int(address))
    return (_OK,)


@_needs_context
def cuMemcpyAsync(to, source, size_bytes, stream):
    def copy():
        if machine.allocation_of(to):
            machine.before_writing(to)
        else:
            machine.before_reading()
        _bytes_at(to, size_bytes)[:] = _bytes_at(source, size_bytes)

    return _queue(stream, copy)


@_needs_context
def cuMemsetD8Async(to, byte, size_bytes, stream):
    def fill():
        machine.before_writing(to)
        machine.bytes_at(to, size_bytes)[:] = byte

    return _queue(stream, fill)


@_needs_context
def cuStreamCreate(flags):
    return _OK, real.CUstream(machine.create("stream", flags))


def cuStreamDestroy(stream):
    return _destroy("stream", stream)


@_needs_context
def cuStreamSynchronize(stream):
    return (_Result.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED if int(stream) in machine.captures else _OK,)


@_needs_context
def cuEventCreate(flags):
    return _OK, real.CUevent(machine.create("event", {}))


def cuEventDestroy(event):
    return _destroy("event", event)


def cuEventRecord(event, stream):
    return _queue(stream, lambda: machine.get("event", event).update(at_us=machine.clock_us))


def cuEventSynchronize(event):
    machine.get("event", event)["awaited_us"] = machine.clock_us
    return (_OK,)


def cuEventElapsedTime(start, stop):
    start, stop = machine.get("event", start), machine.get("event", stop)
    if stop.get("awaited_us", -1) < stop["at_us"]:
        return _Result.CUDA_ERROR_NOT_READY, None
    return _OK, (stop["at_us"] - start["at_us"]) / 1000


def cuStreamBeginCapture(stream, mode):
    if not int(stream) or int(stream) in machine.captures:
        return (_Result.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,)
    machine.captures[int(stream)] = []
    return (_OK,)


def cuThreadExchangeStreamCaptureMode(mode):
    before, machine.thread.capture_mode = machine.thread.capture_mode, int(mode)
    return _OK, real.CUstreamCaptureMode(before)


def cuStreamIsCapturing(stream):
    state = "ACTIVE" if int(stream) in machine.captures else "NONE"
    return _OK, getattr(real.CUstreamCaptureStatus, f"CU_STREAM_CAPTURE_STATUS_{state}")


def cuStreamEndCapture(stream):
    return _OK, real.CUgraph(machine.create("graph", machine.captures.pop(int(stream))))


def cuGraphDestroy(graph):
    return _destroy("graph", graph)


def cuGraphInstantiate(graph, flags):
    return _OK, real.CUgraphExec(machine.create("executable graph", machine.get("graph", graph)))


def cuGraphUpload(graph, stream):
    machine.get("executable graph", graph)
    return (_OK,)


@_needs_context
def cuGraphLaunch(graph, stream):
    for work in machine.get("executable graph", graph):
        _queue(stream, work)
    return (_OK,)


def cuGraphExecDestroy(graph):
    return _destroy("executable graph", graph)
