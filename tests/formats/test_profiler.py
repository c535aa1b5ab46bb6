"""Profiler traces as GPUs and older versions write them. Real ones are in test_profiler_with_pytorch.py."""

import gzip
import io
import json
import tracemalloc
from itertools import chain, repeat

import pytest

from gemmtune.formats.readers import Limits, TooLarge, Unreadable, read_within, read_workload
from gemmtune.formats.readers.json_stream import MAX_ITEM_BYTES, stream_items
from gemmtune.model.coverage import BLOCK_SCALES
from tests.formats.samples import LAYER, counts, problems, read

FP8 = "c10::Float8_e4m3fn"
NONE = ("", [], [], "")


def tensor(*shape, kind="c10::BFloat16", transposed=False):
    strides = [1, shape[0]] if transposed else [*shape[1:], 1][: len(shape)]
    return kind, list(shape), strides, ""


def scalar(value, kind="Scalar"):
    return kind, [], [], str(value)


def event(name, *arguments, ts=0, dur=10, tid=1, cat="cpu_op", link=None):
    names = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
    details = dict(zip(names, zip(*arguments, strict=True), strict=False)) | {"External id": link}
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": details}


def layer(kind="c10::BFloat16", tokens=8, **more):
    return event(
        "aten::mm", tensor(tokens, 64, kind=kind), tensor(64, 96, kind=kind, transposed=True), **more
    )


def trace(*events, **header):
    return json.dumps({**header, "traceEvents": events})


def fp8_call(name, *rest):
    return event(name, tensor(8, 256, kind=FP8), tensor(256, 384, kind=FP8, transposed=True), *rest)


def scales(*shapes, kind="float"):
    return [tensor(*shape, kind=kind) for shape in shapes]


def by_recipe(of_a, of_b):
    lists = [
        (("TensorList", [[1]], [[1]], ""), scalar([x], "ScalarList"), scalar([0], "ScalarList"))
        for x in (of_a, of_b)
    ]
    return list(chain(*lists))


@pytest.mark.parametrize(
    "data",
    [
        trace(layer()).encode(),
        gzip.compress(trace(layer(), note="ran hipblaslt-bench -m 4").encode()),
        json.dumps([layer()], indent=1).replace("\n", "\r\n").encode("utf-16"),
        trace(None, 3, {"name": 4}, layer(cat="python_function"), layer(ts=None)).encode(),
    ],
    ids=range(4),
)
def test_a_trace_is_known_by_its_content(data):
    assert counts(read(data)) == {LAYER: 1}


@pytest.mark.parametrize(
    ("call", "modes"),
    [
        (
            fp8_call("aten::_scaled_mm", *scales((8, 2), (2, 3)), NONE, NONE, scalar(15)),
            " scales=block2d,block",
        ),
        (
            fp8_call("aten::_scaled_mm", *scales((8, 2), (2, 384)), NONE, NONE, scalar(15)),
            " scales=block,block",
        ),
        (fp8_call("aten::_scaled_mm_v2", *by_recipe(4, 5), NONE, scalar(15)), " scales=block2d,block"),
        (fp8_call("aten::_scaled_mm", tensor(384), scalar(15), *scales((), ()), NONE), " bias"),
    ],
)
def test_scales_are_told_by_their_shapes_or_recipes(call, modes):
    assert problems(trace(call)) == [f"f8e4m3 TN 384x8x256{modes}"]


@pytest.mark.parametrize(
    "call",
    [
        fp8_call("aten::_scaled_mm", *scales((8, 8), (384, 8), kind="c10::Float8_e8m0fnu")),
        fp8_call("aten::_scaled_mm_v2", *by_recipe(3, 3), NONE, scalar(15)),
    ],
)
def test_mx_scales_are_counted_but_not_tuned(call):
    (left_out,) = read(trace(call, layer(ts=20))).untunable
    assert (left_out.kind, left_out.flops) == (BLOCK_SCALES, 2 * 8 * 256 * 384)


@pytest.mark.parametrize(("header", "padding"), [({}, " ldd=104"), ({"hip_runtime_version": 7}, "")])
def test_grouped_fp8_has_padded_rows_except_on_rocm(header, padding):
    weights, offsets = (FP8, [4, 64, 100], [6400, 1, 64], ""), tensor(4, kind="int")
    call = event(
        "aten::_scaled_grouped_mm", tensor(8, 64, kind=FP8), weights, *scales((8,), (4, 100)), offsets
    )
    assert problems(trace(call, **header)) == [f"f8e4m3 TN 100x5..8x64{padding} groups=4 scales=row,row"]


