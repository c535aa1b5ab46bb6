"""rocBLAS handles. They use our workspace and so hold no device memory, which lets any stream use any one."""

import ctypes
import threading
from queue import SimpleQueue

from gemmtune.errors import Unfit
from gemmtune.tuner.backends.protocols import Runtime, beside_captures, on_device
from gemmtune.tuner.rocblas.bindings import Bindings

# An address for calls that launch nothing. rocBLAS refuses null pointers, but never reads through these.
PLACEHOLDER = 256
_NULL_STREAM = 0
# A new handle allocates a workspace of its own, of up to 128 MiB unless it is told another size.
_OWN_WORKSPACE_BYTES = 256


class Handle:
    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self.pointer = ctypes.c_void_p()
        self._stream = _NULL_STREAM
        self._state: tuple[int, int, bool] | None = None
        bindings.library.rocblas_device_malloc_set_default_memory_size(_OWN_WORKSPACE_BYTES)
        bindings.call("rocblas_create_handle", ctypes.byref(self.pointer))
        self.configure(0, 0, False)  # frees its own workspace

    def configure(self, workspace: int, workspace_bytes: int, allow_atomics: bool) -> None:
        state = (workspace, workspace_bytes, allow_atomics)
        if state != self._state:
            self._state = None
            # Given no workspace, rocBLAS would allocate one when it likes. One byte is as good as none.
            given = (workspace, workspace_bytes) if workspace and workspace_bytes else (PLACEHOLDER, 1)
            self._bindings.call("rocblas_set_workspace", self.pointer, *given)
            self._bindings.call("rocblas_set_atomics_mode", self.pointer, allow_atomics)
            self._state = state

    def use_stream(self, stream: int) -> None:
        if stream != self._stream:
            self._bindings.call("rocblas_set_stream", self.pointer, stream)
            self._stream = stream


class HandlePool:
    """One device's. A call takes a handle and gives it back, and with one for each thread it never waits.

    So a graph capture finds the handle that its thread has warmed up with, on whatever stream that was.
    """

    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings
        idle: SimpleQueue[Handle] = SimpleQueue()
        self.take, self.give_back = idle.get, idle.put
        self._threads: set[int] = set()

    @property
    def has_one_for_thread(self) -> bool:
        return threading.get_ident() in self._threads

    def add_for_thread(self, runtime: Runtime) -> None:
        """Unless it has one. During a capture it shares the others', and raises Unfit if there are none."""
        if self.has_one_for_thread:
            return
        with on_device(runtime):
            if not runtime.is_capturing(_NULL_STREAM):
                with beside_captures(runtime):
                    self.give_back(Handle(self.bindings))
                self._threads.add(threading.get_ident())
            elif not self._threads:
                raise Unfit(
                    "unavailable", "rocBLAS cannot start while a graph is captured; run the GEMM once before"
                )
