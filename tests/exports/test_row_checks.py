"""What an export asks of the GPU, and what it makes of the answers. The rig's tests ask a real library."""

from dataclasses import dataclass, field

import pytest

from gemmtune.errors import Unfit, Untunable
from gemmtune.formats.exports.exporter import NotExportable
from gemmtune.model import Problem, Rejection, Settings
from gemmtune.model.checks import CHECK_VERSION
from tests.exports.samples import MIB, exported, fallback, like_for, reasons, rocm_validators, solution, won
from tests.factories import LAYER, MI300X

OVERRIDE = "hipblaslt-override"
WITHOUT_FALLBACK = ("tunableop", "aiter", "migraphx")
SMALL = Problem.linear(128, 64, 32, "bf16")
BMM = Problem(m=64, n=8, k=32, batch=3, dtype="f16")
FP8 = Problem.linear(2, 64, 32, "f8e4m3fnuz")


@dataclass
class ScriptedGpu:
    """`wrong` and `unsupported` are words in a problem's key. `ideal_bytes`, by index, is Stream-K's need."""

    wrong: str | None = None
    unsupported: str | None = None
    ideal_bytes: dict = field(default_factory=dict)
    unlisted: tuple = ()
    out_of_memory: bool = False
    checked: list = field(default_factory=list)
    target = MI300X

    def confirm(self, problem, solution):
        self.needed_bytes(problem, solution, 0)

    def is_listed(self, problem, solution):
        return solution.index not in self.unlisted

    def needed_bytes(self, problem, solution, offered_bytes):
        if self.unsupported and self.unsupported in problem.key:
            raise Unfit("unsupported", "not supported")
        ideal_bytes = self.ideal_bytes.get(solution.index, solution.workspace_bytes)
        return ideal_bytes if ideal_bytes <= offered_bytes else 0

    def check(self, problem, solution, workspace_bytes):
        self.checked.append(str(problem))
        if self.out_of_memory:
            raise Untunable("out_of_memory", "the device ran out of memory")
        is_wrong = self.wrong and self.wrong in problem.key and solution.index == 7
        return Rejection(solution=solution, reason="wrong_result", detail="D is off") if is_wrong else None


def export(name, *results, gpu, **options):
    return exported(name, *results, gpu=gpu, **{"like": like_for(name), **options})


def new(problem=SMALL, **changes):
    return won(problem, check_version=CHECK_VERSION, **changes)


@pytest.mark.parametrize(
    ("name", "problem", "word"),
    [
        ("tunableop", SMALL.replace(epilogue="bias"), "relu_bias"),
        ("tunableop", SMALL.replace(epilogue="bias"), "gelu_bias"),
        ("tunableop", BMM, "stride_a=0"),
        ("tunableop", BMM, "stride_b=0"),
        ("tunableop", BMM, "stride_d="),
        ("aiter", SMALL, "32x65x64"),
        ("aiter", SMALL.with_n(48), "32x33x64"),
        ("aiter", SMALL.with_n(16), "32x1x64"),
        ("aiter", SMALL, "ldb="),
        ("aiter", Problem.linear(8192, 64, 2048, "bf16"), "x8193x"),
        ("aiter", FP8, "scales=row"),
        ("migraphx", SMALL.replace(beta=1), "alpha"),
        (OVERRIDE, SMALL, "gelu_bias"),
        (OVERRIDE, SMALL, "ldd="),
        (OVERRIDE, SMALL.replace(epilogue="bias"), "beta"),
        (OVERRIDE, BMM, "stride_a=0"),
        (OVERRIDE, FP8, "scales=row"),
    ],
    ids=str,
)
def test_a_kernel_that_is_wrong_for_something_else_under_its_key_gets_no_row(name, problem, word):
    assert export(name, new(problem), gpu=ScriptedGpu()).rows
    made = export(name, new(problem), gpu=ScriptedGpu(wrong=word))
    assert (made.rows, reasons(made)) == (0, ["unfit"])
    assert word in made.left_out[0].detail
    assert "D is off" in made.left_out[0].detail


@pytest.mark.parametrize(("problem", "word"), [(SMALL, "lda="), (FP8, "bias")], ids=str)
def test_the_short_keys_of_an_older_pytorch_serve_more(problem, word):
    like = [rocm_validators("2.6.0")]
    assert export("tunableop", new(problem), gpu=ScriptedGpu(wrong=word)).rows == 1
    assert export("tunableop", new(problem), gpu=ScriptedGpu(wrong=word), like=like).rows == 0


