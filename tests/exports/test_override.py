import pytest

from gemmtune.formats.exports import NotExportable
from gemmtune.model import Problem
from tests.exports.samples import amd_target, exported, reasons, won

OVERRIDE = "hipblaslt-override"
HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index"
OURS = "T,N,1,6144,128,4096,bf16_r,bf16_r,bf16_r,f32_r"


def test_each_row_has_its_own_header_under_the_revision():
    batched = Problem(m=8, n=16, k=32, batch=3, dtype="f32", compute_type="tf32")
    assert exported(OVERRIDE, won(), won(batched, 8)).text == (
        f"Git Version: abc123\n{HEADER}\nN,N,3,8,16,32,f32_r,f32_r,f32_r,xf32_r,8\n{HEADER}\n{OURS},7\n"
    )


def test_an_empty_revision_keeps_its_space():
    debian = amd_target(revision="")
    assert exported(OVERRIDE, won(target=debian)).text.startswith("Git Version: \n")


def test_the_two_fp8_encodings_have_different_names():
    mixed = Problem(m=16, n=16, k=16, a_type="f8e4m3fnuz", b_type="f8e5m2")
    assert ",f8_fnuz_r,bf8_r,bf16_r,f32_r," in exported(OVERRIDE, won(mixed)).text


def test_index_0_is_reported_since_the_library_would_drop_it():
    assert reasons(exported(OVERRIDE, won(index=0))) == ["unfit"]


def test_merging_replaces_our_keys_and_keeps_other_rows_with_their_columns():
    other = f"{HEADER},us\nN,N,1,8,8,8,f16_r,f16_r,f16_r,f32_r,55,1.5\n"
    export = exported(OVERRIDE, won(), merge=f"Git Version: abc123\n    {HEADER}\n    {OURS},99\n{other}")
    assert export.text == f"Git Version: abc123\n{HEADER}\n{OURS},7\n{other}"
    assert (export.kept, export.replaced) == (1, 1)


def test_a_users_later_row_for_a_key_stays_as_the_librarys_second_choice():
    theirs = "Git Version: abc123\n" + "".join(f"{HEADER}\nN{OURS[1:]},{index}\n" for index in (5, 6))
    assert exported(OVERRIDE, won(), merge=theirs).text.startswith(theirs)


@pytest.mark.parametrize(
    ("theirs", "why"),
    [
        (f"Git Version: fff\n{HEADER}\n{OURS},99\n", "revision 'fff', not 'abc123'"),
        (f"Git Version: abc123\n{HEADER}\nT,N,1,6144\n", "row without 'n'"),
        ("my notes\n", "not a hipBLASLt override file"),
    ],
)
def test_a_file_that_cannot_be_kept_is_refused(theirs, why):
    with pytest.raises(NotExportable, match=why):
        exported(OVERRIDE, won(), merge=theirs)
