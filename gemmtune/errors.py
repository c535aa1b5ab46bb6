"""The errors that cross package borders. Each message is a sentence for the user."""

from typing import Literal

UntunableReason = Literal["empty", "no_solution", "too_large", "wrong_result", "out_of_memory", "device_lost"]
UnfitReason = Literal["unknown", "renamed", "unsupported", "alignment", "workspace"]


class GemmtuneError(Exception):
    """An expected failure, to be shown without a traceback."""


class DeviceUnavailable(GemmtuneError):
    """A GPU, its driver, its library or its Python binding is missing or does not work."""


class LibraryError(GemmtuneError):
    """A call into a vendor library returned a bad status."""


class OutOfMemory(LibraryError):
    """The device has no room for an allocation."""


class Untunable(GemmtuneError):
    """A problem has no result on this target."""

    def __init__(self, reason: UntunableReason, message: str) -> None:
        super().__init__(reason, message)  # both, so that it survives pickling
        self.reason: UntunableReason = reason

    def __str__(self) -> str:
        return str(self.args[1])

    @property
    def permanent(self) -> bool:
        """Whether another attempt on the same target would end the same way."""
        return self.reason not in ("out_of_memory", "device_lost")


class Unfit(GemmtuneError):
    """The loaded library does not confirm a solution for a problem."""

    def __init__(self, reason: UnfitReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason: UnfitReason = reason

    def __str__(self) -> str:
        return str(self.args[1])