def test_what_the_search_checked_is_not_launched_again_but_an_older_result_is():
    for_new, for_old = ScriptedGpu(), ScriptedGpu()
    export("tunableop", new(), gpu=for_new)
    export("tunableop", won(SMALL), gpu=for_old)
    assert for_new.checked == []
    assert [text.removeprefix(f"{SMALL} ") for text in for_old.checked] == [
        "alpha",
        "beta,in_place",
        "alpha beta,in_place",
    ]


def test_an_older_result_in_low_precision_is_checked_for_its_own_problem():
    assert export("tunableop", won(FP8), gpu=ScriptedGpu(wrong=str(FP8))).rows == 0


def test_a_row_is_checked_for_a_stored_problem_that_collides_with_it():
    misaligned = new(SMALL.replace(alignment=2), index=8)
    assert export("tunableop", new(), misaligned, gpu=ScriptedGpu(wrong="align=2")).rows == 0


@pytest.mark.parametrize(("name", "rows"), [("tunableop", 0), (OVERRIDE, 1)])
def test_a_kernel_need_not_support_all_that_its_key_serves_only_if_the_tool_falls_back(name, rows):
    gpu = ScriptedGpu(unsupported="gelu")
    assert export(name, new(SMALL.replace(epilogue="bias")), gpu=gpu).rows == rows
    assert not any("gelu" in text for text in gpu.checked)


def test_a_busy_gpu_fails_the_export_and_does_not_empty_the_file():
    with pytest.raises(NotExportable, match="could not be checked: the device ran out of memory"):
        export("aiter", new(), gpu=ScriptedGpu(out_of_memory=True))


def test_a_row_is_refused_if_its_kernel_failed_at_a_token_count_that_rounds_up_to_it():
    failed = Rejection(solution=solution(7), reason="wrong_result")
    fewer = new(SMALL.with_n(120), index=1, is_default=True, rejections=(failed,))
    made = export("aiter", new(), fewer, gpu=ScriptedGpu())
    assert made.rows == 0
    assert any(f"would also serve {fewer.problem}" in each.detail for each in made.left_out)


def test_a_winner_that_was_tuned_with_less_workspace_than_the_tools_default_has_gets_a_warning():
    assert not any("tuned with" in each for each in export(OVERRIDE, new(), gpu=ScriptedGpu()).warnings)
    cramped = export(OVERRIDE, new(settings=Settings(workspace_bytes=76)), gpu=ScriptedGpu())
    assert any("1 row tuned with far less workspace" in each for each in cramped.warnings)


@pytest.mark.parametrize(
    "gpu", [{"wrong": "alpha"}, {"ideal_bytes": {7: 100 * MIB}}, {"unlisted": [7]}], ids=str
)
def test_the_next_choice_stands_in_for_a_refused_winner(gpu):
    result = won(SMALL, alternatives=[fallback(solution(8), 0)])
    made = export("tunableop", result, gpu=ScriptedGpu(**gpu))
    assert ("Gemm_Hipblaslt_8," in made.text, made.left_out) == (True, ())


@pytest.mark.parametrize("name", WITHOUT_FALLBACK)
def test_a_substitute_that_the_tool_would_run_as_another_variant_gets_no_row(name):
    result = new(solution=solution(7, 300 * MIB), alternatives=[fallback(solution(8), 0)])
    made = export(name, result, gpu=ScriptedGpu(ideal_bytes={8: 10 * MIB}))
    assert (made.rows, reasons(made)) == (0, ["workspace"])
    assert "variant of it that takes 10 MiB" in made.left_out[0].detail


def test_a_kernel_that_the_library_does_not_list_is_unknown_to_pytorch_alone():
    made = export("tunableop", new(), gpu=ScriptedGpu(unlisted=[7]))
    assert "TENSILE_" in made.left_out[0].detail
    assert export("aiter", new(), gpu=ScriptedGpu(unlisted=[7])).rows == 1


@pytest.mark.parametrize("name", [*WITHOUT_FALLBACK, OVERRIDE])
def test_a_kernel_that_is_refused_now_leaves_an_earlier_export(name):
    earlier = exported(name, won(SMALL), like=like_for(name)).text
    made = export(name, won(SMALL), gpu=ScriptedGpu(wrong="bf16"), merge=earlier)
    assert (made.rows, made.kept) == (0, 0)
    assert "this export refuses it" in made.warnings[0]


@pytest.mark.parametrize(("name", "stays"), [*((name, False) for name in WITHOUT_FALLBACK), (OVERRIDE, True)])
def test_a_files_row_that_the_library_refuses_stays_only_if_the_tool_falls_back(name, stays):
    theirs = exported(name, won(LAYER, 8), like=like_for(name)).text
    made = export(name, new(), gpu=ScriptedGpu(unsupported="6144"), merge=theirs)
    assert (made.kept > 0, "6144" in made.text) == (stays, stays)
    assert any("not supported" in warning for warning in made.warnings)
