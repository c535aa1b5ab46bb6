"""Plans for made-up results, whose figures can be worked out by hand."""

from collections import Counter
from dataclasses import replace

import pytest

from gemmtune.cli import plan_wording
from gemmtune.formats.readers import Workload
from gemmtune.formats.readers.workload import NamedLayer
from gemmtune.model import Baseline, Demand, Problem, Settings
from gemmtune.model.coverage import UntunableCalls
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.schedule import Effort
from gemmtune.planning.planner import make_plan
from gemmtune.planning.situation import Situation
from tests.factories import H100, LAYER, MI300X, TRITON_BUILD, make_result

USUAL = Effort(Settings(), quick_sweeps=True)
PLAIN_DEVICE = DeviceProviders()
SWEEP = [LAYER.with_n(n) for n in range(100, 120)]


def workload_of(*problems, **more):
    return Workload(tuple(Demand(problem=problem) for problem in problems), **more)


def plan_for(workload, *results, effort=USUAL, devices=(), traffic=None, target=MI300X):
    situation = Situation(None, target, devices, {each.problem.key: each for each in results})
    return make_plan(workload, situation, effort, traffic)


def test_without_a_result_no_gain_is_given_however_fast_the_others_became():
    plan = plan_for(workload_of(LAYER), make_result(LAYER.with_n(127)))
    assert (plan.verdict, plan.measured, plan.problems[0].speedup) == ("unmeasured", None, None)


def test_a_gain_is_weighted_by_calls_and_covers_only_its_own_problems():
    small, untuned = LAYER.with_n(64), LAYER.with_n(192)
    demands = (Demand(problem=LAYER, calls=3), Demand(problem=small), Demand(problem=untuned))
    workload = Workload(demands, untunable=(UntunableCalls("MXFP4 products", 2, 5 * LAYER.flops),))
    plan = plan_for(workload, make_result(), make_result(small, time_us=30, default_time_us=30))

    assert plan.verdict == "partial"
    assert plan.measured.speedup == pytest.approx((3 * 50 + 30) / (3 * 40 + 30))
    assert plan.measured.work.flops / plan.coverage.total.flops == 3.5 / 10
    assert (plan.coverage.covered.calls, plan.coverage.total.calls) == (4, 7)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "gain"),
        ({"is_default": True, "time_us": 50}, "no_gain"),
        ({"pytorch": Baseline(version="2.11", time_us=39, is_beaten=False)}, "no_gain"),
        ({"verified": False}, "unmeasured"),
    ],
)
def test_the_verdict_is_about_what_an_application_would_get(changes, verdict):
    assert plan_for(workload_of(LAYER), make_result(**changes)).verdict == verdict


@pytest.mark.parametrize(
    ("options", "state", "why"),
    [
        ({}, "cached", None),
        ({"effort": Effort(Settings(budget_s=5))}, "again", "effort"),
        ({"effort": replace(USUAL, force=True)}, "again", "force"),
        ({"devices": [DeviceProviders(builds=(TRITON_BUILD,))]}, "again", "provider"),
    ],
)
def test_a_result_that_tune_would_redo_is_not_cached_but_still_serves(options, state, why):
    plan = plan_for(workload_of(LAYER), make_result(), **options)
    assert (plan.problems[0].state, plan.coverage.covered.problems) == (state, 1)
    assert plan.problems[0].why_again == why


def test_no_gain_is_no_answer_while_tune_would_search_further():
    hurried = make_result(is_default=True, time_us=50, settings=Settings(budget_s=0.2))
    assert plan_for(workload_of(LAYER), hurried).verdict == "inconclusive"
    assert plan_for(workload_of(LAYER), hurried, effort=Effort(hurried.settings)).verdict == "no_gain"


def test_a_gain_on_what_the_application_does_not_run_is_no_yes():
    plan = plan_for(workload_of(LAYER), make_result(), traffic=workload_of(LAYER.with_n(7)))
    assert plan.verdict == "other_traffic"


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({}, 2 + 19 * 0.4),
        ({"effort": Effort(Settings(budget_s=1))}, 20),
        # Both devices start without a tuned neighbour.
        ({"devices": [PLAIN_DEVICE] * 2}, 2 + 9 * 0.4),
        ({"effort": replace(USUAL, total_budget_s=5)}, 5),
        ({"effort": Effort(Settings(exhaustive=True))}, None),
    ],
)
def test_the_time_follows_the_budgets_and_devices(options, seconds):
    assert plan_for(workload_of(*SWEEP), **options).duration.seconds == pytest.approx(seconds)


