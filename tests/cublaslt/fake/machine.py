"""The state behind both fake bindings: open objects, device memory, queued work and a virtual clock."""

import threading
from collections import Counter
from itertools import count

import numpy as np

DEVICES = 2
MEMORY_BYTES = 80 << 30


class IllegalAddress(Exception):
    pass


class _Thread(threading.local):
    device = None
    capture_mode = 0


class Machine:
    def __init__(self):
        self.thread = _Thread()
        self.clock_us = 0.0
        self.launches = Counter()  # by configuration
        self.captures = {}  # for each stream that is being captured, its work so far
        self._numbers = count(0x1000)
        self._objects = {}
        self._memory = {}
        self._uncomputed = {}

    def create(self, kind, value):
        number = next(self._numbers)
        self._objects[kind, number] = value
        return number

    def get(self, kind, number):
        """Raises KeyError for one that is destroyed or of another kind, where a real library might crash."""
        return self._objects[kind, int(number)]

    def destroy(self, kind, number):
        del self._objects[kind, int(number)]

    def open_objects(self):
        return Counter(kind for kind, _ in self._objects) + Counter(allocation=len(self._memory))

    @property
    def free_bytes(self):
        return MEMORY_BYTES - sum(map(len, self._memory.values()))

    def allocate(self, size_bytes):
        block = np.empty(size_bytes + 256, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size_bytes]
        self._memory[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        self.before_writing(address)
        del self._memory[address]

    def allocation_of(self, address):
        """Where the allocation that holds an address starts; None for the host's memory."""
        return next(
            (start for start, block in self._memory.items() if 0 <= address - start < len(block)), None
        )

    def bytes_at(self, address, size_bytes):
        start = self.allocation_of(address)
        if start is None or address - start + size_bytes > len(self._memory[start]):
            raise IllegalAddress(f"{size_bytes} bytes at {address:#x} are not in device memory")
        return self._memory[start][address - start :][:size_bytes]

    def queue(self, stream, work):
        if stream:
            self.get("stream", stream)
        if stream in self.captures:
            self.captures[stream].append(work)
        else:
            work()

    def run(self, launch, config, time_us):
        """Timing launches thousands of GEMMs that nobody reads, so only the last on each output is kept."""
        self.clock_us += time_us
        self.launches[config] += 1
        self._uncomputed[launch.d] = launch

    def before_reading(self):
        launches, self._uncomputed = self._uncomputed, {}
        for launch in launches.values():
            launch.compute(self.bytes_at)

    def before_writing(self, address):
        """An unread launch is dropped when one of its matrices changes: read an output before that."""
        start = self.allocation_of(address)
        self._uncomputed = {
            d: launch
            for d, launch in self._uncomputed.items()
            if start not in map(self.allocation_of, (launch.a, launch.b, launch.c, launch.d))
        }


machine = Machine()
