"""A problem's operands in device memory, between guard bands, with the weight in several copies."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmtune.errors import Untunable
from gemmtune.model import ITEM_BYTES, DType, Problem
from gemmtune.model.operands import OperandSpec, operands_of, vectors_of
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.tuner import routings
from gemmtune.tuner.arrays import NUMPY_TYPES, is_integer
from gemmtune.tuner.backends.protocols import Kernel, Plan, Runtime
from gemmtune.tuner.rounding import round_up

GUARD_BYTES = 1 << 16
POISON = 0xFF  # NaN in every float type but the FNUZ ones, where it is the most negative value
SPARE = -1  # the copy of A for untimed launches, so that they bring no timed copy into the cache
_MOST_COPIES = 256
_PAGE_BYTES = 512
_READ_BYTES = 1 << 20  # small enough to be compared while it is still in the cache
_HEADROOM_BYTES = 256 << 20  # for code objects and graphs


@dataclass(frozen=True, slots=True)
class Region:
    """Device memory with GUARD_BYTES of our own on either side."""

    pointer: int
    size_bytes: int


class Buffers:
    """Launches rotate through copies of A, as in inference the weight is not in the cache and B is."""

    def __init__(self, runtime: Runtime, stream: int, problem: Problem, workspace_bytes: int) -> None:
        self._runtime, self._stream, self._problem = runtime, stream, problem
        self._allocations = ExitStack()
        self._plans: list[Plan] = []
        self._realistic_offsets = routings.realistic(problem) if problem.groups else []
        self.operands = {name: _spaced(spec) for name, spec in operands_of(problem).items()}
        sizes = {name: spec.layout.span_bytes for name, spec in self.operands.items()}
        if problem.in_place:
            sizes.pop("c", None)
        sizes["workspace"] = workspace_bytes
        self._copy_bytes = round_up(sizes["a"], _PAGE_BYTES)
        self.cold_copies, self._held_copies = self._copies_that_fit(sizes)
        self.copies = max(1, self._held_copies - 1)  # in the rotation; the last is the spare
        self._rotation_bytes = self._copy_bytes * (self._held_copies - 1) + sizes["a"]
        try:
            self.regions = {name: self._allocate(name, size) for name, size in sizes.items()}
            self._arguments = self._launch_arguments()
            self._routings = [self._table(each) for each in self._realistic_offsets]
        except BaseException:
            self.close()
            raise

    def attach(self, plan: Plan) -> None:
        """Have its kernels use these vectors, and the routing that each launch names."""
        plan.set_vectors(self.vectors())
        self._plans.append(plan)

    def launch(
        self,
        kernel: Kernel,
        copy: int,
        workspace_bytes: int,
        *,
        in_place: bool = False,
        routing: int | None = None,
    ) -> None:
        """With `in_place`, D is passed as C even if the problem has a C of its own.

        A grouped problem reads the realistic routing of that number, or with None its region of offsets.
        """
        if self._routings:
            own = {} if routing is None else {"offsets": self._routings[routing % len(self._routings)]}
            for plan in self._plans:
                plan.set_vectors(self.vectors() | own)
        a, b, c, d = self.matrices(copy)
        workspace = self.regions["workspace"].pointer
        kernel.launch(a, b, d if in_place else c, d, workspace, workspace_bytes, self._stream)

    def matrices(self, copy: int) -> tuple[int, int, int, int]:
        """A, B, C and D, for `Kernel.launch`."""
        return self._arguments[SPARE if copy == SPARE else copy % self.copies]

    def vectors(self) -> dict[str, int]:
        """For `Plan.set_vectors`."""
        return {name: self.regions[name].pointer for name in vectors_of(self._problem)}

    def randomize(self, *, all_copies: bool) -> None:
        """Fill the operands for timing. Zeros would not do: they draw less power, and so run faster."""
        for name, region in self.regions.items():
            if spec := self.operands.get(name):
                size_bytes = self._rotation_bytes if name == "a" and all_copies else region.size_bytes
                self.tile(Region(region.pointer, size_bytes), self._timing_pattern(spec))

    def tile(self, region: Region, pattern: NDArray[Any]) -> None:
        """Repeat a pattern over a region. The host sends the start, and the device keeps doubling it."""
        seed = np.tile(pattern, math.ceil(min(region.size_bytes, 1 << 18) / pattern.nbytes))
        filled = min(seed.nbytes, region.size_bytes)
        self._runtime.copy(region.pointer, seed.ctypes.data, filled, self._stream)
        while filled < region.size_bytes:
            more = min(filled, region.size_bytes - filled)
            self._runtime.copy(region.pointer + filled, region.pointer, more, self._stream)
            filled += more
        self._runtime.synchronize(self._stream)

    def holds(self, region: Region, pattern: NDArray[Any]) -> bool:
        """Whether a region is still what `tile` made of this pattern."""
        repeats = math.ceil(min(region.size_bytes, _READ_BYTES) / pattern.nbytes)
        expected = pattern.tobytes() * repeats
        seen = bytearray(len(expected))
        for start in range(0, region.size_bytes, len(expected)):
            del seen[region.size_bytes - start :]
            self.read(region.pointer + start, np.frombuffer(seen, np.uint8))
            if not expected.startswith(seen):
                return False
        return True

    def fill(self, region: Region, byte: int) -> None:
        if region.size_bytes:
            self._runtime.fill(region.pointer, byte, region.size_bytes, self._stream)

    def read(self, pointer: int, into: NDArray[Any]) -> None:
        self._runtime.copy(into.ctypes.data, pointer, into.nbytes, self._stream)
        self._runtime.synchronize(self._stream)

    def close(self) -> None:
        self._allocations.close()

    def _timing_pattern(self, spec: OperandSpec) -> NDArray[Any]:
        if spec.role == "offsets":
            return self._realistic_offsets[0]
        return np.ones(1, np.float32) if spec.role == "scale" else _noise(spec.layout.dtype)

    def _copies_that_fit(self, sizes: dict[str, int]) -> tuple[int, int]:
        """How many copies of A overflow the cache, and how many to hold in all. Raises Untunable."""
        free_bytes, total_bytes = self._runtime.memory_bytes()
        needed_bytes = sum(sizes.values())
        if needed_bytes > free_bytes:
            parts = ", ".join(f"{label(name)} {_mib(size)}" for name, size in sizes.items())
            message = f"{self._problem} needs {_mib(needed_bytes)} ({parts}), but the device has"
            if needed_bytes > total_bytes:
                raise Untunable("too_large", f"{message} {_mib(total_bytes)} in all")
            raise Untunable(
                "out_of_memory", f"{message} only {_mib(free_bytes)} free; stop what else uses it"
            )
        cache_bytes = self._runtime.cache_bytes
        cold_bytes = max(2 * cache_bytes, min(5 * cache_bytes, 256 << 20))
        room_bytes = min(max(0, free_bytes - needed_bytes - _HEADROOM_BYTES), 8 * cold_bytes)
        a_bytes = self._problem.read_bytes_of_a
        most = min(_MOST_COPIES, 1 + room_bytes // self._copy_bytes)
        cold = max(1, min(math.ceil(cold_bytes / a_bytes), most - 1))
        wanted_sets = math.ceil(self._runtime.cold_multiple * cold_bytes / (cold * a_bytes))
        rotating = cold * max(1, min(wanted_sets, (most - 1) // cold))
        has_spare = rotating > 1 or a_bytes < cold_bytes  # one copy that overflows the cache is never warm
        return cold, min(most, rotating + has_spare)

    def _allocate(self, name: str, size_bytes: int) -> Region:
        held_bytes = self._rotation_bytes if name == "a" else size_bytes
        start = self._runtime.allocate(held_bytes + 2 * GUARD_BYTES + _PAGE_BYTES)
        self._allocations.callback(self._runtime.free, start)
        # Align no better than the problem says, so that a kernel that needs more fails its check.
        alignment = self._problem.alignment
        is_matrix = name in self.operands and self.operands[name].role == "matrix"
        skew = alignment if is_matrix and alignment < KERNEL_ALIGNMENT_BYTES else 0
        return Region(start + GUARD_BYTES + skew, size_bytes)

    def _launch_arguments(self) -> list[tuple[int, int, int, int]]:
        b, d = (self._argument(name, self.regions[name].pointer) for name in "bd")
        c = self._argument("c", self.regions["c"].pointer) if "c" in self.regions else d
        first = self.regions["a"].pointer
        return [
            (self._argument("a", first + copy * self._copy_bytes), b, c, d)
            for copy in range(self._held_copies)
        ]

    def _argument(self, name: str, pointer: int) -> int:
        """What the library takes for an operand: its address, or that of a table of its entries."""
        if not self.operands[name].is_pointer_array:
            return pointer
        matrix = self.operands[name].layout
        entries = pointer + np.arange(matrix.batch, dtype=np.int64) * matrix.stride * ITEM_BYTES[matrix.dtype]
        return self._table(entries)

    def _table(self, entries: NDArray[Any]) -> int:
        table = self._allocate("table", entries.nbytes)
        self.tile(table, entries)
        return table.pointer


def label(name: str) -> str:
    """A region's name in a message. Matrices are written in capitals."""
    return name.upper() if len(name) == 1 else name


def _spaced(spec: OperandSpec) -> OperandSpec:
    """We place a pointer array's entries ourselves, so space them to be as aligned as the first one."""
    if not spec.is_pointer_array:
        return spec
    return replace(spec, layout=spec.layout._replace(stride=round_up(spec.layout.stride, 256)))


@cache
def _noise(dtype: DType) -> NDArray[Any]:
    normal = np.random.default_rng(0).standard_normal(131_101, np.float32)  # a prime length: rows differ
    return (normal * 30 if is_integer(dtype) else normal).clip(-127, 127).astype(NUMPY_TYPES[dtype])


def _mib(size_bytes: int) -> str:
    return f"{math.ceil(size_bytes / 2**20):,} MiB"
