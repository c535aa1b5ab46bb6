"""A stored solution is confirmed by the library, or refused with its reason."""

from contextlib import closing
from random import Random

import pytest

from gemmtune.errors import Unfit
from gemmtune.model import Config, Solution
from tests.cublaslt.common import (
    LAYER,
    LAYER_NAME,
    VOCABULARY,
    VOCABULARY_NAME,
    WORKSPACE,
    config_of,
    small,
    solution_of,
)
from tests.cublaslt.fake.machine import machine
from tests.cublaslt.fake.recordings import recording

DEFAULT = {"id": 66, "tile": 396, "custom": 3, "stages": 35, "cluster": 7}
SPLIT = Solution(config=Config(id=24, tile=18, split_k=2, reduction=2))
SPLIT_BYTES = 25_731_584


def changed(**values):
    return Solution(config=Config(**DEFAULT | values))


@pytest.mark.parametrize(("problem", "name"), [(LAYER, LAYER_NAME), (VOCABULARY, VOCABULARY_NAME)], ids=str)
def test_a_recorded_configuration_is_rebuilt_with_its_workspace_and_launched(library, problem, name):
    rows = Random(0).sample(sorted(recording(name).rows.items()), 200)
    memory = library.runtime.allocate(WORKSPACE)
    with closing(library.plan(problem)) as plan:
        for config, row in rows:
            kernel = plan.rebuild(solution_of(config), WORKSPACE)
            assert config_of(kernel.solution) == config
            assert kernel.solution.workspace_bytes == row.workspace_bytes
            assert kernel.solution.lossy_reduction == (config.reduction in (1, 4))
            kernel.launch(memory, memory, memory, memory, memory, WORKSPACE, 0)
    library.runtime.free(memory)
    assert list(machine.launches) == [config for config, _ in rows]


@pytest.mark.parametrize(
    ("problem", "solution", "reason"),
    [
        pytest.param(LAYER, Solution(index=7, name="Cijk_made_up"), "unknown", id="hipBLASLt's"),
        pytest.param(LAYER, changed(id=2**31 - 1), "unknown", id="no such algorithm"),
        pytest.param(VOCABULARY, changed(), "unknown", id="an algorithm for other types"),
        pytest.param(LAYER, changed(cluster=7 + 2**16), "unknown", id="a value that wraps in 16 bits"),
        pytest.param(LAYER, changed(tile=99_999), "unsupported", id="no such tile"),
        pytest.param(LAYER, changed(split_k=-7), "unsupported", id="no such split"),
        pytest.param(LAYER, changed(swizzle=1), "unsupported", id="no such swizzle"),
        pytest.param(LAYER, changed(inner_shape=1), "unsupported", id="no such inner shape"),
        pytest.param(LAYER.replace(lda=769), changed(), "unsupported", id="an odd leading dimension"),
        pytest.param(LAYER.replace(alignment=8), changed(), "alignment", id="poorly aligned pointers"),
        pytest.param(LAYER, changed().model_copy(update={"name": "algo66"}), "renamed", id="another name"),
    ],
)
def test_an_unfit_solution_is_refused(library, problem, solution, reason):
    with closing(library.plan(problem)) as plan, pytest.raises(Unfit) as caught:
        plan.rebuild(solution, WORKSPACE)
    assert caught.value.reason == reason


def test_just_enough_alignment_will_do(library):
    with closing(library.plan(LAYER.replace(alignment=16))) as plan:
        assert plan.rebuild(changed(), 0).solution.name == "algo66_tile396_custom3_stages35_cluster7"


def test_the_workspace_is_the_librarys_figure_and_not_the_stored_one(library):
    with closing(library.plan(VOCABULARY)) as plan:
        assert plan.rebuild(SPLIT, SPLIT_BYTES).solution.workspace_bytes == SPLIT_BYTES
        with pytest.raises(Unfit, match="needs 25,731,584 bytes") as caught:
            plan.rebuild(SPLIT, SPLIT_BYTES - 1)
    assert caught.value.reason == "workspace"


def test_summing_in_place_loses_nothing_when_the_output_is_as_wide_as_the_sums(library):
    in_place = Solution(config=Config(id=24, tile=18, split_k=2, reduction=1))
    for d_type, lossy in (("f16", True), ("f32", False)):
        with closing(library.plan(small(d_type=d_type))) as plan:
            assert plan.rebuild(in_place, WORKSPACE).solution.lossy_reduction == lossy
