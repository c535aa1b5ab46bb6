"""The client of each device. Like PyTorch's own BLAS settings, they hold for the whole process."""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import torch

from gemmtune.client import Client
from gemmtune.client.options import read_options
from gemmtune.errors import GemmtuneError

_log = logging.getLogger("gemmtune.client")
_clients: dict[torch.device, Client | None] = {}
_arguments: dict[str, Any] = {}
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


def switched_off() -> bool:
    return read_options().disable


def _open(device: torch.device) -> Client | None:
    # ROCm builds call their GPUs `cuda` too.
    name = f"hip:{device.index}" if device.type == "cuda" and torch.version.hip else str(device)
    try:
        return None if switched_off() else Client(**{**_arguments, "device": name})
    except GemmtuneError as error:
        _log.warning("gemmtune: PyTorch runs all GEMMs on %s, because %s", device, error)
        return None


def _reset_lock() -> None:
    global _opening
    _opening = threading.Lock()


os.register_at_fork(after_in_child=_reset_lock)
