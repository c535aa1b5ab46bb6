"""A process's compiled kernels. Background threads fill it from a folder that all processes share."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from platformdirs import user_cache_path
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from gemmtune.atomic import write_atomically
from gemmtune.errors import Unfit
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.binary import Binary
from gemmtune.tuner.generated.compiler_pool import Compiler, CompilerPool
from gemmtune.tuner.generated.variant import Variant

FOLDER_VARIABLE = "GEMMTUNE_KERNEL_CACHE"
_WHILE_LOCKED = Retrying(
    retry=retry_if_exception_type(BlockingIOError),
    wait=wait_fixed(0.05),
    stop=stop_after_delay(20),
    reraise=True,
)


class Binaries:
    """Any thread may call its methods, and none of them waits."""

    def __init__(self, folder: Path, architecture: Architecture) -> None:
        self._folder, self._architecture = folder, architecture
        self._outcomes: dict[Variant, Binary | Unfit] = {}
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def get(self, variant: Variant) -> Binary:
        """Raises Unfit."""
        outcome = self._outcomes.get(variant.as_compiled())
        if outcome is None:
            raise Unfit("uncompiled", "its kernel is still being compiled")
        if isinstance(outcome, Unfit):
            raise Unfit(outcome.reason, str(outcome))
        return outcome

    def request(self, variant: Variant, *, urgent: bool) -> Future[None]:
        """Done once `get` has its answer. After a damaged file, the next request compiles it again."""
        variant = variant.as_compiled()
        mine: Future[None] = Future()
        done = self._requests.setdefault(variant, mine)
        if done is mine or (urgent and variant in self._waiting):
            self._waiting[variant] = done
            if not self._pool.submit(partial(self._settle, variant), urgent=urgent):
                self._outcomes[variant] = Unfit("unavailable", "no thread could be started to compile it")
                self._waiting.pop(variant, Future()).set_result(None)
        return done

    def _start_afresh(self) -> None:
        """Threads do not survive a fork."""
        self._pool = CompilerPool()
        self._requests: dict[Variant, Future[None]] = {}
        self._waiting: dict[Variant, Future[None]] = {}

    def _settle(self, variant: Variant, compiler: Compiler) -> None:
        done = self._waiting.pop(variant, None)
        if done is None or done.done():  # an urgent request has put it in the queue twice
            return
        key = f"{variant} on {self._architecture.name}"
        path = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"
        try:
            self._outcomes[variant] = self._read_first_time(variant, path, key) or self._compile(
                variant, compiler, path, key
            )
        except Unfit as damage:
            self._outcomes[variant] = damage
            del self._requests[variant]
        except Exception as error:  # without an outcome, every GEMM would ask for it again
            self._outcomes[variant] = Unfit("unavailable", str(error) or repr(error))
        done.set_result(None)

    def _read_first_time(self, variant: Variant, path: Path, key: str) -> Binary | None:
        """Raises Unfit for a damaged file, but only once."""
        try:
            return None if variant in self._outcomes else _read(path, key)
        except ValueError as error:
            raise Unfit("damaged", f"{path} is damaged ({error}), and is compiled again") from error

    def _compile(self, variant: Variant, compiler: Compiler, path: Path, key: str) -> Binary:
        with _turn_to_write(path):
            with suppress(ValueError):
                if binary := _read(path, key):  # another process has compiled it meanwhile
                    return binary
            binary = compiler.compile(variant, self._architecture)
            with suppress(OSError):  # it then serves this process only
                write_atomically(path, [binary.encode(key)], flush=False)
            return binary


def binaries_for(architecture: Architecture) -> Binaries:
    named = os.environ.get(FOLDER_VARIABLE)
    folder = Path(os.path.expanduser(named)).absolute() if named else user_cache_path("gemmtune") / "kernels"
    return _binaries(folder, architecture)


_binaries = cache(Binaries)


def _read(path: Path, key: str) -> Binary | None:
    """Raises ValueError."""
    try:
        return Binary.decode(key, path.read_bytes())
    except OSError:
        return None


@contextmanager
def _turn_to_write(path: Path) -> Iterator[None]:
    """Only saves work. A process compiles for itself if it cannot lock, or if the holder seems stuck."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(path.with_suffix(".lock").open("ab"))
            _WHILE_LOCKED.copy()(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child may hold the file open too
        yield