@pytest.mark.parametrize("order", [list, reversed])
def test_the_parts_of_a_product_do_not_count_whichever_is_listed_first(order):
    whole = event(
        "aten::_int_mm", tensor(8, 64, kind="signed char"), tensor(64, 96, kind="signed char"), dur=30
    )
    events = [whole, layer(ts=1, dur=5), layer(ts=2, dur=5, tid=2), layer(ts=7, dur=5), layer(ts=30)]
    assert counts(read(trace(*order(events)))) == {"i8 NN 96x8x64": 1, LAYER: 2}


def test_another_librarys_operator_is_untunable_unless_it_calls_pytorchs():
    calls = (event("aiter::gemm_a16w16", dur=30), layer(ts=1), event("_C::cutlass_scaled_mm", ts=40))
    workload = read(trace(*calls, event("fbgemm::permute", ts=60), event("c10d::comm_all", ts=80)))
    assert counts(workload) == {LAYER: 1}
    assert [each.kind for each in workload.untunable] == [
        "_C::cutlass_scaled_mm, which has kernels of its own"
    ]


def test_what_the_compiler_calls_does_not_count():
    compiling = event("_compile.compile_inner (dynamo_timed)", dur=30, cat="user_annotation")
    assert counts(read(trace(compiling, layer(ts=1), layer(ts=40)))) == {LAYER: 1}


@pytest.mark.parametrize(("link", "compute"), [(1, " compute=tf32"), (2, "")])
def test_only_a_products_own_kernel_shows_tf32(link, compute):
    kernel = event("sm90_xmma_gemm_f32f32_tf32f32_f32_tn", cat="kernel", link=link)
    events = (layer("float", link=1), event("aten::convolution", ts=20, link=2), kernel)
    assert problems(trace(*events)) == [f"f32 TN 96x8x64{compute}"]


def test_replayed_graphs_are_pointed_out():
    assert "replays GPU graphs" in read(trace(layer(), event("cudaGraphLaunch", cat="cuda_runtime"))).notes[0]


def test_a_trace_of_kernels_alone_says_how_to_capture():
    with pytest.raises(Unreadable, match=r"no call of .*record_shapes=True.* CPU"):
        read(trace(event("nvjet_tst_64x64", cat="kernel")))


def test_a_trace_that_is_cut_short_is_read_as_far_as_it_goes():
    workload = read(trace(layer(), layer(ts=20))[:-30])
    assert counts(workload) == {LAYER: 1}
    assert "cut short or damaged" in workload.notes[0]


def test_a_trace_that_breaks_before_its_products_says_only_that():
    with pytest.raises(Unreadable, match=r"out of range\) after 0 events") as refused:
        read('{"traceEvents": [{"ts": 1e999999999999999999999}]}')
    assert "record_shapes" not in str(refused.value)


@pytest.mark.parametrize("value", ['["]", ' * 100, "1" * 5000], ids=["deep", "digits"])
def test_json_that_would_harm_the_parser_is_refused(value):
    with pytest.raises(Unreadable, match="nested too deeply, or has a number that is too long"):
        read(f'{{"traceEvents": [{value}')


def test_brackets_in_strings_are_no_nesting_wherever_a_piece_ends():
    items = ["\\", '"' + "[" * 40, {"a": ""}]
    assert list(stream_items(json.dumps(items), None)) == items


def test_an_endless_event_is_refused():
    with pytest.raises(TooLarge, match="one item"):
        list(stream_items(chain(['["'], repeat("x" * (MAX_ITEM_BYTES // 4), 5)), None))


@pytest.mark.parametrize("kind", ["float", "c10::Half"])
@pytest.mark.parametrize("limits", [Limits(max_problems=2), Limits(max_bytes=100)])
def test_the_limits_hold(kind, limits):
    text = trace(*(layer(kind, tokens, ts=20 * tokens) for tokens in (1, 2, 3)))
    with pytest.raises(TooLarge):
        read_within(limits, [io.BytesIO(text.encode())], None)


def test_a_trace_is_not_held_in_memory():
    text = trace(*({**layer(ts=20 * step), "stack": "x" * 20_000} for step in range(1500)))
    stream = io.BytesIO(text.encode())
    tracemalloc.start()
    workload = read_workload(stream)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts(workload) == {LAYER: 1500}
    assert peak_bytes < len(text) / 3
