"""Which solutions are tried, and in what order."""

import pickle

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Solution
from gemmtune.tuner.backends.hipblaslt import names
from gemmtune.tuner.backends.hipblaslt.space import TilingSpace
from gemmtune.tuner.devices import Device, open_library
from tests.hipblaslt.common import LAYER, WORKSPACE, bare, candidates, small


def test_the_default_comes_first_and_equal_solutions_come_once(library):
    plan = library.plan(LAYER)
    found = candidates(plan)
    assert found[0] == plan.default(WORKSPACE).solution
    assert len({solution.name for solution in found}) == len(found) > 100


def test_every_candidate_is_rebuilt_as_it_was_listed(library):
    found = candidates(library.plan(LAYER))
    plan = library.plan(LAYER)
    assert [plan.rebuild(solution, WORKSPACE).solution for solution in found] == found


def test_a_workspace_limit_removes_exactly_those_that_need_more(library):
    plan = library.plan(LAYER)
    roomy = candidates(plan)
    limit_bytes = max(solution.workspace_bytes for solution in roomy) // 2
    fitting = {solution.name for solution in roomy if solution.workspace_bytes <= limit_bytes}
    assert {solution.name for solution in candidates(plan, limit_bytes)} == fitting
    assert plan.default(0).solution.workspace_bytes == 0


def test_a_bias_epilogue_has_candidates_before_there_is_a_bias(library):
    assert len(candidates(library.plan(LAYER.replace(epilogue="bias")))) > 100


def test_tf32_falls_back_on_the_heuristic_where_the_support_check_refuses_everything(library):
    problem = small(dtype="f32", compute_type="tf32")
    found = candidates(library.plan(problem))
    assert found
    assert [library.plan(problem).rebuild(solution, WORKSPACE).solution for solution in found] == found


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"dtype": "f8e4m3fnuz"}, "no FNUZ fp8"),
        ({"dtype": "i8", "epilogue": "bias"}, "no kernel for these types"),
        ({"beta": 1, "c_type": "f32", "d_type": "bf16"}, "C and D must have the same type"),
        ({"dtype": "f8e4m3", "scale_a": "row"}, "both A and B"),
        ({"batch": 2, "batch_mode": "pointer_array"}, "no pointer-array batches"),
        ({"dtype": "f16", "compute_type": "f16", "alpha": 1e9}, "must fit in f16"),
    ],
)
def test_what_the_library_lacks_is_explained(library, changes, why):
    with pytest.raises(Untunable, match=f"not supported by hipBLASLt.*{why}") as caught:
        library.plan(small(**changes)).default(WORKSPACE)
    assert caught.value.reason == "no_solution"


def test_hints_follow_the_default_whether_named_or_bare(library):
    plan = library.plan(LAYER)
    usual = candidates(plan)
    nonsense = [Solution(index=-1), Solution(name="made up"), Solution()]
    hinted = candidates(plan, hints=[*nonsense, usual[-1], bare(usual[-2])])
    assert hinted[:3] == [usual[0], usual[-1], usual[-2]]
    assert set(hinted) == set(usual)


def test_a_space_survives_pickling(library):
    plan = library.plan(LAYER)
    space = pickle.loads(pickle.dumps(plan.space(WORKSPACE, [], exhaustive=False)))
    assert list(iter(space.propose, None)) == candidates(plan)


def _few_candidates(hints=()):
    return candidates(open_library(Device("hip")).plan(small(trans_a="N", dtype="i8")), hints=hints)


def test_a_hint_from_another_build_brings_its_tiling_forward(rig, newer_rig):
    older = rig.call(_few_candidates, arch="gfx1201")
    hint = older[-1]
    newer = newer_rig.call(_few_candidates, [hint], arch="gfx1201")
    assert hint.name not in {solution.name for solution in newer}
    assert names.tiling(newer[1].name) == names.tiling(hint.name) != names.tiling(newer[0].name)


def _made_up(index, rows):
    return Solution(index=index, name=f"Cijk_MT{rows}x64x32_GSU1_GSUAMB_WGM{index}")


def test_untried_tilings_come_nearest_first():
    far, near, nearest = _made_up(1, 256), _made_up(2, 64), _made_up(3, 32)
    space = TilingSpace([_made_up(0, 16)], [far, near, nearest], [])
    assert list(iter(space.propose, None))[1:] == [nearest, near, far]


def test_the_fastest_tiling_is_used_up_before_slower_ones():
    field = [_made_up(index, 16 << index % 5) for index in range(100)]
    space, order = TilingSpace(field[:1], field[1:], []), []
    while solution := space.propose():
        order.append(solution)
        space.learn(solution, 10 if "MT256x" in solution.name else 20)
    assert sum("MT256x" in solution.name for solution in order[:30]) == 20
    assert sorted(order, key=lambda solution: solution.index) == field


@pytest.mark.parametrize(
    ("parameters", "workspace_bytes", "atomic"),
    [
        ("GSU4_GSUAMB_SK0", 64, False),
        ("GSU4_GSUAMBSK_SK0", 64, False),
        ("GSU1_GSUASB", 0, False),
        ("GSU4_GSUASB", 64, True),
        ("GSUn1_GSUASB", 0, True),
        ("GSU4_GSUAAD", 0, True),
        ("GSU4", 64, False),
        ("GSU4", 0, True),
        ("GSU0_GSUAMB_SK3_SKA0", 64, False),
        ("GSU0_GSUAMB_SK3_SKA1", 0, True),
    ],
)
def test_atomic_sums_are_read_from_the_name(parameters, workspace_bytes, atomic):
    assert names.sums_with_atomics(f"Cijk_MT64x64x32_{parameters}_WGM8", workspace_bytes) == atomic


def test_solutions_of_a_custom_kernel_are_not_taken_for_twins():
    assert not names.is_complete("Custom_Cijk_Alik_Bljk_BBS_MT256x256x64_GSU1_gfx942")
    assert names.is_complete("Cijk_Alik_Bljk_BBS_MT256x256x64_GSU1_WGM8")
