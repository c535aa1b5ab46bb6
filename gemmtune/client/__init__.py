"""Running tuned solutions in an application (`Client`), and talking to the service (`api`)."""

from gemmtune.client.client import Client
from gemmtune.client.operands import BadOperand
from gemmtune.client.stats import Stats
from gemmtune.client.stream_contexts import NotPrepared

__all__ = ["BadOperand", "Client", "NotPrepared", "Stats"]
