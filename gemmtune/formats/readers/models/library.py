"""Having Transformers or Diffusers build a model, in a child process.

That keeps PyTorch, the libraries' output and their settings out of the caller's process, and lets us stop a
config that takes too much time or memory.
"""

import atexit
import os
import threading
from importlib.util import find_spec
from time import monotonic

from gemmtune.formats.readers.errors import TooLarge
from gemmtune.formats.readers.model_config import Config
from gemmtune.formats.readers.models.layers import Model
from gemmtune.tuner.child_memory import resident_bytes
from gemmtune.tuner.child_process import start_child
from gemmtune.units import format_bytes

# The largest real models take a few seconds and 100 MiB. The rest is for importing PyTorch from a slow disk.
MAX_BUILD_S, MAX_BUILD_BYTES = 180, 3 << 30
# Importing the libraries takes seconds, so the child waits this long for a further config.
_IDLE_S = 3.0
_WATCH_S = 0.05
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "USE_HUB_KERNELS": "0",
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


class NotBuilt(Exception):
    """The library lacks the family, or fails on the config."""


def is_installed(package: str) -> bool:
    return all(find_spec(name) for name in ("torch", package))


def read_by_library(document: Config) -> Model:
    answer = _builder.ask(document)
    if isinstance(answer, str):
        raise NotBuilt(answer)
    return answer


class _Child:
    def __init__(self) -> None:
        self._process, self._connection = start_child(
            ["-m", f"{__package__}.library_child"], {**os.environ, **_ENVIRONMENT}
        )

    def ask(self, document: Config) -> Model | str:
        deadline = monotonic() + MAX_BUILD_S
        try:
            self._connection.send(document)
            while not self._connection.poll(_WATCH_S):
                if resident_bytes(self._process.pid) > MAX_BUILD_BYTES:
                    raise TooLarge(f"building this model needs more than {format_bytes(MAX_BUILD_BYTES)}")
                if monotonic() > deadline:
                    raise TooLarge(f"building this model takes longer than {MAX_BUILD_S} s")
            answer: Model | str = self._connection.recv()
        except (EOFError, OSError):
            raise NotBuilt(f"the process that builds it ended with status {self._process.wait()}") from None
        return answer

    def close(self) -> None:
        with self._process, self._connection:
            self._process.kill()


class _Builder:
    """Starts a child when one is needed, and ends it when it is idle or has failed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._child: _Child | None = None
        self._closing: threading.Timer | None = None

    def ask(self, document: Config) -> Model | str:
        with self._lock:
            if self._closing:
                self._closing.cancel()
            self._child = self._child or _Child()
            try:
                answer = self._child.ask(document)
            except BaseException:
                self.close()
                raise
            self._closing = threading.Timer(_IDLE_S, self.close)
            self._closing.daemon = True
            self._closing.start()
            return answer

    def close(self) -> None:
        with self._lock:
            if self._child:
                self._child.close()
            self._child = None


_builder = _Builder()
atexit.register(_builder.close)
