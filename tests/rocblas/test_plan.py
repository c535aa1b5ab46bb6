"""Listing, confirming and launching. `make test-rocblas` runs these on the real library too."""

import os
import pickle
from contextlib import contextmanager
from pathlib import Path

import pytest

from gemmtune.errors import Unfit, Untunable
from gemmtune.tuner.confirmation import confirm
from gemmtune.tuner.rocblas.names import build_of
from gemmtune.tuner.runner import Rejected
from tests.hipblaslt.common import LAYER, WORKSPACE, candidates
from tests.rocblas.common import DEFAULT, indexed, runner_for, small
from tests.support.rig import read_launches


def refusal(plan, solution, workspace_bytes=WORKSPACE):
    with pytest.raises(Unfit) as caught:
        plan.rebuild(solution, workspace_bytes)
    return caught.value.reason


def launches():
    return read_launches(Path(os.environ["FAKEHIP_LOG"]))


@contextmanager
def injected(fault):
    file = Path(os.environ["FAKEHIP_FAULTS"])
    file.write_text(fault)
    try:
        yield
    finally:
        file.unlink()


def test_the_default_comes_first_then_the_hints_then_the_rest(providers):
    plan = providers.plan("rocblas", small())
    default, *rest = listed = candidates(plan)
    assert default.name == plan.default(WORKSPACE).solution.name
    assert len({each.kernel for each in listed}) == len({str(each) for each in listed}) == len(listed)

    hints = [rest[-1], indexed(rest[-2].index), indexed(123456789), indexed(None)]
    space = pickle.loads(pickle.dumps(plan.space(WORKSPACE, hints, exhaustive=False)))
    assert list(iter(space.propose, None)) == [default, rest[-1], rest[-2], *rest[:-2]]


def test_another_builds_solution_is_refused_and_is_no_hint(providers):
    plan = providers.plan("rocblas", small())
    own = candidates(plan)[-1]
    assert confirm(plan, own, WORKSPACE).solution.matches(own)
    assert build_of(own).digest == providers.others["rocblas"].version
    other = indexed(own.index, name=build_of(own)._replace(digest="0" * 16).name_of(own.index))
    assert refusal(plan, other) == "renamed"
    assert candidates(plan, hints=[other]) == candidates(plan)


@pytest.mark.parametrize("index", [-1, -2, -5, -(10**9), 10**9, -(2**31), 2**31 - 1])
def test_an_index_that_is_not_listed_is_refused(providers, index):
    """rocBLAS's own flag passes the first two, and before 5.0 every negative one."""
    assert refusal(providers.plan("rocblas", small()), indexed(index)) == "unsupported"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"trans_a": "N", "trans_b": "T", "lda": 104, "ldb": 48, "ldd": 112},
        {"alpha": 2, "beta": 0.5, "ldc": 128, "ldd": 96},
        {"beta": 1, "in_place": True},
    ],
    ids=str,
)
def test_its_numbers_pass_the_check(providers, changes):
    with runner_for(providers, small(**changes)) as runner:
        for solution in (DEFAULT, candidates(providers.plan("rocblas", small(**changes)))[-1]):
            checked = runner.check(solution, other_scalars=True)
            assert checked.error <= checked.tolerance


def test_what_rocblas_cannot_express_has_no_solution(imitated):
    kinds = [
        {"epilogue": "bias"},
        {"epilogue": "relu"},
        {"dtype": "f8e4m3"},
        {"dtype": "f8e4m3", "scale_a": "none", "scale_b": "none"},
        {"compute_type": "tf32"},
        {"dtype": "f16", "c_type": "f32", "d_type": "f16", "beta": 1},
        {"batch": 2, "batch_mode": "pointer_array"},
        {"lda": 2**31},
    ]
    for changes in kinds:
        with pytest.raises(Untunable, match="not supported by rocBLAS") as caught:
            imitated.others["rocblas"].plan(small(**changes))
        assert caught.value.reason == "no_solution"


