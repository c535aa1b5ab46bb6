"""`nvmath.bindings.cublasLt`. The numbers and sizes of attributes and structs are the real binding's."""

import ctypes
import struct
from functools import reduce
from itertools import islice
from operator import or_
from typing import NamedTuple

import numpy as np
from nvmath.bindings import cublasLt as real
from nvmath.bindings.cublas import Status

from tests.cublaslt.fake import types_of
from tests.cublaslt.fake.gemm import DTYPES, TYPES, Desc, Gemm, Launch, Layout, family_of
from tests.cublaslt.fake.machine import machine
from tests.cublaslt.fake.recordings import Config, algorithms, alignment_bytes

__getattr__ = types_of(real)

_ALGO = struct.Struct("9i6B22x")  # 64 bytes: the configuration, then the types that it was made for
_RESULT = real.matmul_heuristic_result_dtype


class cuBLASLtError(Exception):
    """The real class asks the real library for its text."""

    def __init__(self, status):
        super().__init__(f"{Status(status).name} ({int(status)})")
        self.status = int(status)


class _Preference(NamedTuple):
    max_workspace_bytes: int = 0
    min_alignment_a_bytes: int = 256
    min_alignment_b_bytes: int = 256
    min_alignment_c_bytes: int = 256
    min_alignment_d_bytes: int = 256


def _require(condition, status=Status.INVALID_VALUE):
    if not condition:
        raise cuBLASLtError(status)


def _read(address, dtype, size_bytes):
    _require(size_bytes == np.dtype(dtype).itemsize)
    return np.frombuffer(ctypes.string_at(address, size_bytes), dtype).item()


def _write(address, data):
    ctypes.memmove(address, data, len(data))


def _answer(values, dtype, address, size_bytes, size_written):
    """With a size of 0, only says what size is needed."""
    data = np.array(values, dtype).tobytes()
    if size_bytes:
        _require(size_bytes == len(data))
        _write(address, data)
    ctypes.c_size_t.from_address(size_written).value = len(data)


def _set(kind, number, attribute, value):
    holder = machine.get(kind, number)
    holder[0] = holder[0]._replace(**{attribute.name.lower(): value})


def _gemm(handle, desc, *layouts):
    machine.get("handle", handle)
    return Gemm(machine.get("desc", desc)[0], *(machine.get("layout", layout)[0] for layout in layouts))


def _unpack(algo):
    values = _ALGO.unpack(ctypes.string_at(algo, _ALGO.size))
    return Config._make(values[:9]), values[9:]


def _row(gemm, config, types):
    """What was recorded for a configuration; None if the library refuses it."""
    recording = types == gemm.types and gemm.is_aligned_for(config.id) and gemm.recording()
    return recording.find(config) if recording else None


def _result(gemm, config, row):
    result = np.zeros(1, _RESULT)
    result["algo"]["data_"] = np.frombuffer(_ALGO.pack(*config, *gemm.types), np.uint64)
    result["workspace_size"] = row.workspace_bytes
    return result.tobytes()


def get_version():
    return 130100


def create():
    _require(machine.thread.device is not None, Status.NOT_INITIALIZED)
    return machine.create("handle", machine.thread.device)


def matmul_desc_create(compute_type, scale_type):
    return machine.create("desc", [Desc(compute_type, scale_type)])


def matmul_desc_set_attribute(desc, attribute, address, size_bytes):
    value = _read(address, real.get_matmul_desc_attribute_dtype(attribute), size_bytes)
    _set("desc", desc, real.MatmulDescAttribute(attribute), value)


def matmul_desc_destroy(desc):
    machine.destroy("desc", desc)


def matrix_layout_create(data_type, rows, cols, ld):
    _require(ld >= rows)
    return machine.create("layout", [Layout(data_type, rows, cols, ld)])


def matrix_layout_set_attribute(layout, attribute, address, size_bytes):
    value = _read(address, real.get_matrix_layout_attribute_dtype(attribute), size_bytes)
    _set("layout", layout, real.MatrixLayoutAttribute(attribute), value)


def matrix_layout_destroy(layout):
    machine.destroy("layout", layout)


def matmul_preference_create():
    return machine.create("preference", [_Preference()])


def matmul_preference_set_attribute(preference, attribute, address, size_bytes):
    value = _read(address, real.get_matmul_preference_attribute_dtype(attribute), size_bytes)
    _set("preference", preference, real.MatmulPreferenceAttribute(attribute), value)


def matmul_preference_destroy(preference):
    machine.destroy("preference", preference)


def matmul_algo_get_ids(handle, compute_type, scale_type, a_type, b_type, c_type, d_type, most):
    machine.get("handle", handle)
    supported = (compute_type, scale_type, a_type, b_type, c_type, d_type) in TYPES
    return tuple(algorithms(family_of(a_type)))[:most] if supported else ()


