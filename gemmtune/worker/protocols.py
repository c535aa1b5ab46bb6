"""What a run and a worker need of a tuner."""

from typing import Protocol

from gemmtune.model import (
    Guidance,
    Problem,
    Result,
    Settings,
    Target,
)
from gemmtune.model.providers import DeviceProviders


class DeviceTuner(Protocol):
    """Tunes one problem at a time, on this machine or another."""

    @property
    def target(self) -> Target: ...

    @property
    def availability(self) -> DeviceProviders: ...

    def tune(self, problem: Problem, settings: Settings, guidance: Guidance) -> Result: ...

    def abort(self) -> None:
        """From another thread: make a `tune` that is under way raise Untunable."""
