"""What can go wrong with a whole file, and with one line of it."""

from gemmtune.errors import GemmtuneError


class Unreadable(GemmtuneError):
    """A file or an argument gives no workload."""


class TooLarge(Unreadable):
    """The input is past one of the limits."""


class Unsupported(ValueError):
    """A line was understood, but describes something that gemmtune does not tune.

    A line that was not understood raises a plain ValueError.
    """


class NotAGemm(Unsupported):
    """Another routine, which is no part of the workload."""
