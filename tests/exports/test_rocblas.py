"""Rows for rocBLAS, in TunableOp's file and MIGraphX's. `tests/rocblas` exports with the real library."""

import json
from dataclasses import dataclass

import pytest

from gemmtune.errors import Unfit
from gemmtune.model import Problem, ProviderBuild, Rejection, Solution, Target
from gemmtune.tuner.rocblas.names import Build
from tests.exports.samples import (
    MIB,
    amd_target,
    exported,
    fallback,
    reasons,
    rocm_validators,
    withdrawn,
    won,
)
from tests.exports.test_migraphx import LAYER, key
from tests.factories import MI300X

KEY = "GemmTunableOp_Half_TN,tn_3072_64_768_ld_768_768_3072"
RACED = (ProviderBuild(name="rocblas", version="f00d"),)
LT_ROW, ROCBLAS_ROW = f"{KEY},Gemm_Hipblaslt_7,0.04", f"{KEY},Gemm_Rocblas_-50,0.03"


@dataclass
class Gpu:
    """It accepts all of hipBLASLt's solutions. `unfit` is why it refuses rocBLAS's for a key with `word`."""

    unfit: str | None = None
    word: str = ""
    is_wrong: bool = False
    target: Target = MI300X

    def confirm(self, problem, solution):
        self.needed_bytes(problem, solution, 0)

    def is_listed(self, problem, solution):
        return True

    def needed_bytes(self, problem, solution, offered_bytes):
        if self.unfit and solution.provider == "rocblas" and self.word in problem.key:
            raise Unfit(self.unfit, f"rocBLAS says {self.unfit}")
        return solution.workspace_bytes

    def check(self, problem, solution, workspace_bytes):
        if self.is_wrong and solution.provider == "rocblas":
            return Rejection(solution=solution, reason="wrong_result", detail="D is off")
        return None


def rocblas_won(problem=LAYER, index=-50, version="5.2.0.abc123", solution=(), **changes):
    name = Build(version, "f00d").name_of(index)
    best = Solution(**{"provider": "rocblas", "index": index, "name": name, **dict(solution)})
    return won(problem, best=fallback(best, time_us=30), providers=RACED, **changes)


def tunableop(*results, merge=None, **options):
    target = results[0].target
    validators = rocm_validators(target=target)
    merge = merge and f"{validators}{merge}\n"
    made = exported(
        "tunableop", *results, like=[validators], merge=merge, **{"gpu": Gpu(target=target), **options}
    )
    return [line for line in made.text.splitlines() if not line.startswith("Validator")], made


def migraphx(*results, merge=(), **options):
    options.setdefault("gpu", Gpu(target=results[0].target))
    made = exported("migraphx", *results, merge=json.dumps(merge), **options)
    return json.loads(made.text), made


@pytest.mark.parametrize("is_default", [False, True])
def test_tunableop_gets_rocblas_row_where_it_won(is_default):
    rows, made = tunableop(rocblas_won(is_default=is_default))
    assert (rows, made.left_out, made.warnings) == ([ROCBLAS_ROW], (), ())


def test_an_older_pytorchs_spelling_of_the_version_is_the_same_version():
    assert tunableop(rocblas_won(version="5.2.0-abc123"))[0] == [ROCBLAS_ROW]


def test_rocblas_takes_f64_where_hipblaslt_does_not():
    rows, made = tunableop(rocblas_won(Problem(m=8, n=8, k=8, dtype="f64")))
    assert (rows, made.left_out) == (["GemmTunableOp_double_NN,nn_8_8_8_ld_8_8_8,Gemm_Rocblas_-50,0.03"], ())


@pytest.mark.parametrize(
    ("changes", "options", "why"),
    [
        ({"version": "5.1.0.abc123"}, {}, "tuned with rocBLAS 5.1.0.abc123, and the tool has 5.2.0.abc123"),
        ({"index": 0}, {}, "rocBLAS's default won"),
        ({"solution": {"name": ""}}, {}, "which build"),
        ({"solution": {"lossy_reduction": True}}, {}, "atomics"),
        ({"solution": {"workspace_bytes": 129 * MIB}}, {}, "more workspace than 128 MiB"),
        (
            {"solution": {"workspace_bytes": MIB}},
            {"environ": {"HIPBLAS_WORKSPACE_CONFIG": ":16:8"}},
            "128 KiB",
        ),
        ({}, {"gpu": None}, "no GPU here can confirm it"),
        ({}, {"gpu": Gpu("renamed")}, "rocBLAS says renamed"),
        ({}, {"gpu": Gpu("unavailable")}, "rocBLAS says unavailable"),
        ({}, {"gpu": Gpu("unsupported", word="beta")}, "its row would also serve"),
        ({}, {"gpu": Gpu(is_wrong=True)}, "D is off"),
    ],
)
def test_the_lt_winner_stands_in_and_the_export_says_why(changes, options, why):
    rows, made = tunableop(rocblas_won(**changes), **options)
    [warning] = made.warnings
    assert rows == [LT_ROW]
    assert why in warning


