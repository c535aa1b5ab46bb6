"""When the child has grown enough to be replaced.

The library and the driver keep every kernel that was ever launched in host memory: about 0.12 MiB each with
cuBLASLt, which has thousands. Destroying the library's handle frees none of it, but ending the process does.
"""

import os
from contextlib import suppress
from pathlib import Path

_MOST_GROWTH_BYTES = 128 << 20
# The next child must start and read its large code files again. That may take this share of the time.
_MOST_PREPARING_SHARE = 0.05


class Growth:
    """Of one child, since its first problem. `preparing_s` is what a new child would have to spend again."""

    def __init__(self, preparing_s: float) -> None:
        self.preparing_s = preparing_s
        self._first_bytes: int | None = None
        self._worked_s = 0.0

    def calls_for_new_child(self, resident_bytes: int, worked_s: float) -> bool:
        """To be asked after each problem, with the time that the problem took."""
        if self._first_bytes is None:
            self._first_bytes = resident_bytes
        self._worked_s += worked_s
        is_affordable = self.preparing_s <= _MOST_PREPARING_SHARE * self._worked_s
        return is_affordable and resident_bytes - self._first_bytes > _MOST_GROWTH_BYTES


def resident_bytes(pid: int) -> int:
    """0 outside Linux, where there is no GPU backend."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
