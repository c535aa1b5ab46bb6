"""Runs and retunes on tuners that have providers beside `lt`, or lack them."""

import pytest

from gemmtune.cache import Database
from gemmtune.errors import GemmtuneError, Refused
from gemmtune.model import ProviderBuild, Settings, Worker
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.schedule import Effort
from gemmtune.worker.outcome import Solved, gain
from gemmtune.worker.retuning import Comparison, Retune
from gemmtune.worker.run import Run
from tests.factories import H100, MI300X, TRITON_BUILD, make_result, won_by_triton
from tests.worker.scripted import ScriptedTuner, demands, layer

NEWER = ProviderBuild(name="triton", version="3.7.0")


@pytest.fixture
def store():
    with Database() as database:
        yield database


def test_a_problem_is_tuned_once_more_for_each_new_provider_or_version(store):
    def how(*builds, providers="all"):
        effort = Effort(Settings(providers=providers))
        run = Run(store, [ScriptedTuner(builds=builds)], demands(layer(1)), effort)
        run.execute()
        return run.solved[0].how

    assert [how(), how(TRITON_BUILD, providers="lt")] == ["tuned", "cached"]
    assert [how(TRITON_BUILD), how(TRITON_BUILD), how()] == ["tuned", "cached", "cached"]
    assert [how(NEWER), how(NEWER)] == ["tuned", "cached"]


def test_a_named_provider_that_one_tuner_lacks_stops_the_run_with_the_reason(store):
    tuners = [ScriptedTuner(builds=[NEWER]), ScriptedTuner(refusals={"triton": "it is not installed"})]
    with pytest.raises(Refused, match="MI300X, the provider triton is not available, because it is not inst"):
        Run(store, tuners, demands(layer(1)), Effort(Settings(providers="triton")))


@pytest.mark.parametrize(("others", "name"), [([], None), ([make_result(target=H100)], "mi300x")])
def test_a_retune_redoes_the_targets_own_results_that_miss_a_provider(store, others, name):
    store.backup.restore([won_by_triton(layer(1)), won_by_triton(layer(2), providers=[NEWER]), *others])
    tuner = ScriptedTuner(builds=[NEWER])

    Retune(store, [tuner], Effort(Settings()), name).run.execute()

    assert tuner.problems == [layer(1)]
    with pytest.raises(GemmtuneError, match="misses a provider, so there is nothing to carry over"):
        Retune(store, [tuner], Effort(Settings()), name)


def test_so_does_a_retune_by_the_workers(store, cli):
    store.backup.restore([won_by_triton(layer(1)), won_by_triton(layer(2), providers=[NEWER])])
    store.workers.register(Worker(id="a", target=MI300X, providers=DeviceProviders(builds=[NEWER])))
    [job] = cli("jobs", "retune", "--to", "mi300x", "--json").objects
    assert (job["total"], job["queued"]) == (1, 1)


def test_gains_are_those_of_the_best():
    result = won_by_triton()
    assert gain([Solved(*demands(result.problem), result, "tuned")]) == 2.5
    comparison = Comparison(make_result(), result)
    assert (comparison.change, comparison.lt_change) == ("faster", "slower")
