"""The process that owns a device and runs candidates, so that a crash or hang costs only itself."""

from typing import Any, cast

from gemmtune.errors import DeviceUnavailable, GemmtuneError
from gemmtune.model import Problem, Target
from gemmtune.model.providers import DeviceProviders
from gemmtune.tuner.child_process import connect_to_parent, requests_from
from gemmtune.tuner.device_runner import DeviceRunner
from gemmtune.tuner.devices import Device, Kind, open_runtime
from gemmtune.tuner.providers import Providers
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.timing import Stopwatch


class _CallHandler:
    """The methods that the parent can call: these, and those of the open problem's DeviceRunner."""

    def __init__(self) -> None:
        self._runner: DeviceRunner | None = None

    def start(self, kind: str, index: int) -> Target:
        self._device = device = Device(cast(Kind, kind), index)
        runtime = open_runtime(device)
        self._providers = Providers(device, runtime)
        runtime.make_current()
        self._stopwatch = Stopwatch(runtime)
        return self._providers.lt.target

    def availability(self) -> DeviceProviders:
        return self._providers.availability()

    def load_pytorch(self) -> str:
        """Returns its version. Raises DeviceUnavailable."""
        try:
            from gemmtune.tuner.pytorch_calls import start

            return start(self._device)
        except Exception as error:  # a broken PyTorch raises all kinds
            raise DeviceUnavailable(str(error)) from error

    def open(self, problem: Problem, workspace_bytes: int) -> None:
        self.close()
        self._runner = DeviceRunner(self._providers, self._stopwatch, problem, workspace_bytes)

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)


def main() -> None:
    parent, handler = connect_to_parent(), _CallHandler()
    for method, arguments in requests_from(parent):
        try:
            answer = getattr(handler, method)(*arguments)
        except (GemmtuneError, Rejected) as error:
            answer = error
        parent.send(answer)


if __name__ == "__main__":
    main()
