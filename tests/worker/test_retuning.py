import pytest

from gemmtune.model import Demand, Settings, Target
from gemmtune.model.schedule import Effort
from gemmtune.worker.retuning import Retune
from tests.factories import H100, MI300X, make_result
from tests.worker.scripted import ScriptedTuner, layer

UPGRADED = Target(**{**dict(MI300X), "id": "", "version": "100300"})
USUAL = Effort(Settings())


@pytest.mark.parametrize(("name", "old_target"), [(None, MI300X), ("h100", H100)])
def test_the_old_target_has_the_same_device_unless_another_is_named(database, name, old_target):
    database.backup.restore([make_result(target=MI300X), make_result(target=H100)])
    assert Retune(database, [ScriptedTuner(UPGRADED)], USUAL, name).old_target == old_target


def test_the_report_compares_each_problem_and_weighs_them_by_calls(database):
    old_times_us = {1: 20, 2: 40, 3: 160}  # the scripted tuner's winners all take 40 us
    database.backup.restore(make_result(layer(n), time_us=time_us) for n, time_us in old_times_us.items())
    database.demand.record(MI300X.id, [Demand(problem=layer(3), calls=3), Demand(problem=layer(1), calls=2)])
    retune = Retune(database, [ScriptedTuner(UPGRADED)], USUAL)
    assert retune.reports() == []

    retune.run.execute()
    [report] = retune.reports()
    assert report.target == UPGRADED
    changes = [(each.new.problem.n, each.change) for each in report.comparisons]
    assert changes == [(3, "faster"), (1, "slower"), (2, "same")]
    assert report.counts == {"faster": 1, "slower": 1, "same": 1}
    assert report.speedup == pytest.approx((3 * 160 + 2 * 20 + 40) / (6 * 40))
