"""hipblasLtMatmul launches any index and crashes on a made-up algo, so `rebuild` has to refuse them."""

from random import Random

import pytest

from gemmtune.errors import LibraryError, Unfit, Untunable
from gemmtune.model import Config, Solution
from gemmtune.tuner.backends.hipblaslt.extension import load_extension
from gemmtune.tuner.devices import Device, open_library
from tests.hipblaslt.common import LAYER, WORKSPACE, bare, candidates, small
from tests.support.rig import GFX1201


def refusal(plan, solution, workspace_bytes=WORKSPACE):
    with pytest.raises(Unfit) as caught:
        plan.rebuild(solution, workspace_bytes)
    return caught.value.reason


@pytest.mark.parametrize("index", [None, -1, -(2**31), 2**31 - 1])
def test_an_index_that_does_not_exist_is_unknown(library, index):
    assert refusal(library.plan(LAYER), Solution(index=index, config=Config(id=1))) == "unknown"


def test_a_solution_for_other_types_or_transposes_is_unsupported(library):
    for other in (small(), small(dtype="f64", trans_b="N")):
        foreign = library.plan(other).default(WORKSPACE).solution
        assert refusal(library.plan(LAYER), foreign) == "unsupported"


def test_a_solution_for_other_sizes_is_unsupported(library):
    large = library.plan(LAYER.with_n(2**14))
    fitting = {solution.name for solution in candidates(large, 2**62)}
    unfit = [solution for solution in candidates(library.plan(LAYER)) if solution.name not in fitting]
    assert {refusal(large, solution, 2**62) for solution in unfit} == {"unsupported"}


def test_a_name_must_match_unless_it_is_empty(library):
    plan = library.plan(LAYER)
    first, second = candidates(plan)[:2]
    assert refusal(plan, Solution(index=first.index, name=second.name)) == "renamed"
    assert plan.rebuild(bare(second), WORKSPACE).solution == second


def test_the_library_says_how_much_workspace_is_needed_not_the_record(library):
    plan = library.plan(LAYER)
    hungry = max(candidates(plan), key=lambda solution: solution.workspace_bytes)
    lie = hungry.model_copy(update={"workspace_bytes": 0, "lossy_reduction": True})
    assert refusal(plan, lie, hungry.workspace_bytes - 1) == "workspace"
    assert plan.rebuild(lie, hungry.workspace_bytes).solution == hungry


def test_a_launch_that_cannot_be_right_raises(library):
    plan, memory = library.plan(LAYER), library.runtime.allocate(WORKSPACE)
    hungry = plan.rebuild(max(candidates(plan), key=lambda solution: solution.workspace_bytes), WORKSPACE)
    with pytest.raises(LibraryError, match="hipblasLtMatmul returned"):
        hungry.launch(*[memory] * 5, 16, 0)
    plan.close()
    with pytest.raises(LibraryError, match="hipblasLtMatmul returned"):
        hungry.launch(*[memory] * 5, WORKSPACE, 0)
    with pytest.raises(LibraryError, match="pointers have not been set"):
        library.plan(LAYER.replace(epilogue="bias")).default(0).launch(*[memory] * 5, 0, 0)
    library.runtime.free(memory)


def _default(problem):
    return open_library(Device("hip")).plan(problem).default(WORKSPACE).solution


def _verdicts(problem, solutions):
    """What `rebuild` says, as the first thing that the process asks of the library."""
    plan, verdicts = open_library(Device("hip")).plan(problem), []
    for solution in solutions:
        try:
            verdicts.append(plan.rebuild(solution, WORKSPACE).solution)
        except (Unfit, Untunable) as error:
            verdicts.append(error.reason)
    return verdicts


@pytest.fixture(scope="module")
def stored(rig):
    return rig.call(_default, small(), **GFX1201)


def test_a_new_process_rebuilds_a_stored_solution_and_survives_random_indices(rig, stored):
    wild = [Solution(index=index) for index in Random(0).sample(range(2 * stored.index), 8)]
    first, *others = rig.call(_verdicts, small(), [stored, *wild], **GFX1201)
    assert first == stored
    assert set(others) <= {"unknown", "unsupported"}


def test_another_architectures_solution_is_refused_though_the_library_finds_it(rig, stored):
    assert rig.call(_verdicts, small(), [stored]) == ["unsupported"]


def _candidates(problem):
    return candidates(open_library(Device("hip")).plan(problem))


def test_solutions_made_for_another_compute_unit_count_are_refused(rig):
    with rig.process(cus=110) as call:
        own = {solution.name for solution in call(_candidates, LAYER)}
        foreign = [solution for solution in rig.call(_candidates, LAYER) if solution.name not in own]
        assert set(call(_verdicts, LAYER, foreign)) == {"unsupported"}


def test_another_builds_solution_is_refused(newer_rig, stored):
    assert newer_rig.call(_verdicts, small(), [stored], **GFX1201)[0] in ("renamed", "unknown")


def test_index_zero_is_looked_up_like_any_other_and_never_means_the_default(library):
    assert refusal(library.plan(LAYER), Solution(index=0)) == "unsupported"


def test_an_architecture_without_kernels_has_no_solution_and_confirms_none(rig, stored):
    with rig.process(arch="gfx803") as call:
        assert call(_verdicts, small(), [stored]) == ["unknown"]
        with pytest.raises(Untunable, match=r"on gfx803.*no kernels for this architecture"):
            call(_default, small())


def test_the_default_is_found_under_an_override_file_that_has_the_problem(rig, tmp_path):
    with rig.process(**GFX1201) as call:
        revision, solution = call(_revision_and_last_candidate)
    (tmp_path / "override").write_text(
        f"Git Version: {revision}\n"
        "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index\n"
        f"T,T,1,200,40,1000,bf16_r,bf16_r,bf16_r,f32_r,{solution.index}\n"
    )
    override = {"HIPBLASLT_TUNING_OVERRIDE_FILE": tmp_path / "override"}
    assert rig.call(_default, small(), **override, **GFX1201) == solution


def _revision_and_last_candidate():
    library = open_library(Device("hip"))
    return library.target.revision, candidates(library.plan(small()))[-1]


def test_without_the_extension_the_heuristic_offers_the_same_solutions_unnamed(library):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gemmtune.tuner.backends.hipblaslt.extension._GET_NAME", "absent")
        patch.setattr("gemmtune.tuner.backends.hipblaslt.library.load_extension", _uncached_extension)
        plain = open_library(Device("hip")).plan(LAYER)
    full, unnamed = library.plan(LAYER), candidates(plain)
    assert {solution.name for solution in unnamed} == {""}
    assert {full.rebuild(solution, WORKSPACE).solution.name for solution in unnamed} == {
        solution.name for solution in candidates(full)
    }
    assert plain.rebuild(unnamed[-1], WORKSPACE).solution == unnamed[-1]
    assert refusal(plain, Solution(index=0)) == "unsupported"
    assert refusal(plain, full.default(WORKSPACE).solution) == "renamed"


def _uncached_extension(library, index):
    return load_extension.__wrapped__(library, index)
