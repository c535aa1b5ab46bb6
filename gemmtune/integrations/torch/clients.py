"""The client of each device. Like PyTorch's own BLAS settings, they hold for the whole process."""

import logging
import os
import threading
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import torch

from gemmtune.client import Client
from gemmtune.client.options import read_options
from gemmtune.client.stats import Stats
from gemmtune.integrations.signal_handlers import reraise_from_handler
from gemmtune.tuner.devices import seems_present

silenced_warnings: set[str] = set()  # by topic

_READING_KERNELS_S = 0.2
_log = logging.getLogger("gemmtune.client")
_clients: dict[torch.device, Client | None] = {}
_arguments: dict[str, Any] = {}
_counts_without_client: Counter[str] = Counter()
_opening = threading.Lock()


def client_for(device: torch.device | str | int) -> Client | None:
    """The client that serves a device, opened on first use; None where everything goes to PyTorch."""
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        return None
    if device.type == "cpu":
        device = torch.device("cpu")
    elif device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if device not in _clients:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return None  # opening a library would break the capture
        with _opening:
            if device not in _clients:
                _clients[device] = _open(device)
    client = _clients.get(device)
    return None if client is None or client.dispatcher.closed else client


def choose(source: Client | str | Path | None, options: dict[str, Any]) -> None:
    if isinstance(source, Client):
        if options:
            raise TypeError("a Client already has its options; give them when making it")
        kind, index = source.device.kind, source.device.index
        device = torch.device("cpu") if kind == "cpu" else torch.device("cuda", index)
        _clients[device] = None if switched_off() else source
    else:
        read_options(**options)  # a mistake is raised here, not logged at some later GEMM
        _arguments.clear()
        _arguments.update(options, source=source)
        _clients.clear()
        _counts_without_client.clear()
    serves.cache_clear()


@cache
def serves(device: torch.device) -> bool:
    """Beside a GPU, the small products that a program does on the CPU must not be recorded and tuned."""
    # Asking PyTorch for its GPUs can start the driver, after which a forked child could not use them.
    has_gpu = bool(torch.version.hip or torch.version.cuda) and seems_present(
        "hip" if torch.version.hip else "cuda"
    )
    if device.type != "cpu" or device in _clients or not has_gpu:
        return True
    return read_options(**_options()).device.lower() == "cpu"


def count(device: torch.device | None, outcome: str) -> None:
    """For what has no prepared GEMM to count it. It goes to the device's client, if that is open."""
    client = _clients.get(device) if device else None
    (client.dispatcher.contexts.other_counts if client else _counts_without_client)[outcome] += 1


def stats() -> Stats:
    """What has happened to this process's products, on all devices together."""
    clients = list(filter(None, list(_clients.values())))
    counts = sum((client.dispatcher.contexts.counts() for client in clients), _counts_without_client.copy())
    each = [client.stats() for client in clients]
    error = next((one.error for one in each if one.error), None)
    return Stats.of(counts, results=max((one.results for one in each), default=0), error=error)


def is_pinned() -> bool:
    return bool(read_options(**_options()).pin)


def switched_off() -> bool:
    return read_options().disable


def _open(device: torch.device) -> Client | None:
    # ROCm builds call their GPUs `cuda` too.
    name = f"hip:{device.index}" if device.type == "cuda" and torch.version.hip else str(device)
    try:
        if switched_off():
            return None
        # This may be within a product, which waits for kernels to be read from the disk but not compiled.
        wait_s = read_options(**_options()).compile_wait_s
        client = Client(**{**_arguments, "device": name, "compile_wait_s": min(wait_s, _READING_KERNELS_S)})
        client.dispatcher.refresher.compiling.wait_s = wait_s
    except Exception as error:  # whatever it is, the application runs on
        reraise_from_handler(error)
        _log.warning("gemmtune: PyTorch runs all GEMMs on %s, because %s", device, error)
        return None
    for topic in silenced_warnings:
        client.dispatcher.warnings.silence(topic)
    return client


def _options() -> dict[str, Any]:
    return {name: value for name, value in _arguments.items() if name != "source"}


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()
    _counts_without_client.clear()


os.register_at_fork(after_in_child=_after_fork)
