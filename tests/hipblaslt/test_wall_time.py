"""Launches and loads that take wall time. The host may be busy, so only the device's time has a limit."""

from contextlib import closing
from itertools import groupby
from unittest.mock import Mock

import pytest

from gemmtune.cache import Database
from gemmtune.model import Guidance, Settings
from gemmtune.tuner.device_runner import DeviceRunner
from gemmtune.tuner.devices import Device
from gemmtune.tuner.providers import Providers
from gemmtune.tuner.timing import Stopwatch
from tests.hipblaslt.common import LAYER, honest_result
from tests.support.cli import run_gemmtune
from tests.support.rig import read_launches, read_trace


def device_s(log):
    return sum(launch.virtual_ns for launch in read_launches(log)) / 1e9


@pytest.mark.parametrize("pace", [300, 1000])
def test_the_budget_holds_and_a_search_that_was_cut_short_says_so(rig, tmp_path, pace):
    log, budget_s = tmp_path / "launches.tsv", 2
    env = rig.env(pace=pace, log=log, GEMMTUNE_DB=tmp_path / "results.db")
    run = run_gemmtune("tune", "1024x64x1024", "--trans", "TN", "--budget", budget_s, env=env)
    with Database(tmp_path / "results.db") as database:
        [result] = database.results.page().items
    assert device_s(log) <= min(result.tuning_s, 1.1 * budget_s + result.checking_s)
    assert ("cut the search short" in run.stderr) == result.was_cut_short
    assert result.was_cut_short or pace < 1000  # at that pace a launch takes over a twentieth of the budget


def test_slow_loads_of_code_objects_do_not_use_up_the_search(new_tuner, tmp_path):
    trace, budget_s = tmp_path / "trace", 3
    with new_tuner(load_ms=700 * budget_s, trace=trace) as tuner:
        result = tuner.tune(LAYER.replace(m=256, k=256), Settings(budget_s=budget_s))
    assert [call for call, _ in read_trace(trace)].count("load") > 1
    assert result.candidates_timed >= 20
    assert not result.was_cut_short


def test_a_hurried_retune_keeps_a_good_winner(tuner):
    honest = honest_result(tuner)
    current = Guidance(incumbent=honest.solution)
    assert tuner.tune(honest.problem, Settings(budget_s=0.01), current).solution == honest.solution


def test_rounds_under_load_are_all_queued_before_any_is_waited_for(library):
    runtime = Mock(wraps=library.runtime, cache_bytes=library.runtime.cache_bytes, cold_multiple=1)
    providers = Providers(Device("hip"), library.runtime)
    with closing(DeviceRunner(providers, Stopwatch(runtime), LAYER, 0)) as runner:
        default = runner.default(0)
        alone_us = runner.time_us(default)
        runtime.reset_mock()
        assert runner.times_under_load_us([default] * 6, 0.06) == pytest.approx([alone_us] * 6, rel=0.01)
        calls = [name for name, *_ in runtime.mock_calls if name in ("replay", "synchronize", "elapsed_us")]
    assert [name for name, _ in groupby(calls)] == ["replay", "elapsed_us"]
    assert calls.count("replay") > 6 + 20
