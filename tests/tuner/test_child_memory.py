"""Replacing a child that has grown. How much it grows on a GPU is for `benchmarks/memory.py`."""

import psutil

from gemmtune.model import Problem, Settings
from gemmtune.tuner import child_memory
from gemmtune.tuner.child_memory import Growth
from gemmtune.tuner.devices import Device
from gemmtune.tuner.tuner import Tuner

MIB = 1 << 20


def answers(preparing_s, sizes_mib):
    growth = Growth(preparing_s)
    return [growth.calls_for_new_child(size * MIB, worked_s=10) for size in sizes_mib]


def test_growth_counts_from_the_end_of_the_first_problem():
    assert answers(0.1, [5000, 5100, 5200]) == [False, False, True]


def test_a_child_that_is_slow_to_prepare_must_have_worked_for_longer():
    assert answers(1.9, [400, 900, 900, 900]) == [False, False, False, True]


def test_a_grown_child_ends_after_its_problem_and_the_next_gets_a_new_one(monkeypatch):
    problem, settings = Problem.linear(8, 64, 64, "f32"), Settings(budget_s=0.05)
    others = set(psutil.Process().children())
    monkeypatch.setattr(child_memory, "_MOST_PREPARING_SHARE", float("inf"))
    with Tuner(Device("cpu")) as tuner:
        [first] = set(psutil.Process().children()) - others
        tuner.tune(problem, settings)
        assert first.is_running()
        assert child_memory.resident_bytes(first.pid) == first.memory_info().rss

        monkeypatch.setattr(child_memory, "_MOST_GROWTH_BYTES", -1000 * MIB)
        assert tuner.tune(problem, settings).verified
        assert not first.is_running()
        assert tuner.tune(problem, settings).verified