def test_the_most_called_problem_decides_between_the_libraries():
    scaled = LAYER.replace(alpha=2)
    rows, made = tunableop(rocblas_won(calls=9), won(scaled, calls=1))
    assert (rows, reasons(made)) == ([ROCBLAS_ROW], ["collision"])
    assert tunableop(rocblas_won(calls=1), won(scaled, calls=9))[0] == [LT_ROW]


def test_a_solution_that_is_quarantined_for_another_problem_of_the_key_gets_no_row():
    other = withdrawn(rocblas_won(LAYER.replace(alpha=2)).model_copy(update={"solution": Solution(index=8)}))
    assert tunableop(rocblas_won(), other)[0] == [LT_ROW]


def test_the_files_rocblas_row_gives_way_only_to_a_search_that_raced_rocblas():
    theirs = f"{KEY},Gemm_Rocblas_-60,0.1"
    assert tunableop(won(LAYER), merge=theirs)[0] == [theirs]
    assert tunableop(won(LAYER, is_default=True, providers=RACED), merge=theirs)[0] == [theirs]
    assert tunableop(won(LAYER, providers=RACED), merge=theirs)[0] == [LT_ROW]
    assert tunableop(rocblas_won(), merge=theirs)[0] == [ROCBLAS_ROW]


def test_an_earlier_exports_row_goes_when_it_is_withdrawn_or_refused():
    assert tunableop(withdrawn(rocblas_won()), merge=ROCBLAS_ROW)[0] == []
    assert tunableop(rocblas_won(is_default=True), merge=ROCBLAS_ROW, gpu=Gpu(is_wrong=True))[0] == []
    rows, made = tunableop(rocblas_won(), merge=ROCBLAS_ROW, gpu=Gpu(is_wrong=True))
    assert (rows, made.kept, made.replaced) == ([LT_ROW], 0, 1)


def test_a_gpu_on_which_rocblas_would_use_hipblaslt_comes_with_a_warning():
    [warning] = tunableop(rocblas_won(target=amd_target(arch="gfx950")))[1].warnings
    assert "ROCBLAS_USE_HIPBLASLT=0" in warning


def test_migraphx_gets_a_row_for_each_library_and_is_told_which_it_reads():
    pairs, made = migraphx(rocblas_won(), merge=[[key(rank=3), 0]])
    assert pairs == [[key(rank=3), 7], [key("rocblas", rank=3), -50]]
    [warning] = made.warnings
    assert "MIGRAPHX_SET_GEMM_PROVIDER=rocblas" in warning


def test_on_gfx90a_migraphx_reads_rocblas_rows_unasked():
    result = rocblas_won(target=amd_target(arch="gfx90a:sramecc+:xnack-"))
    pairs, made = migraphx(result, merge=[[key("rocblas"), -60]])
    assert (pairs, made.warnings) == ([[key("rocblas"), -50], [key(), 7]], ())


def test_a_batch_that_migraphx_would_fold_for_rocblas_gets_no_such_row():
    pairs, made = migraphx(rocblas_won(LAYER.replace(batch=4, stride_a=0)))
    assert {key["name"] for key, _ in pairs} == {"hipblaslt"}
    assert "the nearest key stands for another problem" in made.warnings[-1]


def test_where_migraphx_sums_in_16_bits_its_rocblas_rows_are_left_alone():
    target, theirs = amd_target(arch="gfx1100"), [key("rocblas"), -60]
    pairs, made = migraphx(rocblas_won(target=target), merge=[theirs], gpu=Gpu("unsupported", target=target))
    assert pairs == [theirs, [key(), 7]]
    assert "16-bit sums" in made.warnings[-1]


@pytest.mark.parametrize(("unfit", "is_kept"), [(None, True), ("unavailable", True), ("unsupported", False)])
def test_migraphxs_own_rocblas_row_goes_if_this_rocblas_refuses_it(unfit, is_kept):
    theirs = [key("rocblas"), -60]
    assert (theirs in migraphx(won(LAYER), merge=[theirs], gpu=Gpu(unfit))[0]) == is_kept


@pytest.mark.parametrize("name", ["aiter", "hipblaslt-override"])
def test_other_formats_hold_the_lt_winner(name):
    assert exported(name, rocblas_won(), gpu=Gpu()) == exported(name, won(LAYER), gpu=Gpu())
