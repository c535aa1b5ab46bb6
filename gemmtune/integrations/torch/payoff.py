"""Whether tuned kernels pay for the host time that it takes to get at an eager call. This is the arithmetic.

A faster kernel helps only while the host waits for the GPU, and our host time hurts only while the GPU waits
for the host. Calls are judged in periods. The first 1,024 always run their tuned kernels. After that:

    Applying   lasts until the losses have used up a small reserve. Then comes a pause.
    A pause    leaves every call to PyTorch, while the program works 1,000 times as long as a trial takes.
    A trial    only works out what would be gained. It ends in a pause, or after two good periods in applying.

A trial runs no tuned kernel, so in a steady program the last bits of the results do not keep changing.
"""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["auto", "always", "never"]

CALLS_PER_PERIOD, CALLS_PER_PROBE = 128, 16
FREE_PERIODS = 8
_CALL_COST_US = 10  # of passing through Python at an operator
_RESERVE_US = 3 * CALLS_PER_PERIOD * _CALL_COST_US
_GOOD_PERIODS_TO_APPLY = 2
_HARMLESS_SHARE = 0.001  # of the program's time
# A longer gap between two calls counts as this long. A server's idle hours must not pay for slower requests.
LONGEST_GAP_S = 0.02
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 10.0


@dataclass(slots=True)
class Period:
    calls: int = 0
    elapsed_s: float = 0.0
    gain_us: float = 0.0  # on the device, had every tuned kernel run
    kernels_us: float = 0.0  # on the device, of the products whose time is known
    probes_behind: int = 0  # that found the GPU a whole CALLS_PER_PROBE products behind the host
    setup_us: float = 0.0  # on the host, for problems that are new and for switching

    @property
    def net_us(self) -> float:
        wall_us = max(self.elapsed_s * 1e6, 1.0)
        # Programs that wait for the GPU every few products are never far ahead; their kernels' share tells.
        bound = min(1.0, max(self.probes_behind * CALLS_PER_PROBE / self.calls, self.kernels_us / wall_us))
        # A GPU that is mostly idle catches up by itself, so a gain in a short busy stretch is lost again.
        gain_us = bound * self.gain_us if bound >= 0.5 else 0.0
        # The first probe after each synchronisation cannot find the GPU behind, hence the eighth.
        hidden = min(1.0, bound + 1 / 8) if gain_us else 0.0
        return gain_us - (1 - hidden) * self.calls * _CALL_COST_US + _HARMLESS_SHARE * wall_us

    @property
    def pause_s(self) -> float:
        cost_s = (self.calls * _CALL_COST_US + self.setup_us) / 1e6
        return min(max(cost_s / _HARMLESS_SHARE, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)


class Payoff:
    def __init__(self, mode: Mode) -> None:
        self.is_applying = mode != "never"
        self.has_applied = mode == "always"
        # Once set, `is_applying` no longer follows the clock, so a product's bits cannot depend on timing.
        self.needs_same_bits = mode != "auto"
        self._free_periods = FREE_PERIODS
        self._reserve_us: float = _RESERVE_US
        self._good_periods = 0

    def judge(self, period: Period) -> bool:
        """Whether to go on seeing the calls. If not, a pause is to follow, and after it a trial."""
        if self._free_periods:
            self._free_periods -= 1
            return True
        net_us = period.net_us
        if self.is_applying:
            if self.needs_same_bits:
                self.is_applying = self.has_applied
            else:
                self._reserve_us = min(self._reserve_us + net_us, _RESERVE_US)
                self.is_applying = self._reserve_us >= 0
            return self.is_applying
        self._good_periods = self._good_periods + 1 if net_us > 0 and not self.needs_same_bits else 0
        if self._good_periods == _GOOD_PERIODS_TO_APPLY:
            self.is_applying, self._reserve_us, self._good_periods = True, _RESERVE_US, 0
        return self.is_applying or self._good_periods > 0
