import json

import pytest

from gemmtune.formats.readers import Origin, ReadOptions, Unreadable, read_workload
from gemmtune.model import Demand
from tests import factories
from tests.formats.samples import LAYER, counts, problems, read, refusal

AITER = "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx"


def aiter_row(libtype="hipblaslt", index=5, shuffled=False):
    return f"gfx942,304,8,96,64,False,torch.bfloat16,torch.bfloat16,False,{shuffled},{libtype},{index}"


@pytest.mark.parametrize(
    ("header", "row", "problem"),
    [
        (AITER, aiter_row(), LAYER),
        (
            "M,N,K,bias,dtype,outdtype,scaleAB",
            "8,96,64,True,torch.float8_e4m3fn,torch.bfloat16,True",
            "f8e4m3 TN 96x8x64 bias",
        ),
        ("M,N,K,q_dtype_w", "8,96,64,torch.int8\t", "i8 TN 96x8x64"),
        ("B,M,N,K", "2, 8, 96, 64", f"{LAYER} batch=2"),
        ("M,N,K,solidx,remark", "96,8,64,5,fast", "f8e4m3fnuz TN 96x8x64"),
        ("m,n,k,a_t,b_t", "96,8,64,true,false", LAYER),
        ("M,N,K,transA", "96,8,64,T", LAYER),
        ("m,n,k,dtype,d_type", "96,8,64,f16,f32", "f16,f16,f32,f32 NN 96x8x64"),
        ("m,n,k,dtype,batch", "96,8,64,tf32", "f32 NN 96x8x64 compute=tf32"),
        ("Layer;M;N;K;Layout;Alpha", "up;96;8,0;64;tn;0,5", f"{LAYER} alpha"),
        ("name\tm\tn\tk", "\t4,096\t8\t1.28E+02", "bf16 NN 4096x8x128"),
        ('"m","n","k","note"', '"4,096",8,64,"a, b"', "bf16 NN 4096x8x64"),
        ("# m n k", "96  8 64", "bf16 NN 96x8x64"),
        ("| m | n | k |\n|---|---|---|", "| 96 | 8 | 64 |", "bf16 NN 96x8x64"),
    ],
)
def test_columns_show_whose_table_it_is(header, row, problem):
    assert problems(header, row) == [problem]


@pytest.mark.parametrize(
    "header", ["M,N,K", "M,N,K,remark", "b,m,n,k", "M,N,K,bias,dtype", "m,n,k,libtype,solidx"]
)
def test_a_table_that_could_be_either_is_asked_about(header):
    with pytest.raises(Unreadable, match=r"--table aiter .* --table gradlib .* --table blas"):
        read(header, "8,96,64")


@pytest.mark.parametrize(
    ("table", "problem"), [("aiter", LAYER), ("gradlib", "bf16 TN 8x96x64"), ("blas", "bf16 NN 8x96x64")]
)
def test_the_option_settles_it(table, problem):
    assert problems("M,N,K", "8,96,64", table=table) == [problem]


def test_only_hipblaslt_rows_of_aiter_are_winners():
    (winner,) = read(AITER, aiter_row("asm"), aiter_row("rocblas"), aiter_row(index=-1), aiter_row()).winners
    assert (winner.solution.index, winner.origin) == (5, Origin("hipblaslt", "gfx942", 304))


def test_aiters_file_names_give_a_missing_type(tmp_path):
    path = tmp_path / "a8w8_untuned_gemm.csv"
    path.write_text("M,N,K\n8,96,64\n")
    assert counts(read_workload(path, options=ReadOptions(table="aiter"))) == {"i8 TN 96x8x64": 1}


def test_options_fill_in_only_what_a_row_leaves_out():
    rows = ("m,n,k,dtype,trans", "1,2,3,,", "1,2,3,f64,NT")
    assert problems(*rows, dtype="half", trans="tn") == ["f16 TN 1x2x3", "f64 NT 1x2x3"]


def test_a_second_header_takes_over():
    assert counts(read("m,n,k", "1,2,3", "k,n,m", "1,2,3", "m,n,k", "1,2,3")) == {
        "bf16 NN 1x2x3": 2,
        "bf16 NN 3x2x1": 1,
    }


