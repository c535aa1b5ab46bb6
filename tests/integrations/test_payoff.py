"""When eager calls run their tuned kernels, on made-up periods of 128 calls that cost 10 us each."""

import pytest

from gemmtune.integrations.payoff import Payoff, Period


def period(gain_us, kernel_us=10, behind=0.0, elapsed_us=30):
    """The figures are for one call."""
    calls = 128
    return Period(
        calls, calls * gain_us, calls * kernel_us, calls * elapsed_us, calls * 10, int(calls * behind)
    )


HOST_BOUND, GPU_BOUND = period(gain_us=3), period(gain_us=3, behind=1)


def states(payoff, periods, **conditions):
    """A for applying, T for going on with a trial, P for a pause."""
    conditions = {"is_free": False, "needs_same_bits": False, **conditions}
    return "".join(
        ("A" if payoff.is_applying else "T") if payoff.judge(each, **conditions) else "P" for each in periods
    )


@pytest.mark.parametrize(
    ("calls", "pays"),
    [
        pytest.param(GPU_BOUND, True, id="a small gain while the GPU is behind"),
        pytest.param(HOST_BOUND, False, id="the same while the GPU waits"),
        pytest.param(period(gain_us=30), False, id="a large gain in short kernels, which the host hides"),
        pytest.param(period(gain_us=30, kernel_us=500), True, id="long kernels that are each waited for"),
        pytest.param(period(gain_us=3, kernel_us=500), False, id="the same with less gain than cost"),
        pytest.param(period(gain_us=0, behind=1), False, id="nothing tuned"),
        pytest.param(period(gain_us=0, elapsed_us=100_000), True, id="too rare to matter"),
    ],
)
def test_what_pays(calls, pays):
    assert states(Payoff("auto"), [calls]) == ("A" if pays else "P")


def test_hours_of_gain_excuse_only_a_short_stretch_of_losses():
    assert states(Payoff("auto"), [GPU_BOUND] * 1000 + [HOST_BOUND] * 3)[-4:] == "AAAP"


def test_it_takes_three_good_periods_in_a_row_to_apply_again():
    periods = [HOST_BOUND, GPU_BOUND, GPU_BOUND, HOST_BOUND, *[GPU_BOUND] * 4]
    assert states(Payoff("auto"), periods) == "PTTPTTAA"


def test_a_pause_grows_with_the_cost_and_pays_for_the_switch_when_calls_are_free():
    free, cheap, dear = (Period(calls=128, cost_us=128 * each_us).pause_s for each_us in (0, 10, 10_000))
    assert 2 <= free < cheap < dear == 10


def test_for_the_same_bits_the_clock_changes_no_choice():
    applied = Payoff("auto")
    applied.has_applied = True
    assert states(applied, [HOST_BOUND] * 5, needs_same_bits=True) == "AAAAA"
    assert states(Payoff("never"), [GPU_BOUND] * 5, needs_same_bits=True) == "PPPPP"
