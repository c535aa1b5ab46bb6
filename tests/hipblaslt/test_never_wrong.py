"""Each way in which a kernel has been wrong, injected into the kernel that would otherwise win."""

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Settings
from tests.hipblaslt.common import EXHAUSTIVE, WORKSPACE, honest_result, rejection_of, small


@pytest.mark.parametrize(
    ("fault", "changes", "symptom"),
    [
        ("wrong=0.03", {}, ", not "),
        ("wrong=1e-4", {"dtype": "f32"}, ", not "),
        ("one_wrong=1", {"m": 3000, "k": 64}, ", not "),
        ("unwritten", {}, "left unwritten"),
        ("unwritten=0", {}, "left unwritten"),
        ("unwritten", {"beta": 1, "in_place": True}, ", not "),
        ("k_tail", {}, ", not "),
        ("k_tail", {"dtype": "i8"}, ", not "),
        ("k_tail", {"dtype": "f8e4m3"}, ", not "),
        ("k_tail", {"m": 16, "k": 300_001}, ", not "),
        ("ignores_alpha", {"alpha": 1.001, "beta": 1}, ", not "),
        ("ignores_alpha", {}, "with alpha 2 and beta 2"),
        ("low_precision=16", {}, ", not "),
        ("overrun=2", {}, "outside its buffers, after D"),
        ("overrun=-2", {}, "outside its buffers, before D"),
    ],
)
def test_a_faulty_winner_is_caught_and_replaced(tuner, inject, fault, changes, symptom):
    honest = honest_result(tuner, **changes)
    inject(f"{fault}@{honest.solution.name}")
    result = tuner.tune(honest.problem, EXHAUSTIVE)
    rejection = rejection_of(honest.solution, result)
    assert rejection.reason == "wrong_result"
    assert symptom in rejection.detail
    assert result.verified
    assert result.solution.name != honest.solution.name


def test_a_wrong_default_is_neither_the_reference_nor_the_baseline(tuner, inject):
    honest = honest_result(tuner)
    inject(f"wrong@{honest.default_solution.name}")
    result = tuner.tune(honest.problem, EXHAUSTIVE)
    assert rejection_of(honest.default_solution, result).reason == "wrong_result"
    assert (result.solution, result.is_default, result.speedup) == (honest.solution, False, 1)
    assert "default was rejected" in " ".join(result.notes)


def test_kernels_that_are_all_wrong_in_the_same_way_give_no_result(tuner, inject):
    inject("wrong@")
    with pytest.raises(Untunable) as caught:
        tuner.tune(small(), EXHAUSTIVE)
    assert caught.value.reason == "wrong_result"


def test_a_dropped_term_is_caught_though_the_sums_are_in_f16(new_tuner):
    problem = small(dtype="f16", compute_type="f16", m=128, n=16, k=8192, trans_a="N", trans_b="N")
    with new_tuner(faults="k_tail@") as tuner, pytest.raises(Untunable) as caught:
        tuner.tune(problem, Settings(budget_s=0.3))
    assert caught.value.reason == "wrong_result"


def test_output_past_2_gib_is_covered(new_tuner):
    # Padding puts the last column past 2 GiB without the cost of computing all that lies before it.
    # With one solution and no workspace to try again with, those 2 GiB are read only once.
    problem = small(dtype="f64", m=64, n=65, k=8, ldd=2**22)
    unwritten = pytest.raises(Untunable, match=r"D\[0, 64\] .* left unwritten")
    with new_tuner(faults=f"unwritten={2**31}@") as tuner, unwritten:
        tuner.tune(problem, Settings(workspace_bytes=0))


def test_an_understated_workspace_is_stored_as_all_that_was_allowed(tuner, inject):
    honest = honest_result(tuner)
    inject(f"workspace@{honest.solution.name}")
    result = tuner.tune(honest.problem, EXHAUSTIVE)
    assert (result.solution.name, result.solution.workspace_bytes) == (honest.solution.name, WORKSPACE)
    assert result.within(0).solution.name != honest.solution.name


def test_an_unchecked_result_says_so(tuner, inject):
    inject("wrong@")
    result = tuner.tune(small(), EXHAUSTIVE.model_copy(update={"verify": False}))
    assert (result.verified, result.error) == (False, None)


def test_atomic_sums_are_off_unless_asked_for_or_the_default_has_them(rig, new_tuner, tmp_path):
    # Debian ships no such kernel, so those that split K are renamed into them.
    for file in (rig.path / "lib/hipblaslt/library").iterdir():
        if "_DD_" in file.name and file.name.endswith("gfx90a.dat"):
            (tmp_path / file.name).write_bytes(file.read_bytes().replace(b"_GSUAMB_", b"_GSUASB_"))
        else:
            (tmp_path / file.name).symlink_to(file)
    with new_tuner(HIPBLASLT_TENSILE_LIBPATH=tmp_path) as tuner:
        # Of the two f64 solutions, the default is the plain one for the first and splits K for the second.
        for problem, default_is_lossy in (
            (small(dtype="f64"), False),
            (small(dtype="f64", m=16, n=16), True),
        ):
            for policy, allowed in (("any", True), ("precise", False), ("default", default_is_lossy)):
                result = tuner.tune(problem.replace(reduction=policy), EXHAUSTIVE)
                assert result.default_solution.lossy_reduction == default_is_lossy
                assert [r.reason for r in result.rejections] == ([] if allowed else ["lossy_reduction"])
                assert any(timing.solution.lossy_reduction for timing in result.runners_up) == allowed