def matmul_algo_init(handle, compute_type, scale_type, a_type, b_type, c_type, d_type, algorithm_id, algo):
    machine.get("handle", handle)
    types = (compute_type, scale_type, a_type, b_type, c_type, d_type)
    _require(types in TYPES and algorithm_id in algorithms(family_of(a_type)), Status.NOT_SUPPORTED)
    _write(algo, _ALGO.pack(algorithm_id, *[0] * 8, *types))


def matmul_algo_config_set_attribute(algo, attribute, address, size_bytes):
    _require(attribute != real.MatmulAlgoConfigAttribute.ID)
    value = _read(address, real.get_matmul_algo_config_attribute_dtype(attribute), size_bytes)
    ctypes.c_int32.from_address(algo + 4 * attribute).value = value


def matmul_algo_config_get_attribute(algo, attribute, address, size_bytes, size_written):
    dtype = real.get_matmul_algo_config_attribute_dtype(attribute)
    _answer(_unpack(algo)[0][attribute], dtype, address, size_bytes, size_written)


def matmul_algo_cap_get_attribute(algo, attribute, address, size_bytes, size_written):
    config, (_, _, *stored) = _unpack(algo)
    seen = algorithms(family_of(stored[0]))[config.id]
    capabilities = {
        "TILE_IDS": [tile for tile in seen.tile if tile],
        "STAGES_IDS": [] if seen.stages == [0] else seen.stages,
        "CUSTOM_OPTION_MAX": max(seen.custom),
        "SPLITK_SUPPORT": max(seen.split_k) > 1,
        "REDUCTION_SCHEME_MASK": reduce(or_, seen.reduction),
        "CTA_SWIZZLING_SUPPORT": max(seen.swizzle),
    }
    for operand, data_type in zip("ABCD", stored, strict=True):
        needed_bytes = max(alignment_bytes(config.id), DTYPES[data_type].itemsize)
        capabilities[f"MIN_ALIGNMENT_{operand}_BYTES"] = needed_bytes
    value = capabilities[real.MatmulAlgoCapAttribute(attribute).name]
    _answer(value, real.get_matmul_algo_cap_attribute_dtype(attribute), address, size_bytes, size_written)


def matmul_algo_get_heuristic(handle, desc, a, b, c, d, preference, most, results, found):
    """The recorded picks that the preference allows, or failing those, another configuration that it does."""
    gemm = _gemm(handle, desc, a, b, c, d)
    workspace_bytes, *alignments = machine.get("preference", preference)[0]
    _require(recording := gemm.recording(), Status.NOT_SUPPORTED)

    def fits(config):
        aligned = gemm.is_aligned_for(config.id) and alignment_bytes(config.id) <= min(alignments)
        return aligned and recording.rows[config].workspace_bytes <= workspace_bytes

    picks = [*filter(fits, recording.heuristic)][:most] or [*islice(filter(fits, recording.rows), 1)]
    _write(results, b"".join(_result(gemm, config, recording.rows[config]) for config in picks))
    ctypes.c_int32.from_address(found).value = len(picks)


@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 8)
def ALGO_CHECK(handle, desc, a, b, c, d, algo, result):
    """cublasLtMatmulAlgoCheck. No exception may leave it, since C is the caller."""
    try:
        gemm = _gemm(handle, desc, a, b, c, d)
    except (KeyError, TypeError):
        return Status.INVALID_VALUE
    config, types = _unpack(algo)
    if (row := _row(gemm, config, types)) is None:
        return Status.NOT_SUPPORTED
    _write(result, _result(gemm, config, row))
    return Status.SUCCESS


def matmul(
    handle, desc, alpha, a, in_a, b, in_b, beta, c, in_c, d, in_d, algo, workspace, workspace_bytes, stream
):
    gemm, (config, types) = _gemm(handle, desc, in_a, in_b, in_c, in_d), _unpack(algo)
    _require(machine.get("handle", handle) == machine.thread.device, Status.EXECUTION_FAILED)
    _require(row := _row(gemm, config, types), Status.NOT_SUPPORTED)
    _require(row.workspace_bytes <= (workspace_bytes if workspace else 0), Status.NOT_SUPPORTED)
    _require((a | b | c | d) % alignment_bytes(config.id) == 0, Status.NOT_SUPPORTED)
    _require(c != d or gemm.c == gemm.d)
    dtype = DTYPES[gemm.desc.scale_type]
    launch = Launch(gemm, *(_read(scalar, dtype, dtype.itemsize) for scalar in (alpha, beta)), a, b, c, d)
    time_us = row.time_us
    machine.queue(stream, lambda: machine.run(launch, config, time_us))
