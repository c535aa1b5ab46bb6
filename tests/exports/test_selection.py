"""The rules that all formats share, seen through the override file, and TunableOp which checks no row."""

import pytest

from gemmtune.formats.exports import NotExportable
from gemmtune.formats.exports.sharing import Sharing
from gemmtune.model import Solution
from tests.exports.samples import (
    MIB,
    amd_target,
    exported,
    fallback,
    like_for,
    reasons,
    rocm_validators,
    solution,
    withdrawn,
    won,
)
from tests.factories import H100, LAYER

OVERRIDE = "hipblaslt-override"
AMD_FORMATS = (OVERRIDE, "tunableop", "aiter", "migraphx")
BIASED = LAYER.replace(epilogue="bias")
GREEDY = solution(7, 100 * MIB)


def indices(export):
    return [int(line.rpartition(",")[2]) for line in export.text.splitlines()[2::2]]


def test_a_problem_where_the_default_won_gets_no_row():
    export = exported(OVERRIDE, won(is_default=True), won(LAYER.with_n(64), 8))
    assert (indices(export), reasons(export)) == ([8], ["default_won"])


def test_an_unchecked_result_is_exported_only_when_allowed():
    unchecked = won(verified=False)
    assert reasons(exported(OVERRIDE, unchecked)) == ["unverified"]
    assert indices(exported(OVERRIDE, unchecked, allow_unverified=True)) == [7]


def test_a_winner_beyond_the_workspace_gives_way_to_the_fastest_checked_one_that_fits():
    alternatives = (fallback(solution(9), 0, time_us=48.0), fallback(solution(8, MIB)))
    result = won(solution=GREEDY, alternatives=alternatives)
    picks = [indices(exported(OVERRIDE, result, workspace_bytes=room)) for room in (100 * MIB, None, 0)]
    assert picks == [[7], [8], [9]]


def test_an_unchecked_runner_up_never_stands_in():
    result = won(solution=GREEDY, runners_up=[{"solution": solution(8), "time_us": 41.0}])
    export = exported(OVERRIDE, result)
    assert (indices(export), reasons(export)) == ([], ["workspace"])
    assert "100 MiB" in export.left_out[0].detail


def test_no_row_is_written_if_the_default_won_within_the_workspace():
    result = won(solution=GREEDY, alternatives=[fallback(solution(8), is_default=True)])
    assert reasons(exported(OVERRIDE, result)) == ["default_won"]


@pytest.mark.parametrize("name", AMD_FORMATS)
@pytest.mark.parametrize(("time_us", "written"), [(45.0, True), (55.0, False)])
def test_a_substitute_must_beat_the_default_that_has_the_tools_whole_workspace(name, time_us, written):
    small = fallback(solution(8), time_us=time_us, default_time_us=60.0)
    result = won(solution=solution(7, 300 * MIB), default_time_us=50.0, alternatives=[small])
    export = exported(name, result, like=like_for(name))
    assert (export.rows > 0, reasons(export)) == (written, [] if written else ["workspace"])


@pytest.mark.parametrize(("own_default_us", "written"), [(60.0, [8]), (55.0, [])])
def test_where_the_default_has_the_small_workspace_too_a_substitute_must_beat_that_one(
    own_default_us, written
):
    small = fallback(solution(8), time_us=55.0, default_time_us=own_default_us)
    result = won(solution=GREEDY, default_time_us=50.0, alternatives=[small])
    assert indices(exported(OVERRIDE, result, workspace_bytes=MIB)) == written


def test_a_kernel_that_was_only_its_own_baseline_does_not_serve_aiters_large_token_counts():
    slow = fallback(solution(8), 0, time_us=140.0, default_time_us=140.0)
    times = {"time_us": 100.0, "default_time_us": 100.0}
    result = won(
        LAYER.with_n(8192), solution=solution(7, 32 * MIB), is_default=True, alternatives=[slow], **times
    )
    assert exported("aiter", result).rows == 0


@pytest.mark.parametrize(("quarantined", "written", "rows"), [(120, 128, 0), (9000, 8192, 0), (64, 128, 1)])
def test_aiter_does_not_get_a_quarantined_kernel_from_a_neighbours_row(quarantined, written, rows):
    assert (
        exported("aiter", won(LAYER.with_n(written)), withdrawn(won(LAYER.with_n(quarantined)))).rows == rows
    )


def test_a_files_own_rows_that_nothing_confirmed_are_counted_in_a_warning():
    export = exported(OVERRIDE, won(), merge=exported(OVERRIDE, won(LAYER.with_n(64), 8)).text)
    assert export.warnings == (
        "of the file's rows for the Lt library, kept 1; no GPU here could confirm them",
    )


@pytest.mark.parametrize("name", AMD_FORMATS)
def test_the_application_is_told_of_the_variables_that_its_kernels_were_tuned_with(name):
    stream_k = amd_target(build_digest="0123abcd TENSILE_SOLUTION_SELECTION_METHOD=2")
    warnings = exported(name, won(target=stream_k), like=like_for(name)).warnings
    assert any("with TENSILE_SOLUTION_SELECTION_METHOD=2 too" in warning for warning in warnings)


def test_of_problems_that_collide_the_most_called_gets_the_row_and_the_other_is_reported():
    export = exported(OVERRIDE, won(LAYER, 7, calls=1), won(BIASED, 8, calls=100))
    assert indices(export) == [8]
    [omission] = export.left_out
    assert (omission.problem, omission.reason) == (LAYER, "collision")
    assert str(BIASED) in omission.detail


