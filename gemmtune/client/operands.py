"""One description for the arrays of any framework, and new arrays of the same kind."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from gemmtune.client import dlpack
from gemmtune.errors import GemmtuneError
from gemmtune.model import ITEM_BYTES, DType, parse_dtype
from gemmtune.model.dtypes import UnsupportedType
from gemmtune.model.matrix import packed_strides

_TYPE_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex", "b": "bool"}
_RESULT_TYPE_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i32": "int32",
}


class BadOperand(GemmtuneError, ValueError):
    """An argument's type, shape, layout or place does not fit the GEMM."""


class Operand(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: DType
    on_host: bool
    writable: bool = True
    device_index: int | None = None  # if the array's protocol gives it
    owner: object = None  # keeps the memory alive

    @classmethod
    def at(cls, address: int) -> "Operand":
        """A bare device address. Its type and size are unknown, so it is described as one byte."""
        return cls(address, (), (), "i8", on_host=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span_bytes(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * ITEM_BYTES[self.dtype] if self.size else 0

    @property
    def is_dense(self) -> bool:
        return self.span_bytes == self.size * ITEM_BYTES[self.dtype]

    def with_axis(self, axis: int) -> "Operand":
        """With one more dimension, of size 1, which the new shape has at `axis`."""
        shape, strides = list(self.shape), list(self.strides)
        position = axis if axis >= 0 else len(shape) + 1 + axis
        shape.insert(position, 1)
        strides.insert(position, 1)
        return self._replace(shape=tuple(shape), strides=tuple(strides))


def describe(name: str, array: Any, stream: int) -> Operand:
    try:
        operand = _describe(array, stream)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        if name == "offsets" and isinstance(error, UnsupportedType | TypeError):
            # The usual advice lists every element type, and offsets can have only one.
            raise BadOperand("offsets: must be an array of int32") from error
        raise BadOperand(f"{name}: {error}") from error
    if operand.size and any(s < 0 for n, s in zip(operand.shape, operand.strides, strict=True) if n > 1):
        raise BadOperand(f"{name}: has a negative stride; make it contiguous")
    return operand


def current_stream(array: Any) -> int:
    """The stream on which the array's framework would queue its next operation."""
    if _is_torch(array):
        return sys.modules["torch"].cuda.current_stream(array.device).cuda_stream if array.is_cuda else 0
    stream = (_cuda_interface(array) or {}).get("stream")
    return 0 if stream in (None, 1) else int(stream)  # the interface numbers the default stream 1


def stream_handle(stream: Any) -> int:
    """The address behind a PyTorch, CuPy or cuda.core stream, or a plain number."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except (TypeError, ValueError):
        raise BadOperand(f"stream: a {type(stream).__name__} is not a stream; pass its address") from None


def new_array(like: Any, shape: Sequence[int], dtype: DType) -> Any:
    """An uninitialised array from the framework that `like` came from, in the same place."""
    package = next(filter(None, map(_array_package, type(like).__mro__)), None)
    name = _RESULT_TYPE_NAMES.get(dtype, dtype)
    if package is None:
        raise BadOperand(f"out: is needed, since gemmtune cannot make a new {type(like).__name__}")
    if package.__name__ == "torch":
        return like.new_empty(tuple(shape), dtype=getattr(package, name))
    import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)

    return package.empty(tuple(shape), dtype=name)


def is_plain_torch(array: object) -> bool:
    """A tensor of no special subclass, from a PyTorch that has what `quick_allocator` needs."""
    torch = sys.modules.get("torch")
    is_plain = torch is not None and type(array) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and _has_quick_allocators()


def quick_allocator(
    shape: Sequence[int], dtype: Any, *, on_gpu: bool, strides: tuple[int, ...] | None = None
) -> Callable[[], Any]:
    """For PyTorch tensors on the current device. `torch.empty` takes several times as long."""
    guards = sys.modules["torch"]._C._dynamo.guards
    allocate = guards._empty_strided_cuda if on_gpu else guards._empty_strided_cpu
    return partial(allocate, tuple(shape), strides or packed_strides(shape), dtype)


def _array_package(kind: type) -> Any:
    package = sys.modules.get(kind.__module__.partition(".")[0])
    return package if hasattr(package, "empty") else None


@cache
def _has_quick_allocators() -> bool:
    return bool(sys.modules["torch"].__version__ >= "2.6")  # it compares as a version, which is slow


def _is_torch(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _cuda_interface(array: Any) -> Mapping[str, Any] | None:
    # Frameworks raise all sorts of errors for types that this interface cannot name.
    with suppress(Exception):
        return dict(array.__cuda_array_interface__)
    return None


def _describe(array: Any, stream: int) -> Operand:
    if _is_torch(array):
        return _from_torch(array)
    if hasattr(array, "__array_interface__"):
        return _from_interface(array, array.__array_interface__, on_host=True)
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(dlpack.export(array, stream))
    if interface := _cuda_interface(array):
        return _from_interface(array, interface, on_host=False)
    raise TypeError(f"a {type(array).__name__} has neither DLPack nor an array interface")


def _from_torch(tensor: Any) -> Operand:
    """Several times quicker than its DLPack export, which also refuses parameters."""
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.is_neg():
        raise ValueError("must be a plain tensor on the CPU or a GPU")
    layout = (tuple(tensor.shape), tensor.stride(), parse_dtype(tensor.dtype))
    return Operand(tensor.data_ptr(), *layout, tensor.is_cpu, True, tensor.device.index, tensor)


def _from_interface(array: Any, interface: Mapping[str, Any], *, on_host: bool) -> Operand:
    order, kind, size = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:] or 0)
    if order == ">" or interface.get("mask") is not None:
        raise ValueError("big-endian and masked arrays are not supported")
    # The interface has no names for bf16 and fp8.
    dtype = parse_dtype(getattr(array, "dtype", None) or f"{_TYPE_KINDS.get(kind, kind)}{8 * size}")
    shape = tuple(interface["shape"])
    strides_bytes = interface.get("strides") or [step * size for step in packed_strides(shape)]
    if any(step % size for step in strides_bytes):
        raise ValueError("its strides are not whole elements; make it contiguous")
    pointer, read_only = interface["data"]
    strides = tuple(step // size for step in strides_bytes)
    return Operand(pointer, shape, strides, dtype, on_host, not read_only, owner=array)


def _from_dlpack(capsule: object) -> Operand:
    tensor, writable = dlpack.read(capsule)
    on_host = tensor.device_type in dlpack.HOST_DEVICE_TYPES
    if not on_host and tensor.device_type not in (*dlpack.CUDA_DEVICE_TYPES, dlpack.ROCM_DEVICE_TYPE):
        raise ValueError(f"is on a device of DLPack type {tensor.device_type}, which is not supported")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else packed_strides(shape)
    pointer = (tensor.data or 0) + tensor.byte_offset
    dtype = parse_dtype(tensor.type_name)
    return Operand(pointer, shape, strides, dtype, on_host, writable, tensor.device_id, capsule)
