import json

import pytest

from gemmtune.formats.exports import NotExportable
from gemmtune.model import Problem
from tests.exports.samples import exported, reasons, won

LAYER = Problem.linear(64, 768, 3072, "f16")
MLIR = [{"name": "gpu::mlir_op", "problem": "gfx942\t304\tconv"}, None]


def shape(lens, strides, kind="half_type", **more):
    return {
        "type": kind,
        "lens": lens,
        "strides": strides,
        "sub_shapes": [],
        "dynamic_dimensions": [],
        **more,
    }


def key(name="hipblaslt", *, rank=2, with_c=False, **more):
    def matrix(lens, strides):
        return shape([1] * (rank - 2) + lens, [lens[0] * lens[1]] * (rank - 2) + strides, **more)

    out = matrix([64, 3072], [3072, 1])
    inputs = [matrix([64, 768], [768, 1]), matrix([768, 3072], [1, 768]), *[out] * with_c]
    workspace = [shape([256 << 20], [1], "uint8_type", **more)] * (name == "hipblaslt")
    return {"name": name, "problem": [*inputs, *workspace, out, out]}


def cache(*results, merge=None):
    return json.loads(exported("migraphx", *results, merge=merge and json.dumps(merge)).text)


def test_a_key_lists_the_inputs_the_placeholder_workspace_and_the_output_twice():
    assert cache(won(LAYER))[0] == [key(), 7]


def test_beta_adds_c_to_the_key():
    assert cache(won(LAYER.replace(beta=1.0)))[0] == [key(with_c=True), 7]


def test_without_a_captured_key_a_batch_gets_one_for_each_way_to_split_it():
    keys = [key for key, _ in cache(won(LAYER.replace(batch=6)))]
    assert [key["problem"][0]["lens"][:-2] for key in keys] == [[6], [1, 6], [2, 3], [3, 2], [6, 1]]


def test_rows_without_a_captured_key_come_with_a_warning_each_time():
    first = exported("migraphx", won(LAYER))
    again = exported("migraphx", won(LAYER), merge=first.text)
    assert "no key was captured for 1 problem" in first.warnings[0]
    assert again.warnings == first.warnings
    assert exported("migraphx", won(LAYER), like=[json.dumps([[key(rank=3), 0]])]).warnings == ()


def test_the_users_own_key_is_filled_in_and_other_entries_stay():
    theirs = key(rank=3, dyn_strides=[])
    assert cache(won(LAYER), merge=[MLIR, [theirs, 0]]) == [MLIR, [theirs, 7]]


def test_a_rocblas_entry_stays_and_shows_the_rank_of_ours():
    theirs = [key("rocblas", rank=4), -5]
    assert cache(won(LAYER), merge=[theirs]) == [theirs, [key(rank=4), 7]]


def test_a_new_key_has_the_fields_of_the_users_release():
    other = [key(with_c=True, dyn_strides=[]), 3]
    assert cache(won(LAYER), merge=[other])[:2] == [other, [key(dyn_strides=[]), 7]]


def test_a_cache_divided_by_device_changes_only_in_the_targets_part():
    other, ours = ({"gfx_name": "gfx942", "cu_count": count} for count in (80, 304))
    merged = cache(won(LAYER), merge=[[other, [[key(), 3]]], [ours, [MLIR]]])
    assert merged == [[other, [[key(), 3]]], [ours, [MLIR, *cache(won(LAYER))]]]


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (won(LAYER, index=0), "unfit"),
        (won(LAYER.replace(epilogue="bias")), "no_key"),
        (won(LAYER.replace(beta=1.0, in_place=True)), "no_key"),
        (won(Problem.linear(16, 16, 16, "f8e4m3fnuz")), "no_key"),
    ],
)
def test_what_migraphx_cannot_use_is_left_out(result, reason):
    assert reasons(exported("migraphx", result)) == [reason]


@pytest.mark.parametrize(
    "theirs",
    ["[[{", '{"a": 1}', "[" * 100_000, '[[{"gfx_name": "gfx950", "cu_count": 256}, []]]'],
    ids=["cut short", "other JSON", "deep", "another device"],
)
def test_a_file_that_cannot_be_kept_is_refused(theirs):
    with pytest.raises(NotExportable, match=r"not a MIGraphX problem cache|no part for"):
        exported("migraphx", won(LAYER), merge=theirs)
