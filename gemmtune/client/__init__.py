"""Running tuned solutions in an application (`Client`), and talking to the service (`api`)."""

from gemmtune.client.client import Client
from gemmtune.client.lanes import NotPrepared
from gemmtune.client.notices import Stats
from gemmtune.client.operands import BadOperand

__all__ = ["BadOperand", "Client", "NotPrepared", "Stats"]
