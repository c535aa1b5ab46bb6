"""Reading the tensor description inside a DLPack capsule."""

import ctypes
from typing import Any

HOST_DEVICE_TYPES = (1, 3, 11)  # CPU, and the pinned host memory of CUDA and ROCm
CUDA_DEVICE_TYPES = (2, 13)  # device and managed memory
ROCM_DEVICE_TYPE = 10

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FP8 = {10: "f8e4m3", 11: "f8e4m3fnuz", 12: "f8e5m2", 13: "f8e5m2fnuz"}
_READ_ONLY_FLAG = 1

# Prototypes of our own, since those of `ctypes.pythonapi` are shared with every other library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def type_name(self) -> str:
        name = _FP8.get(self.code) or f"{_KINDS.get(self.code, f'code{self.code}_')}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


def export(array: Any, stream: int) -> object:
    """A capsule whose memory is ready for use on `stream`. We never take it over, so it frees itself."""
    device_type = array.__dlpack_device__()[0]
    default_stream = 1 if device_type in CUDA_DEVICE_TYPES else 0  # as the protocol numbers them
    wanted = None if device_type in HOST_DEVICE_TYPES else stream or default_stream
    try:
        return array.__dlpack__(stream=wanted, max_version=(1, 1))
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=wanted)


def read(capsule: object) -> tuple[DLTensor, bool]:
    """The tensor, valid while the capsule lives, and whether it may be written to."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return DLTensor.from_address(address), True
    managed = _Versioned.from_address(address)
    return managed.tensor, not managed.flags & _READ_ONLY_FLAG