def test_searches_timed_on_the_target_replace_their_budget():
    earlier = [make_result(LAYER.with_n(n), tuning_s=seconds) for n, seconds in ((1, 3), (2, 5))]
    duration = plan_for(workload_of(*SWEEP), *earlier).duration
    assert (duration.seconds, duration.timed_searches) == (pytest.approx(4 + 19 * 0.4), 2)


def test_a_long_run_names_the_total_budget_for_most_of_its_work():
    small = [Problem(m=m, n=8, k=8, dtype="bf16") for m in range(1, 100)]
    workload = workload_of(*small, LAYER)
    assert make_plan(workload, Situation(uses_workers=True), USUAL, None).duration.shortcut is None
    shortcut = plan_for(workload).duration.shortcut
    assert (shortcut.work.problems, shortcut.total_budget_s) == (1, 2)


def test_the_roofline_is_the_best_that_the_target_has_reached():
    fastest = make_result(LAYER.replace(epilogue="relu"), time_us=10)
    others = [make_result(LAYER.with_n(n), time_us=1000) for n in (1, 2)]
    plan = plan_for(workload_of(LAYER), make_result(time_us=40), fastest, *others)
    assert plan.measured.roofline_share == pytest.approx(0.25)
    assert plan_for(workload_of(LAYER), make_result()).measured.roofline_share is None


def test_layers_that_share_a_problem_divide_its_calls():
    layers = (
        NamedLayer("q", Demand(problem=LAYER, calls=1)),
        NamedLayer("o", Demand(problem=LAYER, calls=4)),
    )
    workload = Workload((Demand(problem=LAYER, calls=7),), layers=layers)
    plan = plan_for(workload)
    assert [(layer.name, layer.flops / LAYER.flops) for layer in plan.layers] == [("o", 4), ("", 2), ("q", 1)]
    assert plan.to_tune.problems == 1


LACKING, HAVING = DeviceProviders(refusals={"triton": "missing"}), DeviceProviders(builds=(TRITON_BUILD,))


@pytest.mark.parametrize(
    ("options", "states", "may_fail"),
    [
        ({"devices": [LACKING, HAVING]}, {"new": 3}, 0),
        ({"devices": [LACKING]}, {"new": 1, "untunable": 2}, 0),
        ({"effort": Effort(Settings(providers="lt"))}, {"new": 1, "untunable": 2}, 0),
        ({"devices": [LACKING], "target": H100}, {"new": 2, "untunable": 1}, 1),
    ],
)
def test_groups_and_block_scales_depend_on_triton(options, states, may_fail):
    blocks = Problem.linear(128, 4096, 6144, "f8e4m3", scale_a="block2d", scale_b="block")
    plan = plan_for(workload_of(LAYER, LAYER.replace(groups=8), blocks), **options)
    assert Counter(each.state for each in plan.problems) == states
    assert plan.needs_triton.problems == may_fail


def test_traffic_is_served_by_what_is_stored_and_by_what_would_be_tuned():
    stored, other = LAYER.with_n(1), LAYER.replace(epilogue="bias")
    plan = plan_for(workload_of(LAYER), make_result(stored), traffic=workload_of(LAYER, stored, other))
    assert plan.traffic.covered.problems == 2
    assert [(each.problem, each.near_miss.problem) for each in plan.traffic.missed] == [(other, LAYER)]


def test_fp8_has_a_second_gain_for_programs_that_set_fast_accumulation():
    fp8 = Problem(m=4096, n=128, k=4096, dtype="f8e4m3", trans_a="T")
    slow = Baseline(version="2.11", time_us=60, is_beaten=True)
    fast = Baseline(version="2.11", time_us=30, is_beaten=False)
    bf16_result = make_result(target=H100, pytorch=slow)
    fp8_result = make_result(fp8, target=H100, pytorch=slow, pytorch_fast_accum=fast)

    plan = plan_for(workload_of(LAYER, fp8), bf16_result, fp8_result, target=H100)
    assert plan.measured.speedup_over_pytorch == pytest.approx(120 / 80)
    assert plan.measured.speedup_over_fast_accum == pytest.approx((60 + 30) / (40 + 30))
    assert "1.50x on 100% of the FLOPs, or 1.29x with use_fast_accum" in plan_wording.verdict(plan)
    assert plan_for(workload_of(LAYER), bf16_result, target=H100).measured.speedup_over_fast_accum is None
