import pytest

from gemmtune.formats.exports import NotExportable
from gemmtune.model import Problem
from tests.exports.samples import MIB, exported, fallback, reasons, solution, won
from tests.factories import LAYER

HEADER = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,"
    "libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw"
)
KEY = "gfx942,304,128,6144,4096,False,torch.bfloat16,torch.bfloat16,False,False"
OURS = f"{KEY},hipblaslt,7,0,40.0000,,0.0,161.06,1323.83"


def table(*rows):
    return "\n".join([HEADER, *rows, ""])


def test_m_counts_tokens_and_the_architecture_is_bare():
    assert exported("aiter", won()).text == table(OURS)


def test_an_fp8_layer_with_a_bias_says_so():
    made = exported("aiter", won(Problem.linear(16, 64, 32, "f8e4m3fnuz", bias=True)))
    assert ",16,32,64,True,torch.float8_e4m3fnuz,torch.bfloat16,True,False,hipblaslt," in made.text


def test_an_older_release_gets_its_own_columns():
    header = "M,N,K,bias,dtype,outdtype,scaleAB,cu_num,libtype,solidx,soltimes,kernelName\n"
    row = "128,6144,4096,False,torch.bfloat16,torch.bfloat16,False,304,hipblaslt,7,40.0000,\n"
    assert exported("aiter", won(), like=[header]).text == header + row


def test_rows_for_other_gpus_and_shuffled_weights_are_kept_beside_ours():
    others = [
        OURS.replace("gfx942,304", "gfx942,80"),
        OURS.replace("gfx942,304", "gfx950,304"),
        OURS.replace("False,hipblaslt", "True,hipblaslt"),
    ]
    made = exported("aiter", won(), merge=table(*others, OURS.replace(",7,", ",99,")))
    assert (made.text, made.kept, made.replaced) == (table(*others, OURS), 3, 1)


def test_cells_that_a_spreadsheet_respelled_are_recognised_and_written_as_aiter_reads_them():
    other = OURS.replace(",128,", ",2048,")
    saved = (
        table(OURS, other)
        .replace(",304,", ",304.0,")
        .replace(",4096,", ',"4,096",')
        .replace("False", "FALSE")
    )
    assert exported("aiter", won(), merge=saved).text == table(OURS, other)


def test_a_row_for_aiters_own_kernel_is_kept_unless_replacing_is_asked_for():
    theirs = table(f"{KEY},asm,5,13,7.9,_ZN5aiter,0.0,21.1,417.9")
    kept = exported("aiter", won(), merge=theirs)
    assert (kept.text, reasons(kept)) == (theirs, ["other_library"])
    assert exported("aiter", won(), merge=theirs, replace=True).text == table(OURS)


@pytest.mark.parametrize(
    "problem",
    [
        LAYER.replace(trans_a="N", lda=None),
        LAYER.replace(batch=2),
        LAYER.replace(beta=1.0),
        LAYER.replace(alpha=2.0),
        LAYER.replace(ldc=8192, ldd=8192),
        LAYER.replace(epilogue="gelu_bias"),
        Problem.linear(16, 16, 16, "i8"),
    ],
    ids=str,
)
def test_what_is_not_a_plain_linear_layer_has_no_key(problem):
    assert reasons(exported("aiter", won(problem))) == ["no_key"]


def test_a_kernel_for_row_scales_is_not_offered_to_a_key_that_also_means_scalar_ones():
    problem = Problem.linear(16, 64, 32, "f8e4m3fnuz", scale_a="row", scale_b="row")
    assert reasons(exported("aiter", won(problem))) == ["unfit"]


def test_a_kernel_that_needs_an_even_token_count_is_left_out_as_aiter_lends_rows():
    picky = solution(name="Cijk_MT64x64x32_AFEM1_AFEM2_ASEM1")
    assert reasons(exported("aiter", won(solution=picky))) == ["unfit"]


def test_the_row_that_serves_all_larger_token_counts_needs_no_workspace():
    result = won(LAYER.with_n(8192), solution=solution(7, MIB), alternatives=[fallback(solution(8), 0)])
    assert ",hipblaslt,8," in exported("aiter", result).text


def test_a_row_has_no_name_since_aiter_would_ignore_it_for_a_solutions():
    assert "Cijk" not in exported("aiter", won()).text


@pytest.mark.parametrize(
    ("theirs", "why"),
    [
        ("M,N,K,bias,dtype,outdtype,libtype,solidx,soltimes\n", "gradlib"),
        ("M,N,K,bias,dtype,outdtype,scaleAB\n", "no libtype and solidx"),
        (table(KEY), "does not match its header"),
        (table(OURS.replace(",4096,", ",4.096,")), "thousands or a fraction"),
        ("my notes\n", "not an AITER table"),
    ],
)
def test_a_file_that_cannot_be_kept_is_refused(theirs, why):
    with pytest.raises(NotExportable, match=why):
        exported("aiter", won(), merge=theirs)
