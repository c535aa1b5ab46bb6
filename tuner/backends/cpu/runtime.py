"""The Runtime of the CPU: host memory and the host's clock. Work runs at once instead of being queued."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable, Sequence
from itertools import count

from gemmtune.errors import OutOfMemory
from gemmtune.tuner.backends.protocols import Block, Copier


class HostRuntime:
    cache_bytes = 8 << 20  # about one core's share; a server's whole cache would take too long to fill
    cold_multiple, can_round = 1, False

    def __init__(self) -> None:
        self._ids = count(1)
        self._blocks: dict[int, mmap.mmap] = {}
        self._events: dict[int, float] = {}
        self._graphs: dict[int, Callable[[], None]] = {}

    def make_current(self) -> int:
        return 0

    def select(self, index: int) -> None:
        """There is only one device."""

    def memory_bytes(self) -> tuple[int, int]:
        """Half of the machine's memory: the rest is for NumPy's temporaries and everyone else."""
        usable_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        return usable_bytes - sum(map(len, self._blocks.values())), usable_bytes

    def allocate(self, size_bytes: int) -> int:
        try:
            block = mmap.mmap(-1, max(1, size_bytes), flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise OutOfMemory(f"could not allocate {size_bytes:,} bytes: {error.strerror}") from error
        pointer = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self._blocks[pointer] = block
        return pointer

    def free(self, pointer: int) -> None:
        self._blocks.pop(pointer).close()

    def copy(self, to: int, source: int, size_bytes: int, stream: int) -> None:
        ctypes.memmove(to, source, size_bytes)

    def fill(self, to: int, byte: int, size_bytes: int, stream: int) -> None:
        ctypes.memset(to, byte, size_bytes)

    def copier(self, blocks: Sequence[Block], *, starts_early: bool) -> Copier:
        def copy(addresses: Sequence[tuple[int, int]], stream: int) -> None:
            for block, (to, source) in zip(blocks, addresses, strict=True):
                for line in range(block.padded_lines):
                    start, size_bytes = (
                        to + line * block.to_pitch_bytes,
                        block.line_bytes * (line < block.lines),
                    )
                    ctypes.memmove(start, source + line * block.source_pitch_bytes, size_bytes)
                    ctypes.memset(start + size_bytes, 0, block.padded_line_bytes - size_bytes)

        return copy

    def create_stream(self) -> int:
        return 0

    def destroy_stream(self, stream: int) -> None:
        """Streams hold nothing."""

    def synchronize(self, stream: int) -> None:
        """Nothing is ever pending."""

    def is_capturing(self, stream: int) -> bool:
        return False

    def exchange_capture_mode(self, mode: int) -> int:
        return mode

    def create_event(self) -> int:
        return next(self._ids)

    def destroy_event(self, event: int) -> None:
        self._events.pop(event, None)

    def record(self, event: int, stream: int) -> None:
        self._events[event] = time.perf_counter()

    def elapsed_us(self, start: int, stop: int) -> float:
        return (self._events[stop] - self._events[start]) * 1e6

    def capture(self, stream: int, work: Callable[[], None]) -> int:
        graph = next(self._ids)
        self._graphs[graph] = work
        return graph

    def replay(self, graph: int, stream: int) -> None:
        self._graphs[graph]()

    def destroy_graph(self, graph: int) -> None:
        del self._graphs[graph]
