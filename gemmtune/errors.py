"""The errors that several packages share. Each message is a sentence for the user."""

from typing import Literal

UntunableReason = Literal["empty", "no_solution", "too_large", "wrong_result", "out_of_memory", "device_lost"]
UnfitReason = Literal[
    "unavailable", "unknown", "renamed", "unsupported", "alignment", "workspace", "uncompiled", "damaged"
]


class GemmtuneError(Exception):
    """An expected failure, to be shown without a traceback."""

    exit_status = 1  # of a command that it ends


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


class WrongIncumbent(Untunable):
    """There is no new result, and the current one has failed the check, so it must be taken out of use."""


class Unfit(GemmtuneError):
    """The loaded library does not confirm a solution for a problem."""

    def __init__(self, reason: UnfitReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason: UnfitReason = reason

    def __str__(self) -> str:
        return str(self.args[1])


class NotUnderstood(GemmtuneError):
    """A value holds a field or an enum value that its reader does not know."""

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature[:80]

    def __str__(self) -> str:
        return f"it uses {self.feature!r}, which needs a newer release of gemmtune"


class DatabaseUnavailable(GemmtuneError):
    """The database cannot be reached or written to just now. The same call may work later."""


class DatabaseUnusable(GemmtuneError):
    """The location is wrong, or holds something that this release must not touch."""


class NotFound(GemmtuneError):
    """No target, result, job or token has that id."""


class TooOld(NotFound):
    """The service lacks a route that this release has."""


class Refused(GemmtuneError):
    """A request is ambiguous or contradicts what is stored. `field` is the argument at fault."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class LeaseLost(GemmtuneError):
    """The work was cancelled or given to another worker. Drop it and claim again."""


class QueueFull(GemmtuneError):
    """The limit on queued work is reached."""
