"""The process in which the libraries build models. It answers each config with a Model, or with why not."""

import gc
import os
import sys
from typing import Any

from gemmtune.formats.readers.model_config import Config
from gemmtune.formats.readers.models.layers import Model
from gemmtune.tuner.child_process import connect_to_parent, requests_from

_NETWORK_EVENTS = frozenset(("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"))
# Given a name from a config, `kernels` runs code from the hub, and `timm` reads any folder of this machine.
_UNSAFE_PACKAGES = ("kernels", "timm")
_MAX_REASON_CHARS = 200


def main() -> None:
    parent = connect_to_parent()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    sys.addaudithook(_refuse_network)
    for package in _UNSAFE_PACKAGES:
        sys.modules[package] = None  # type: ignore[assignment]
    # Importing the libraries would otherwise spend a quarter of its time in collecting garbage.
    gc.set_threshold(50_000)
    for document in requests_from(parent):
        parent.send(_answer(document))


def _refuse_network(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in _NETWORK_EVENTS:
        raise RuntimeError("it refers to something on the network")


def _answer(document: Config) -> Model | str:
    try:
        from gemmtune.formats.readers.models import building, modules
    except Exception as error:
        return f"the extra `models` is installed, but cannot be imported ({_reason(error)})"
    try:
        return modules.describe(building.build(document))
    except building.NoFittingClass as error:
        return str(error)
    except Exception as error:  # the libraries raise all kinds for a config that they dislike
        if isinstance(error, ImportError) and "timm" in str(error):  # its text advises installing that
            return "it needs timm, which gemmtune does not load"
        return f"{building.library_of(document)} cannot build it ({_reason(error)})"


def _reason(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_REASON_CHARS]


if __name__ == "__main__":
    main()
