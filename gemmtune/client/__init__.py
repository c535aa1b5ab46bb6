"""Running tuned solutions in an application (`Client`), and talking to the service (`api`)."""

from typing import TYPE_CHECKING

from gemmtune.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from gemmtune.client.client import Client
    from gemmtune.client.operands import BadOperand
    from gemmtune.client.stats import Stats
    from gemmtune.client.stream_contexts import NotPrepared

__all__ = ["BadOperand", "Client", "NotPrepared", "Stats"]

# `gemmtune run` needs only the options and the counts. NumPy's threads would take the signals that it awaits.
__getattr__ = lazy_exports(
    __name__,
    {"client": "Client", "operands": "BadOperand", "stats": "Stats", "stream_contexts": "NotPrepared"},
)
