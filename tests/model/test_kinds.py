"""Block scales and groups: their keys, ranges, refusals and tables, and results that have no Lt kernel."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gemmtune.errors import NotUnderstood
from gemmtune.model import Demand, Problem, Result, Settings, Timing, explain
from gemmtune.model.compatibility import is_understood, parse, restrict_value
from gemmtune.model.coverage import flops_of
from gemmtune.model.features import NO_FEATURES
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.groups import busy_groups, row_range
from gemmtune.model.neighbours import borrow
from gemmtune.model.operands import operands_of
from gemmtune.model.scales import scale_table
from gemmtune.model.schedule import SWEEP_BUDGET_S, Effort, Schedule, is_cached
from gemmtune.model.value import INT32_MAX
from gemmtune.model.workload import merge_demands, tuned_n
from tests.cache.kinds import BLOCK_SCALED, EXPERTS, without_lt_kernel
from tests.factories import LAYER, make_result

BLOCKS = {"dtype": "f8e4m3", "scale_a": "block2d", "scale_b": "block"}


def problem(**changes):
    return Problem(**{"m": 64, "n": 24, "k": 256, "dtype": "bf16", "trans_a": "T", **changes})


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"groups": 0}, "bf16 TN 64x24x256"),
        ({"groups": 1}, "bf16 TN 64x17..32x256 groups=1"),
        ({"groups": 8}, "bf16 TN 64x17..32x256 groups=8"),
        ({"groups": 8, "n": 1}, "bf16 TN 64x1x256 groups=8"),
        ({"groups": 8, "n": 2}, "bf16 TN 64x2x256 groups=8"),
        ({"groups": 8, "stride_a": 20000}, "bf16 TN 64x17..32x256 stride_a=20000 groups=8"),
        ({"groups": 8, "stride_b": 20000}, "bf16 TN 64x17..32x256 groups=8"),
        (BLOCKS, "f8e4m3 TN 64x24x256 scales=block2d,block"),
        ({**BLOCKS, "scale_a": "block"}, "f8e4m3 TN 64x24x256 scales=block,block"),
        ({**BLOCKS, "groups": 8}, "f8e4m3 TN 64x17..32x256 groups=8 scales=block2d,block"),
    ],
)
def test_the_keys(changes, key):
    assert problem(**changes).key == f"v1 {key}"


def test_only_a_problem_that_uses_them_is_new_to_the_release():
    assert "groups" not in LAYER.model_dump_json()
    understood = [is_understood(each, NO_FEATURES) for each in (LAYER, EXPERTS, BLOCK_SCALED)]
    assert understood == [True, False, False]
    assert len({EXPERTS.family, EXPERTS.replace(groups=64).family, EXPERTS.replace(groups=0).family}) == 3


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (0, (0, 0)),
        (1, (1, 1)),
        (3, (3, 4)),
        (128, (65, 128)),
        (129, (129, 256)),
        (INT32_MAX, (2**30 + 1, INT32_MAX)),
    ],
)
def test_a_range_of_rows_ends_at_a_power_of_two(rows, expected):
    assert row_range(rows) == expected


@given(st.integers(1, 2**20), st.sampled_from([{}, {"ldb": 300}, {"ldd": 72}, BLOCKS]))
def test_exactly_the_rows_of_a_range_share_a_key_and_are_tuned_as_one(rows, more):
    grouped, (fewest, most) = problem(n=rows, groups=8, **more), row_range(rows)
    keys = [problem(n=n, groups=8, **more).key for n in (fewest - 1, fewest, most, most + 1)]
    assert [key == grouped.key for key in keys] == [False, True, True, False]
    assert (grouped.as_tuned().key, grouped.as_tuned().n, tuned_n(grouped)) == (grouped.key, most, most)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"groups": -1}, "groups"),
        ({"groups": True}, "groups"),
        ({"groups": 8, "batch": 2}, "batch"),
        ({"groups": 8, "trans_b": "T"}, "trans_b"),
        ({"groups": 8, "beta": 1}, "beta"),
        ({"groups": 8, "epilogue": "bias"}, "epilogue"),
        ({"groups": INT32_MAX, "m": 2**20, "k": 2**20}, "groups"),
        ({**BLOCKS, "dtype": "bf16"}, "scale_a"),
        ({**BLOCKS, "b_type": "bf16"}, "scale_b"),
        ({**BLOCKS, "scale_a": "row"}, "scale_a"),
        ({**BLOCKS, "scale_b": None}, "scale_b"),
        ({**BLOCKS, "scale_b": "block32"}, "scale_b"),
        ({**BLOCKS, "batch": 2}, "batch"),
        ({**BLOCKS, "groups": 2, "scale_b": "block2d"}, "scale_b"),
    ],
)
def test_an_impossible_one_is_refused_by_field_name(changes, field):
    with pytest.raises(ValidationError) as refusal:
        problem(**changes)
    assert explain(refusal.value).startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("mode", "rows", "k", "run", "runs"),
    [
        ("scalar", 300, 2304, 1, 1),
        ("row", 300, 2304, 300, 1),
        ("block", 300, 2304, 300, 18),
        ("block", 7, 129, 7, 2),
        ("block2d", 300, 2304, 20, 3),
        ("block2d", 128, 512, 4, 1),
    ],
)
def test_a_scale_table_has_contiguous_runs_and_only_block2d_pads_them(mode, rows, k, run, runs):
    table = scale_table(mode, rows, k, tables=3)
    assert (table.rows, table.ld, table.cols, table.span_bytes) == (run, run, runs, 3 * 4 * run * runs)


def test_each_group_has_a_weight_a_table_and_an_offset():
    sizes = {name: spec.size_bytes for name, spec in operands_of(problem(groups=8, **BLOCKS)).items()}
    assert sizes == {
        "a": 8 * 64 * 256,
        "b": 24 * 256,
        "d": 2 * 64 * 24,
        "scale_a": 128,
        "scale_b": 192,
        "offsets": 32,
    }


def test_rows_are_multiplied_once_and_idle_groups_are_not_read():
    dense = EXPERTS.replace(groups=0)
    assert EXPERTS.flops == dense.flops
    assert EXPERTS.with_n(1).traffic_bytes == dense.with_n(1).traffic_bytes
    assert busy_groups(128, 100_000) == pytest.approx(128)


def test_merging_the_rows_of_one_range_keeps_their_flops():
    demands = [Demand(problem=EXPERTS.with_n(68), calls=1), Demand(problem=EXPERTS.with_n(128), calls=9)]
    [merged] = merge_demands(demands).values()
    assert (merged.problem.n, merged.calls, flops_of([merged])) == (122, 10, flops_of(demands))


def test_a_range_is_not_its_own_neighbour_in_a_sweep():
    sweep = [Demand(problem=EXPERTS.with_n(3 * 4**power)) for power in range(10)]
    hurried = without_lt_kernel(sweep[0].problem, settings=Settings(budget_s=SWEEP_BUDGET_S))
    schedule = Schedule(sweep, [hurried, *[None] * 9], Effort(Settings(), quick_sweeps=True))
    assert (schedule.cached, len(schedule.waiting)) == ([], 10)


def test_without_an_lt_kernel_nothing_is_left_where_the_best_does_not_fit():
    result = without_lt_kernel()
    roomy = result.best.solution.model_copy(update={"workspace_bytes": 4096})
    result = without_lt_kernel(best=result.best.model_copy(update={"solution": roomy}))
    assert (result.offered, result.within(4096), result.within(4095)) == ((roomy,), result, None)
    assert (is_cached(result, Settings()), is_cached(result, Settings(workspace_bytes=0))) == (True, False)


def test_such_a_result_is_never_passed_on_without_its_best():
    result = without_lt_kernel()
    seen = restrict_value(result, frozenset({"Problem.groups"}))
    assert (seen.best, seen.pytorch, seen.providers) == (result.best, result.pytorch, ())

    newer = result.model_dump(mode="json")
    newer["best"]["solution"]["template"] = "of a later release"
    with pytest.raises(NotUnderstood, match=r"Solution\.template"):
        parse(Result, newer)


def test_nothing_is_borrowed_with_groups_or_block_scales():
    def side(of, n):
        return make_result(of.with_n(n), runners_up=[Timing(solution=make_result().solution, time_us=40)])

    by_rows = BLOCK_SCALED.replace(scale_a="row", scale_b="row")
    assert borrow(by_rows.with_n(12), [side(by_rows, 8), side(by_rows, 16)])
    assert not borrow(BLOCK_SCALED.with_n(12), [side(BLOCK_SCALED, 8), side(BLOCK_SCALED, 16)])
    assert not borrow(EXPERTS, [side(EXPERTS, 64), side(EXPERTS, 128)])


def test_a_narrowed_share_counts_what_it_drops_and_ignores_rounding():
    assert str(FlopsShare(covered_flops=3e15, other_flops=1e15).narrowed_to(1e15)) == "25.0%"
    assert str(FlopsShare(covered_flops=3e18 + 1024, other_flops=0).narrowed_to(3e18)) == "100%"