@pytest.mark.parametrize("note", ['"a, ""b"""', '5" wide', 'a,"two'])
def test_quotes_that_hide_no_cell_do_no_harm(note):
    assert problems("m,n,k,note,remark", f"96,8,64,{note}") == ["bf16 NN 96x8x64"]


@pytest.mark.parametrize(
    "label", ["Total", "TOTALS:", "Subtotal (attention)", "**Grand total**", "sum", "Average"]
)
def test_a_row_that_sums_up_others_is_left_out(label):
    workload = read("layer,m,n,k,trans", "sum_proj,96,8,64,TN", f"{label},192,16,128,")
    assert (counts(workload), workload.skipped) == ({LAYER: 1}, ())
    assert "sums up others" in workload.notes[-1]


@pytest.mark.parametrize("row", ["Total,,,,", "192,16,128,,Total", ",,,,total"])
def test_a_totals_label_may_be_in_any_column(row):
    assert problems("m,n,k,trans,layer", "96,8,64,TN,half of the total", row) == [LAYER]


UP, DOWN = "up,384,8,128,TN,20", "down,128,8,384,TN,20"


@pytest.mark.parametrize(
    "row",
    [
        "total,512,16,512,TN,40",
        "Total,512,8,512,TN,1",
        "TOTAL_ALL,512,16,512,TN,1",
        "Yhteensä,512,16,512,TN,40",
        ",512,16,512,,",
        "mean,256,8,256,TN,20",
        "max,384,8,384,TN,20",
        "mean,256.5,8,256,TN,20",
    ],
)
def test_a_summary_is_known_by_its_sizes(row):
    assert problems("layer,m,n,k,trans,calls", UP, DOWN, row) == ["bf16 TN 384x8x128", "bf16 TN 128x8x384"]


def test_subtotals_do_not_count_towards_the_total():
    rows = (UP, DOWN, ",512,16,512,,", "q,1,2,3,TN,1", "o,4,5,7,TN,1", ",5,7,10,,", ",517,23,522,,")
    assert len(problems("layer,m,n,k,trans,calls", *rows)) == 4


@pytest.mark.parametrize("name", ["total", "sum", "mean", "Max", "model.total.proj"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_layer_may_be_named_like_a_summary(name, place):
    rows = [UP, DOWN]
    rows.insert(place, f"{name},640,8,512,TN,20" if name.islower() else f"{name},64,8,64,TN,20")
    assert len(problems("layer,m,n,k,trans,calls", *rows)) == 3


def test_a_column_may_hold_the_word_sum():
    assert len(problems("m,n,k,op", "1,2,3,sum", "4,5,6,sum")) == 2


def test_a_totals_row_without_a_label_is_pointed_out():
    assert "4x6x8 is the sum" in read("m,n,k,dtype", "1,2,3,f16", "3,4,5,f16", "4,6,8,f16").notes[0]
    assert read("m,n,k,dtype", "1,1,1,f16", "2,2,2,f16", "3,3,3,f16").notes == ()


def test_a_misspelt_column_is_pointed_out():
    assert "not used: bacth" in read("m,n,k,bacth", "1,2,3,4").notes[0]


def test_two_columns_for_one_field_are_refused():
    with pytest.raises(Unreadable, match="two columns for batch"):
        read("m,n,k,batch,batch_count", "1,2,3,4,5")


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (("m,n,k", "4,096,8,64"), "does not have the 3 cells"),
        (("m;n;k", "1.000;8;64"), "could be thousands or a fraction"),
        (("m,n,k", "#REF!,8,64"), "m: '#REF!' is not a whole number"),
        (("m,n,k", "#96,8,64"), "passed over"),
        (("m,n,k", "-1,8,64"), "m: Input should be greater"),
        (("m,n,k", ",8,64"), "has no m"),
        (("m,n,k,calls", "1,8,64,-2"), "calls: must not be negative"),
        (("m,n,k,note,dtype", '1,8,64,"two'), "a quote is not closed"),
        (("m;n;k;note;dtype", '1;8;64;"a; ""b""'), "a quote is not closed"),
        (("96,8,64",), "no header"),
        ((AITER, aiter_row()[:18]), "does not have the 12 cells"),
        ((AITER, aiter_row(shuffled=True)), "not supported: a pre-shuffled weight"),
        (('{"m": 1, "n": 2',), "not valid JSON"),
        (('{"m": true, "n": 2, "k": 3}',), "m: 'True' is not a whole number"),
    ],
)
def test_a_bad_row_is_reported_with_its_reason(lines, why):
    assert why in refusal(*lines)


