from contextlib import closing

import pytest

from gemmtune.tuner.devices import Device, open_runtime
from gemmtune.tuner.providers import Providers
from gemmtune.worker.verifying import verify_results
from tests.client.cpu import LAYER, tuned
from tests.factories import make_result


@pytest.mark.parametrize(
    ("other", "counts", "needs_retune", "failed"),
    [
        (make_result(LAYER), {"valid": 1, "stale": 1}, False, False),
        (make_result(LAYER.with_n(9)), {"valid": 1, "stale": 1}, True, True),
        (tuned(LAYER.with_n(9), "gone"), {"valid": 1, "invalid": 1}, False, True),
    ],
    ids=["stale but retuned", "stale", "invalid"],
)
def test_it_fails_for_an_invalid_result_or_one_not_yet_retuned(database, other, counts, needs_retune, failed):
    database.backup.restore([tuned(), other])
    with closing(Providers(Device("cpu"), open_runtime(Device("cpu")))) as providers:
        report = verify_results(database.results, database.targets.all(), providers)
    assert (report.counts, report.needs_retune, report.failed) == (counts, needs_retune, failed)
