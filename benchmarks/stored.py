"""Running a result as an application does: from a database, through `Client`."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from gemmtune import Client, Result
from gemmtune.cache import Database
from gemmtune.tuner.devices import Device


@contextmanager
def client_with(result: Result, device: Device) -> Iterator[Client]:
    """Its graphs must not be replayed after the block."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "results.db"
        with closing(Database(path)) as db:
            db.results.add(result)
        client = Client(path, device=device, timeout_s=60, refresh_s=3600, report=False)
        try:
            yield client
        finally:
            torch.cuda.synchronize()
            client.close(graphs_destroyed=True)


def deviation(client: Client, result: Result, stream: torch.cuda.Stream) -> str | None:
    """How the client's launches on that stream were not the result's winner, if they were not."""
    winner = result.winner.solution
    # A solution that fails to launch is given up on its own stream only, which `solve` does not see.
    with client.dispatcher.on_device():
        launched = client.dispatcher.bind(result.problem, stream.cuda_stream).result
    for each in (client.solve(result.problem), launched):
        ran = each and each.winner.solution
        if ran is None or not ran.matches(winner):
            return f"the client ran {ran or 'the default'} in place of {winner}"
    stats = client.stats()
    all_ran_it = stats.hits == stats.calls and not stats.fallbacks
    return None if all_ran_it else f"not every call ran the winner: {stats}"