def test_deepbench_is_read_from_its_header_file():
    assert problems("    std::make_tuple(96, 8, 64, true, false),") == [LAYER]


@pytest.mark.parametrize(
    "document",
    [
        [{"m": 96, "n": 8, "k": 64}],
        [[96, 8, 64]],
        ["96x8x64"],
        {"shapes": {"toy": [[96, 8, 64]]}, "grid": [4, 4, 4], "tiles": [[1, 2, 3]]},
        {"toy": ["96x8x64"], "sampling": {"k": 5, "n": 1}},
        {"llama": [[96, 8, 64]]},
        {"llama": {"decode": [[96, 8, 64]]}, "tp": 2},
        {"up": [96, 8, 64], "model": "toy"},
        {"shapes": {"up": [96, 8, 64]}, "tp": 2},
        [{"name": "up", "shape": [96, 8, 64]}],
        {"M": 96, "N": "8", "K": 64.0},
        {"items": [{"problem": {"m": 96, "n": 8, "k": 64}}], "next": None},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_lists_take_the_usual_forms(document, indent):
    assert problems(json.dumps(document, indent=indent), trans="TN") == [LAYER]


@pytest.mark.parametrize(
    ("document", "what"),
    [
        ({"axes_dims_rope": [16, 56, 56]}, "this JSON is not a model's"),
        ({"sections": [16, 56, 56]}, "this JSON is not"),
        ({"image_mean": [123, 117, 104]}, "this JSON is not"),
        ({"widths": [128, 256, 512], "dropout": 0.1}, "this JSON is not"),
        ({"windows": [[2, 7, 7]], "depth": 4}, "this JSON is not"),
        ({"points": [[0.5, 100, 100]]}, "this JSON is not"),
        ({"palette": [[255, 1, 1]], "shapes": {"input": [3, 224, 224]}}, "this JSON is not"),
        ([{"shape": [3, 224, 224]}, {"problem": "What is 2 + 2?"}], "this JSON is not"),
        ({"tokenizer_class": "Toy", "bos_token": "<s>"}, "this is a tokenizer's config, not"),
        ({"do_sample": True, "eos_token_id": [128, 129, 130]}, "this is a generation config, not"),
        ({"name": "toy", "devDependencies": {}}, "this is an npm package.json, not"),
    ],
)
def test_other_json_is_refused_by_name(tmp_path, document, what):
    (path := tmp_path / "some.json").write_text(json.dumps(document, indent=2))
    with pytest.raises(Unreadable, match=f"some.json: {what}"):
        read_workload(path, "1x1x1")


def test_a_faulty_item_beside_a_gemm_is_reported():
    (skipped,) = read(json.dumps({"toy": [{"m": 1, "n": 2, "k": 3}, {"n": 2, "k": 3}]})).skipped
    assert skipped.why == "has no m"


@pytest.mark.parametrize("text", ["[]", '{"items": [], "next": null}'])
def test_an_empty_list_does_not_stop_other_sources(tmp_path, text):
    (path := tmp_path / "empty.json").write_text(text)
    assert len(read_workload(path, "1x1x1").demands) == 1


def test_recorded_demand_and_listed_results_are_workloads():
    lines = (
        Demand(problem=factories.LAYER, calls=4).model_dump_json(),
        factories.make_result().model_dump_json(),
    )
    assert read(*lines).demands == (Demand(problem=factories.LAYER, calls=5),)


def test_a_broken_first_line_of_json_lines_costs_only_itself():
    workload = read('{"m": 1, "n"', '{"m": 96, "n": 8, "k": 64}', trans="TN")
    assert (counts(workload), workload.skipped[0].where) == ({LAYER: 1}, "input:1")


def test_a_broken_json_document_names_the_place():
    with pytest.raises(Unreadable, match=r"not valid JSON.*line 2"):
        read('[{"m": 1,', "]")