def test_a_rare_problem_does_not_take_the_default_away_from_a_frequent_one():
    export = exported(OVERRIDE, won(LAYER, is_default=True, calls=100), won(BIASED, 8, calls=1))
    assert (indices(export), reasons(export)) == ([], ["default_won", "collision"])


def test_an_unchecked_result_does_not_crowd_out_a_checked_one():
    assert indices(exported(OVERRIDE, won(LAYER, 7, verified=False, calls=100), won(BIASED, 8))) == [8]


def test_a_row_that_would_blindly_serve_another_problem_is_left_out_without_a_library_to_ask():
    fused = LAYER.replace(epilogue="gelu_bias")
    export = exported("tunableop", won(BIASED, calls=9), won(fused), like=[rocm_validators()])
    assert (export.rows, reasons(export)) == (0, ["unfit", "collision"])
    assert str(fused) in export.left_out[0].detail


def test_a_kernel_that_was_wrong_for_a_colliding_problem_gets_no_row():
    caught = won(BIASED, 8, rejections=[{"solution": solution(7), "reason": "wrong_result"}])
    assert reasons(exported(OVERRIDE, won(LAYER, 7), caught)) == ["unfit", "collision"]


def test_a_kernel_that_is_quarantined_for_a_colliding_problem_gets_no_row():
    quarantined = withdrawn(won(BIASED, 7))
    assert reasons(exported(OVERRIDE, won(LAYER, 7), quarantined)) == ["unfit"]


def test_a_quarantined_kernel_gets_no_row_under_another_index_either():
    twin = won(LAYER, solution=solution(8, name=solution(7).name))
    assert reasons(exported(OVERRIDE, twin, withdrawn(won(BIASED, 7)))) == ["unfit"]


@pytest.mark.parametrize("name", AMD_FORMATS)
@pytest.mark.parametrize("is_default", [False, True])
@pytest.mark.parametrize("workspace_bytes", [0, 1000 * MIB])
def test_another_providers_faster_solution_changes_nothing(name, is_default, workspace_bytes):
    faster = Solution(provider="triton", index=99, name="faster", workspace_bytes=workspace_bytes)
    with_best = won(is_default=is_default, best=fallback(faster, time_us=1.0))
    like = like_for(name)
    assert exported(name, with_best, like=like) == exported(name, won(is_default=is_default), like=like)


@pytest.mark.parametrize("name", AMD_FORMATS)
def test_a_solution_without_an_index_is_left_out_and_reported(name):
    export = exported(name, won(index=None), like=like_for(name))
    assert (export.rows, reasons(export)) == (0, ["unfit"])
    assert "no index" in export.left_out[0].detail
    assert "None" not in export.text


def test_alpha_and_beta_do_not_stand_in_a_rows_way():
    scaled = LAYER.replace(alpha=0.5, beta=1.0, in_place=True)
    export = exported("tunableop", won(LAYER, 7), won(scaled, 8), like=[rocm_validators()])
    assert "Gemm_Hipblaslt_7," in export.text
    assert reasons(export) == ["collision"]


def test_the_order_of_the_results_does_not_change_the_file():
    results = [won(LAYER.with_n(n), n) for n in (1, 16, 128)]
    assert exported(OVERRIDE, *results).text == exported(OVERRIDE, *results[::-1]).text


def test_a_withdrawn_result_leaves_an_earlier_export():
    earlier = exported(OVERRIDE, won(LAYER, 7), won(LAYER.with_n(64), 8)).text
    rolled_back = [withdrawn(each, "rolled_back") for each in (won(LAYER, 7), won(LAYER.with_n(64), 99))]
    export = exported(OVERRIDE, *rolled_back, merge=earlier)
    assert (indices(export), export.kept) == ([8], 1)
    assert "withdrawn" in export.warnings[0]


def test_an_earlier_row_goes_when_the_default_now_wins():
    export = exported(OVERRIDE, won(is_default=True), merge=exported(OVERRIDE, won()).text)
    assert indices(export) == []
    assert "index 7" in export.warnings[0]


@pytest.mark.parametrize("name", [OVERRIDE, "aiter", "migraphx"])
def test_an_amd_format_refuses_an_nvidia_target_and_names_those_that_suit(name):
    with pytest.raises(NotExportable, match="use jsonl, tunableop"):
        exported(name, won(target=H100))


@pytest.mark.parametrize("text", ["=1+1", " +1", "@SUM(1)", "-1", "a,=1+1", "a\n=1+1"])
@pytest.mark.parametrize(("name", "field"), [("aiter", "arch"), ("hipblaslt-override", "revision")])
def test_a_target_cannot_put_a_formula_into_a_file(name, field, text):
    with pytest.raises(NotExportable, match="not one line of plain text"):
        exported(name, won(target=amd_target(**{field: text})))


def test_results_that_share_their_parts_are_as_before_and_can_be_copied_apart():
    results = [
        won(LAYER.with_n(n), target=amd_target(), alternatives=(fallback(solution(8)),)) for n in (1, 2)
    ]
    before = [result.model_dump_json() for result in results]
    first, second = map(Sharing().shrink, results)

    assert first.target is second.target
    assert first.alternatives[0].model_fields_set is second.alternatives[0].model_fields_set
    first.solution.model_copy(update={"lossy_reduction": True})
    assert "lossy_reduction" not in second.solution.model_fields_set
    assert [result.model_dump_json() for result in results] == before
