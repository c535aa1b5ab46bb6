import json

import pytest

from gemmtune.formats.readers import Origin
from tests.formats.samples import counts, problems, read


def shape(lens, strides, dtype="half_type"):
    return {"type": dtype, "lens": lens, "strides": strides, "sub_shapes": []}


X, W, Y = shape([8, 64], [64, 1]), shape([64, 96], [1, 64]), shape([8, 96], [96, 1])
BATCHED = shape([3, 8, 64], [512, 64, 1]), shape([3, 64, 96], [0, 96, 1])
BATCHED_Y = shape([3, 8, 96], [768, 96, 1])


def entry(name, inputs, output, solution=0):
    workspace = [shape([1 << 28], [1], "uint8_type")] if name == "hipblaslt" else []
    return [{"name": name, "problem": [*inputs, *workspace, output, output]}, solution]


@pytest.mark.parametrize(
    ("pair", "problem"),
    [
        (entry("hipblaslt", (X, W), Y), "f16 TN 96x8x64"),
        (entry("rocblas", (X, W, Y), Y), "f16 TN 96x8x64 beta"),
        (entry("hipblaslt", BATCHED, BATCHED_Y), "f16 NN 96x8x64 batch=3 stride_a=0"),
        (entry("rocblas", BATCHED, BATCHED_Y), "f16 NN 96x24x64"),
    ],
)
def test_row_major_shapes_become_the_problem_that_the_library_sees(pair, problem):
    assert problems(json.dumps([pair])) == [problem]


def test_other_entries_are_reported_and_the_rest_is_read():
    pairs = [[{"name": "gpu::mlir_op", "problem": "conv"}, None], entry("hipblaslt", (X,), Y)]
    workload = read(json.dumps([*pairs, entry("hipblaslt", (X, W), Y)]))
    assert counts(workload) == {"f16 TN 96x8x64": 1}
    assert [(skip.where, skip.kind) for skip in workload.skipped] == [
        ("input, entry 1", "not supported"),
        ("input, entry 2", "not understood"),
    ]


def test_winners_are_the_libraries_choices_on_the_device_that_they_are_filed_under():
    pairs = [
        entry(name, (X, W), Y, index) for name, index in (("hipblaslt", 0), ("rocblas", 3), ("hipblaslt", 7))
    ]
    rocblas, winner = read(json.dumps([[{"gfx_name": "gfx942", "cu_count": 304}, pairs]])).winners
    assert (rocblas.solution.provider, rocblas.solution.index) == ("rocblas", 3)
    assert (winner.solution.index, winner.origin) == (7, Origin("hipblaslt", "gfx942", 304))
