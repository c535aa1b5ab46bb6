"""`gemmtune worker`: run a service's jobs on this node."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import DeviceOption
from gemmtune.cli.options.store import TokenOption
from gemmtune.cli.signals import Stopped, stoppable
from gemmtune.client.api import Api
from gemmtune.logs import configure_logging
from gemmtune.tuner.devices import find_devices
from gemmtune.worker.pool import WorkerPool

# Well under a lease's 30 s, so that a renewal that hangs can be tried again before the lease runs out.
_REQUEST_TIMEOUT_S = 10


def worker(
    server: Annotated[
        str, Option("--server", envvar="GEMMTUNE_SERVER", metavar="URL", help="The service to work for.")
    ],
    token: TokenOption = None,
    device: DeviceOption = "all",
) -> None:
    """Run a service's jobs, one problem at a time on each GPU.

    It waits for a service that is down, and logs JSON lines on stderr. SIGTERM or Ctrl-C hands
    unfinished work back and exits with status 0.
    """
    configure_logging()
    with (
        suppress(Stopped),
        stoppable(),
        Api(server, token, timeout_s=_REQUEST_TIMEOUT_S) as api,
        WorkerPool(api.queue, api.workers, find_devices(device)) as pool,
    ):
        pool.wait()
