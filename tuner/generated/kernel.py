"""Launching a compiled variant for one problem."""

import ctypes
import math
import os
import struct
from collections.abc import Callable, Mapping
from itertools import count
from typing import TYPE_CHECKING

from gemmtune.errors import LibraryError
from gemmtune.model import Matrix, Problem, Solution
from gemmtune.model.operands import operands_of
from gemmtune.tuner.backends.protocols import GpuRuntime, LaunchShape
from gemmtune.tuner.generated import parameters
from gemmtune.tuner.generated.binary import Binary
from gemmtune.tuner.generated.variant import Tiling

if TYPE_CHECKING:
    from gemmtune.tuner.backends.cublaslt.tensor_maps import TensorMap

# Each argument has a slot of 8 bytes. A narrower one lies at its start.
_SLOT_BYTES = 8
_PER_LAUNCH = struct.Struct(f"<{len(parameters.PER_LAUNCH)}Q")
_VECTORS = struct.Struct(f"<{len(parameters.VECTORS)}Q")
_PARTIAL_BYTES, _COUNTER_BYTES = 4, 16
_WIDEST_BAND = 16  # tiles
# The template says what a ticket is. They start at random, so that no data looks like a multiple of one.
_TICKETS = count(int.from_bytes(os.urandom(7)) << 8 | 1, 1 << 8)
_ALL_BITS = 2**64 - 1


def workspace_bytes(tiling: Tiling, problem: Problem) -> int:
    """Each part's sums, and a counter for each tile."""
    if tiling.split == 1 or tiling.join == "cluster":
        return 0
    tile_bytes = tiling.split * tiling.m * tiling.n * _PARTIAL_BYTES + _COUNTER_BYTES
    return tiling.tiles(problem) * tile_bytes


def shared_bytes(tiling: Tiling, binary: Binary) -> int:
    return _inbox_offset(binary) + tiling.inbox_bytes if tiling.inbox_bytes else binary.shared_bytes


def grid(tiling: Tiling, problem: Problem) -> tuple[int, int, int]:
    """The template says what the axes are."""
    if problem.groups:
        return tiling.tiles(problem), 1, tiling.split
    along_n, along_m = math.ceil(problem.n / tiling.n), math.ceil(problem.m / tiling.m)
    if tiling.split > 1 or problem.batch > 1:
        return along_n, along_m, tiling.split * problem.batch
    bands = math.ceil(along_n / _WIDEST_BAND)
    return math.ceil(along_n / bands), along_m, bands


def mapped_a(problem: Problem) -> Matrix:
    """A as one matrix for a tensor map, in which the groups follow one another."""
    a = problem.a
    return a._replace(cols=a.cols + _group_lines(problem) * (a.batch - 1), batch=1)


def _group_lines(problem: Problem) -> int:
    return problem.a.stride // problem.a.ld if problem.groups > 1 else 0


def _inbox_offset(binary: Binary) -> int:
    return binary.shared_bytes + -binary.shared_bytes % 16


class Arguments:
    """The values of `parameters.SHARED` in host memory, for all of a plan's kernels."""

    def __init__(self, problem: Problem) -> None:
        self.memory = (ctypes.c_uint64 * len(parameters.SHARED))()
        fixed = {"m": problem.m, "n": problem.n, "k": problem.k}
        fixed |= {"groups": problem.groups, "group_lines": _group_lines(problem)}
        for name, matrix in {"a": problem.a, "b": problem.b, "c": problem.c, "d": problem.d}.items():
            fixed |= {f"ld{name}": matrix.ld, f"stride_{name}": matrix.stride}
        for name, spec in operands_of(problem).items():
            fixed |= {f"ld_{name}": spec.layout.ld, f"stride_{name}": spec.layout.stride}
        self.memory[:] = [fixed.get(name, 0) for name in parameters.SHARED]
        self._alpha, self._beta = (
            ctypes.c_float.from_buffer(self.memory, parameters.SHARED.index(name) * _SLOT_BYTES)
            for name in parameters.SCALARS
        )
        self.set_scalars(problem.alpha, problem.beta)

    def set_scalars(self, alpha: float, beta: float) -> None:
        self._alpha.value, self._beta.value = alpha, beta

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        get = pointers.get
        addresses = get("bias", 0), get("scale_a", 0), get("scale_b", 0), get("offsets", 0)
        _VECTORS.pack_into(self.memory, _PER_LAUNCH.size, *addresses)

    def addresses(self) -> list[int]:
        return [ctypes.addressof(self.memory) + place * _SLOT_BYTES for place in range(len(self.memory))]


