"""Which devices to tune on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import DeviceOption
from gemmtune.cli.output import logged_warnings_shown
from gemmtune.cli.signals import stoppable
from gemmtune.errors import GemmtuneError
from gemmtune.tuner.devices import find_devices
from gemmtune.worker.local_tuners import local_tuners
from gemmtune.worker.protocols import DeviceTuner


@dataclass(frozen=True)
class DeviceOptions:
    device: DeviceOption = "auto"
    ray_address: Annotated[
        str | None,
        Option(
            "--ray",
            envvar="GEMMTUNE_RAY",
            metavar="ADDRESS",
            help="Tune on the GPUs of a running Ray cluster: HOST:PORT or auto.",
        ),
    ] = None

    @contextmanager
    def open_tuners(self) -> Iterator[Sequence[DeviceTuner]]:
        """One tuner for each device. Ctrl-C or SIGTERM leaves the block, which ends their processes."""
        with logged_warnings_shown(), stoppable():
            if self.ray_address is None:
                with local_tuners(find_devices(self.device)) as tuners:
                    yield tuners
            elif find_spec("ray"):
                from gemmtune.worker.ray_tuners import ray_tuners

                # Connecting installs Ray's handler for SIGTERM, so ours is installed again.
                with ray_tuners(self.ray_address, self.device) as remote_tuners, stoppable():
                    yield remote_tuners
            else:
                raise GemmtuneError("--ray needs Ray: install gemmtune with its `ray` extra")
