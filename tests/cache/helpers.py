"""Short ways to say what the store tests need."""

from datetime import UTC, datetime, timedelta

from gemmtune.cache.connection import Sql
from gemmtune.model import Demand, Solution, Target, Worker
from gemmtune.model.pruning import PruneRequest
from tests.factories import LAYER, MI300X, make_result

TARGET = MI300X.id
UPGRADED = Target(**{**dict(MI300X), "id": "", "version": "100300"})
WORKER = Worker(id="first", host="node1", device="hip:0", target=MI300X)
OTHER_WORKER = Worker(id="second", host="node2", device="hip:0", target=MI300X)


def won_by(index, problem=LAYER, target=MI300X, *, day=0, **changes):
    """A result for the solution `index`, made on some day of 2026."""
    made = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
    solution = Solution(index=index, name=f"kernel_{index}")
    return make_result(problem, target, **{"solution": solution, "created_at": made, **changes})


def served_index(db, problem=LAYER, target=MI300X, **options):
    [result] = db.results.lookup(target.id, [problem], **options)
    return result and result.solution.index


def miss_reason(db, problem=LAYER, **options):
    assert served_index(db, problem, **options) is None
    return db.results.explain_misses(TARGET, [problem], **options)[0].reason


def demands(*token_counts, calls=1):
    return [Demand(problem=LAYER.with_n(n), calls=calls) for n in token_counts]


def prune(store, **request):
    shown = store.pruning.prune(PruneRequest(**request))
    done = store.pruning.prune(PruneRequest(**request, confirmation=shown.confirmation))
    assert (shown.done, done.done, done.targets) == (False, True, shown.targets)
    return done.targets


def execute(location, statement):
    """Change a database behind the store's back, such as to let time pass."""
    sql = Sql(location)
    with sql.write() as connection:
        connection.execute(statement)
    sql.close()