class GeneratedKernel:
    def __init__(
        self,
        runtime: GpuRuntime,
        problem: Problem,
        arguments: Arguments,
        solution: Solution,
        tiling: Tiling,
        binary: Binary,
        *,
        starts_early: bool,
    ) -> None:
        self.solution = solution
        self._runtime, self._arguments = runtime, arguments.memory
        self._counters_bytes = tiling.tiles(problem) * _COUNTER_BYTES
        self._own_values: list[ctypes.c_uint64] = []
        self._maps: list[TensorMap] = []
        steps = divmod(math.ceil(problem.k / tiling.k), tiling.split)
        table = [
            *arguments.addresses(),
            *map(self._address_of, (tiling.split, *steps, _inbox_offset(binary))),
        ]
        for matrix, box in zip((mapped_a(problem), problem.b), binary.boxes, strict=False):
            table += self._describe(matrix, *box)
        table += [self._address_of(0)] * parameters.HIDDEN_POINTERS
        self._table = (ctypes.c_void_p * len(table))(*table)
        cluster_blocks = tiling.split if tiling.join == "cluster" else 1
        self._shape = LaunchShape(
            grid(tiling, problem), binary.threads, shared_bytes(tiling, binary), starts_early, cluster_blocks
        )
        self._function = runtime.load_function(binary.image, binary.entry, self._shape.shared_bytes)
        self._launch = self._launcher(self._shape)

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        if workspace_bytes < self.solution.workspace_bytes:
            raise LibraryError(f"it needs {self.solution.workspace_bytes:,} bytes of workspace")
        # The counters lie at the workspace's end, where other kernels seldom write. A repair takes time.
        counters = (workspace + workspace_bytes - self._counters_bytes) & _ALL_BITS & -_COUNTER_BYTES
        _PER_LAUNCH.pack_into(self._arguments, 0, a, b, c, d, workspace, counters, next(_TICKETS) & _ALL_BITS)
        if self._maps:
            self._maps[0].point_to(a)
            self._maps[1].point_to(b)
        self._launch(stream)

    def abort_launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        *tiles, parts = self._shape.blocks
        running = max(parts // 2, self._shape.cluster_blocks)  # a cluster runs whole or not at all
        whole = self._launch
        self._launch = self._launcher(self._shape._replace(blocks=(tiles[0], tiles[1], running)))
        try:
            self.launch(a, b, c, d, workspace, workspace_bytes, stream)
        finally:
            self._launch = whole

    def _launcher(self, shape: LaunchShape) -> Callable[[int], None]:
        return self._runtime.launcher(self._function, shape, ctypes.addressof(self._table))

    def _address_of(self, value: int) -> int:
        self._own_values.append(ctypes.c_uint64(value))
        return ctypes.addressof(self._own_values[-1])

    def _describe(self, matrix: Matrix, lines: int, length: int, swizzle_bytes: int) -> list[int]:
        """The addresses of a tensor descriptor's arguments."""
        from gemmtune.tuner.backends.cublaslt.tensor_maps import TensorMap  # needs NVIDIA's bindings

        self._maps.append(tensor_map := TensorMap(matrix, lines, length, swizzle_bytes))
        return [tensor_map.address, *map(self._address_of, (matrix.cols, matrix.rows, matrix.ld, 1))]
