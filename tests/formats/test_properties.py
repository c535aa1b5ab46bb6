import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.formats.readers import Unreadable
from gemmtune.model import Demand, Problem
from tests.formats.samples import LOGGED, PROFILED, TUNED, counts, read, traced

LINES = [LOGGED, TUNED, "3x4x5", '{"m": 1, "n": 2, "k": 3}', "noise", "rocblas-bench -f gemv -m 1"]
FILES = [
    *LINES,
    PROFILED,
    traced(),
    "gfx,M,N,K,dtype,libtype,solidx\ngfx942,1,2,3,torch.half,hipblaslt,4",
    "Tests:\n- function: {matmul: *half_precision}\n  matrix_size: [{M: 1..2}]",
    '{"hidden_size": 8,\n"num_attention_heads": 2, "quantization_config": {"quant_method": "fp8"}}',
    '[[{"name": "rocblas", "problem": [{"type": "half_type", "lens": [1, 1], "strides": [1, 1]}]}, 1]]',
]


@st.composite
def problems(draw):
    sizes = {name: draw(st.integers(2, 5000)) for name in "mnk"}
    packed = Problem(
        **sizes,
        dtype=draw(st.sampled_from(["f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2fnuz", "i8"])),
        trans_a=draw(st.sampled_from("NT")),
        trans_b=draw(st.sampled_from("NT")),
        batch=draw(st.integers(1, 9)),
        alpha=draw(st.sampled_from([1, -2])),
        beta=draw(st.sampled_from([0, 1])),
        epilogue=draw(st.sampled_from(["none", "bias", "relu", "gelu_bias"])),
        scale_b=draw(st.sampled_from([None, "row"])),
    )
    padded = {f"ld{x}": getattr(packed, f"ld{x}") + draw(st.sampled_from([0, 8])) for x in "abcd"}
    strides = {
        "stride_a": draw(st.sampled_from([None, 0])),
        "stride_b": None,
        "stride_c": None,
        "stride_d": None,
    }
    return packed.replace(**padded, **strides)


@settings(max_examples=60)
@given(problems(), st.integers(0, 10**12))
def test_a_problem_survives_json_a_table_and_a_command(problem, calls):
    fields = {**problem.model_dump(exclude_none=True), "calls": calls}
    table = ",".join(fields), ",".join(map(str, fields.values()))
    command = "hipblaslt-bench " + " ".join(f"--{name} {value}" for name, value in fields.items())
    assert read(json.dumps(fields)).demands == read(*table).demands == (Demand(problem=problem, calls=calls),)
    assert read(command).demands[0].problem == problem


@settings(max_examples=60)
@given(st.lists(st.sampled_from(LINES), max_size=30), st.randoms())
def test_every_line_is_a_call_or_is_reported_in_any_order(lines, random):
    workload = read("1x1x1", *lines)
    assert sum(counts(workload).values()) + sum(skip.count for skip in workload.skipped) == 1 + len(lines)
    assert counts(read("1x1x1", *random.sample(lines, len(lines)))) == counts(workload)


@settings(max_examples=200)
@given(st.sampled_from(FILES), st.data(), st.text(',-:[]{}"*\\ \n0159.eT', max_size=4) | st.text(max_size=3))
def test_a_damaged_file_gives_problems_or_a_sentence(file, data, inserted):
    start = data.draw(st.integers(0, len(file)))
    damaged = file[:start] + inserted + file[start + data.draw(st.integers(0, 8)) :]
    with suppress(Unreadable):
        workload = read(damaged)
        assert workload.demands
        assert all(line.isprintable() for line in workload.report())