def test_a_solution_that_is_hipblaslts_is_not_offered(imitated):
    plan = imitated.plan("rocblas", small())
    assert sorted(each.index for each in candidates(plan)) == [-22, -21, -20, 0]
    assert refusal(plan, indexed(7)) == "unsupported"


def test_a_workspace_that_rocblas_does_not_report_is_found(imitated):
    plan = imitated.plan("rocblas", small())
    needs = {
        index: plan.rebuild(indexed(index), WORKSPACE).solution.workspace_bytes for index in (0, -20, -21)
    }
    assert needs == {0: 4096, -20: 0, -21: 4096}
    assert plan.rebuild(indexed(-21), 3072).solution.workspace_bytes == 3072
    assert refusal(plan, indexed(-21), 2048) == "workspace"


def test_only_a_solution_that_needs_atomics_is_lossy(imitated):
    assert [each.index for each in candidates(imitated.plan("rocblas", small())) if each.lossy_reduction] == [
        -22
    ]
    with runner_for(imitated, small()) as runner:
        assert runner.check(indexed(-22)).solution.lossy_reduction


def test_the_default_is_refused_where_an_override_file_changes_it(imitated):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH", "overrides.csv")
        assert refusal(imitated.plan("rocblas", small()), DEFAULT) == "renamed"


@pytest.mark.parametrize(
    "changes",
    [
        {"dtype": "bf16"},
        {"dtype": "f16"},
        {"dtype": "f16", "d_type": "f32"},
        {"dtype": "f64"},
        {"dtype": "i8"},
        {"dtype": "bf16", "batch": 3},
        {"dtype": "f16", "batch": 3, "stride_a": 0, "stride_d": 4000, "beta": 1},
        {"n": 1},
    ],
    ids=str,
)
def test_each_kind_is_timed_and_checked(real, changes):
    with runner_for(real, small(**changes)) as runner:
        for solution in candidates(real.plan("rocblas", small(**changes)))[:3]:
            assert runner.screen(solution, None, True).time_us >= 10
            checked = runner.check(solution)
            assert checked.error <= checked.tolerance


@pytest.mark.parametrize("problem", [LAYER, small(m=4096, n=1, k=4096)], ids=str)
def test_every_candidate_launches_within_the_workspace_that_it_reports(real, problem):
    plan, runtime = real.plan("rocblas", problem), real.lt.runtime
    a, b, d, workspace = (runtime.allocate(128 << 20) for _ in range(4))
    before = len(launches())
    kernels = [plan.rebuild(solution, WORKSPACE) for solution in candidates(plan)]
    assert len(launches()) == before
    for kernel in kernels:
        kernel.launch(a, b, d, d, workspace, kernel.solution.workspace_bytes, 0)
    assert len({launch.kernel for launch in launches()[before:]}) > 100
    for pointer in (a, b, d, workspace):
        runtime.free(pointer)


def test_a_solution_is_refused_with_less_than_its_workspace(real):
    plan = real.plan("rocblas", LAYER)
    solutions = (plan.rebuild(each, WORKSPACE).solution for each in candidates(plan)[1:])
    needy = next(each for each in solutions if each.workspace_bytes)
    assert plan.rebuild(needy, needy.workspace_bytes).solution == needy
    assert refusal(plan, needy, needy.workspace_bytes - 256) == "workspace"


def test_a_solution_for_other_types_is_refused(real):
    theirs = candidates(real.plan("rocblas", small(dtype="f16")))[1]
    assert refusal(real.plan("rocblas", small()), theirs) == "unsupported"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        *((kind, "wrong_result") for kind in ("wrong", "one_wrong", "unwritten", "k_tail", "overrun")),
        ("launch_fails", "launch_failed"),
    ],
)
def test_an_injected_fault_is_caught_in_that_solution_alone(real, fault, reason):
    faulty, sound = candidates(real.plan("rocblas", small(dtype="bf16")))[1:3]
    with injected(f"{fault}@rocblas({faulty.index})"), runner_for(real, small(dtype="bf16")) as runner:
        with pytest.raises(Rejected) as caught:
            runner.check(faulty)
        assert caught.value.reason == reason
        assert runner.check(sound).solution.matches(sound)
