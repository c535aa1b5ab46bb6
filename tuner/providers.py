"""The sources of kernels on a device. `Solution.provider` names the one that can rebuild a solution."""

from collections.abc import Callable, Mapping
from typing import cast

from gemmtune.errors import Unfit, Untunable
from gemmtune.model import Problem
from gemmtune.model.solution import LT
from gemmtune.tuner.backends.protocols import Library, Plan, Provider, Runtime, on_device
from gemmtune.tuner.devices import Device, open_library

# How to open each provider. All are opened together, because nothing can be opened later during a graph
# capture, so opening must be quick. A provider that cannot work here raises, with the reason.
PROVIDERS: dict[str, Callable[[Device, Runtime], Provider]] = {LT: open_library}


class Providers:
    """A handle of every provider that opens on a device. Raises DeviceUnavailable if `lt` does not."""

    def __init__(self, device: Device, runtime: Runtime, refusals: Mapping[str, str] | None = None) -> None:
        self.device, self._runtime = device, runtime
        self._refusals = dict(refusals or {})
        self._opened = {LT: PROVIDERS[LT](device, runtime)}
        self.lt = cast(Library, self._opened[LT])
        for name in PROVIDERS.keys() - self._opened.keys() - self._refusals.keys():
            try:
                with on_device(runtime):
                    self._opened[name] = PROVIDERS[name](device, runtime)
            except Exception as error:  # whatever is wrong with an optional provider, the others still work
                self._refusals[name] = f"it cannot be opened on {device}: {error}"

    def open_another(self) -> "Providers":
        """New handles, for another stream. A provider that did not open here is not tried again."""
        return Providers(self.device, self._runtime, self._refusals)

    def plan(self, name: str, problem: Problem) -> Plan:
        """Raises Unfit if that provider is not available, or cannot express the problem."""
        if name not in self._opened:
            why = self._refusals.get(name, "this release of gemmtune does not have it")
            raise Unfit("unavailable", f"the provider {name} is not available, because {why}")
        try:
            return self._opened[name].plan(problem)
        except Untunable as error:
            raise Unfit("unsupported", str(error)) from error

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()  # `lt` goes last, as the others may use it
