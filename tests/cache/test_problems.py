import pytest
from sqlalchemy import select

from gemmtune.cache.problems import is_grouped, may_lack_lt_kernel
from gemmtune.model import Demand
from tests.cache.kinds import BLOCK_SCALED, EXPERTS
from tests.factories import LAYER, MI300X

KINDS = [
    LAYER,
    EXPERTS,
    EXPERTS.replace(groups=1),
    BLOCK_SCALED,
    BLOCK_SCALED.replace(scale_a="block", scale_b="block2d"),
    BLOCK_SCALED.replace(scale_a="row", scale_b="row"),
]


@pytest.mark.parametrize("problem", KINDS, ids=str)
def test_sql_and_the_model_agree_on_the_kind_of_a_problem(db, problem):
    db.jobs.submit(MI300X.id, [Demand(problem=problem)])
    [row] = db._sql.read(select(is_grouped, may_lack_lt_kernel))
    assert tuple(row) == (bool(problem.groups), problem.may_lack_lt_kernel)
