"""A little of everything that a database holds. The files in formats/ were dumped after `fill`."""

from gemmtune.model import Config, Guess, Solution, Timing
from tests.cache.helpers import TARGET, WORKER, demands, won_by
from tests.factories import H100, LAYER


def fill(db):
    """Returns the secret of its one active token."""
    finalists = (Timing(solution=Solution(index=2), time_us=1 / 3, samples_us=(0.1, 0.7)),)
    db.results.add(won_by(1, runners_up=finalists, notes=("naïve 'quotes' <b>",)))
    db.results.quarantine(db.results.add(won_by(2, day=1)).id, "NaNs")
    earlier = db.results.add(won_by(3, LAYER.with_n(1), day=9))
    db.results.add(won_by(4, LAYER.with_n(1), day=2))
    db.results.rollback(earlier.id)
    db.results.add(won_by(5, LAYER.with_n(2), verified=False))
    db.results.add(won_by(0, target=H100, solution=Solution(config=Config(id=66, tile=20))))
    db.guesses.add([Guess(problem=LAYER.with_n(4), backend="hipblaslt", solution=Solution(index=6))])
    db.demand.record_hits(TARGET, {LAYER.key: 70})
    db.demand.record_misses(TARGET, demands(4, calls=3))
    db.jobs.submit(TARGET, demands(128, 3, 4), priority=5)
    db.queue.claim(WORKER, lease_s=0)
    db.tokens.revoke(db.tokens.create("old", "admin")[0].id)
    return db.tokens.create("nodes", "worker")[1]
