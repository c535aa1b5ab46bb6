"""Whether tuned kernels pay for the host time that it takes to get at one operator's eager calls.

A faster kernel helps only while the host waits for the GPU, and our host time hurts only while the GPU waits
for the host. The calls are judged in periods, and go through these states:

    Applying   lasts until the losses have used up a small reserve. Then comes a pause.
    A pause    leaves the calls to PyTorch, while the program works 2,000 times as long as a trial takes.
    A trial    only works out what would be gained. It ends in a pause, or after good periods in applying.

A trial runs no tuned kernel, so in a steady program the last bits of the results do not keep changing.
"""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["auto", "always", "never"]

CALLS_PER_PROBE = 16
_CALLS_PER_PERIOD, _CALLS_IN_FIRST_OF_TRIAL = 128, 32
_GOOD_PERIODS_TO_APPLY = 3
_RESERVE_PERIODS = 2  # the reserve is the cost of this many
# What a call costs in all, over the part that we can time: PyTorch also converts its arguments each way.
_COST_OVER_LOOKUP = 2.5
# Longer readings count as these. A new problem is set up once, and a server's idle hours must not pay for
# slower requests.
_LONGEST_LOOKUP_US, _LONGEST_PROBE_GAP_US = 80, 300_000
_LONG_KERNEL_US = 100  # kernels this long keep a GPU busy, also if the host waits for each
_HARMLESS_SHARE = 0.0005  # of the program's time, for each operator
_TRIAL_SET_UP_US = 1000  # switching the operator on and off, a new thread, and cold caches
_LONGEST_PAUSE_S = 10.0


@dataclass(slots=True)
class Period:
    calls: int = 0
    gain_us: float = 0.0  # on the device, had every tuned kernel run
    kernels_us: float = 0.0  # on the device, of the products whose time is known
    elapsed_us: float = 0.0
    cost_us: float = 0.0  # on the host
    calls_behind: int = 0  # made while the GPU was several products behind the host

    def add_probe(self, *, gap_us: float, lookup_us: float, is_behind: bool) -> None:
        """One probe stands for the calls since the last."""
        self.elapsed_us += min(gap_us, _LONGEST_PROBE_GAP_US)
        self.cost_us += CALLS_PER_PROBE * _COST_OVER_LOOKUP * min(lookup_us, _LONGEST_LOOKUP_US)
        self.calls_behind += CALLS_PER_PROBE * is_behind

    @property
    def net_us(self) -> float:
        behind = min(1.0, self.calls_behind / self.calls)
        # A GPU that is mostly idle catches up by itself, so a gain in a short busy stretch is lost again.
        if behind >= 0.5 and self.gain_us:
            # An eighth of the calls cost nothing: just after a synchronisation no probe finds the GPU behind.
            net_us = behind * self.gain_us - max(0.0, 1 - behind - 1 / 8) * self.cost_us
        else:
            net_us = self.gain_us * (self.kernels_us >= _LONG_KERNEL_US * self.calls) - self.cost_us
        return net_us + _HARMLESS_SHARE * self.elapsed_us

    @property
    def pause_s(self) -> float:
        trial_us = _TRIAL_SET_UP_US + self.cost_us / self.calls * _CALLS_IN_FIRST_OF_TRIAL
        return min(trial_us / 1e6 / _HARMLESS_SHARE, _LONGEST_PAUSE_S)


class Payoff:
    def __init__(self, mode: Mode) -> None:
        self.is_applying = mode != "never"
        self.has_applied = mode == "always"
        self._reserve_us = 0.0
        self._good_periods = 0

    @property
    def period_calls(self) -> int:
        return _CALLS_PER_PERIOD if self.is_applying or self._good_periods else _CALLS_IN_FIRST_OF_TRIAL

    def judge(self, period: Period, *, is_free: bool, needs_same_bits: bool) -> bool:
        """Whether to go on seeing the calls. If not, a pause is to follow, and after it a trial.

        A free period changes no state. With `needs_same_bits` the clock has no say in which kernels run.
        """
        net_us, full_reserve_us = period.net_us, _RESERVE_PERIODS * period.cost_us
        if is_free:
            self._reserve_us = min(max(self._reserve_us, 0) + net_us, full_reserve_us)
            return True
        if self.is_applying:
            self._reserve_us = min(self._reserve_us + net_us, full_reserve_us)
            self.is_applying = self.has_applied if needs_same_bits else self._reserve_us >= 0
            return self.is_applying
        self._good_periods = self._good_periods + 1 if net_us > 0 and not needs_same_bits else 0
        if self._good_periods == _GOOD_PERIODS_TO_APPLY:
            self.is_applying, self._reserve_us, self._good_periods = True, full_reserve_us, 0
        return self.is_applying or self._good_periods > 0
