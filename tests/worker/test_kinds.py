"""Runs, workers, retunes and verification where the Lt library has no kernel."""

from contextlib import closing

import pytest

from gemmtune.client.api import Api
from gemmtune.errors import Untunable
from gemmtune.model import Demand, Problem, Settings, Worker
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.schedule import Effort
from gemmtune.tuner.devices import Device, open_runtime
from gemmtune.tuner.providers import DISABLING_VARIABLE, Providers
from gemmtune.worker.retuning import Retune
from gemmtune.worker.run import Run
from gemmtune.worker.verifying import verify_results
from tests.cache.kinds import EXPERTS, without_lt_kernel
from tests.client.cpu import CPU
from tests.factories import H100, MI300X, TRITON_BUILD
from tests.support.waiting import eventually
from tests.worker.scripted import ScriptedTuner, demands, layer
from tests.worker.test_queue_worker import ending, working


def lacking_triton(reason="no_solution"):
    def refuse_groups(tuner, problem):
        if problem.groups:
            raise Untunable(reason, "nothing computes it")

    return ScriptedTuner(before=refuse_groups, refusals={"triton": "it is not installed"})


def test_a_run_leaves_them_to_the_devices_with_triton_and_tries_a_failure_there_again(database):
    def fail_once(tuner, problem):
        if len(tuner.calls) == 1:
            raise Untunable("out_of_memory", "no room")

    able, grouped = ScriptedTuner(before=fail_once, builds=[TRITON_BUILD]), map(EXPERTS.with_n, (8, 64, 512))
    run = Run(database, [lacking_triton(), able], demands(*grouped), Effort(Settings()))
    run.execute()
    assert (run.failed, len(run.solved), len(able.calls)) == ([], 3, 4)


def test_with_no_such_device_they_fail_and_the_rest_is_tuned(database):
    run = Run(database, [lacking_triton()], demands(EXPERTS, layer(1)), Effort(Settings()))
    run.execute()
    assert ([each.why for each in run.failed], len(run.solved)) == (["nothing computes it"], 1)


def test_a_worker_without_triton_leaves_the_job_open_for_a_later_install(database):
    [job] = database.jobs.request(MI300X, [EXPERTS])
    with working(database, tuner := lacking_triton()):
        eventually(lambda: database.jobs.get(job.id).blocked)

    assert len(tuner.calls) == 1
    assert "nothing computes it" in database.jobs.items(job.id)[0].error
    upgraded = Worker(id="ours", target=MI300X, providers=DeviceProviders(builds=[TRITON_BUILD]))
    assert database.queue.claim(upgraded).problem.key == EXPERTS.key


def test_so_does_a_real_one_for_the_token_counts_that_cublaslt_refuses(fake_h100, start_server):
    without_triton = {**fake_h100.variables(), DISABLING_VARIABLE: "triton,repack"}
    server = start_server("--device", "cuda:0", "--budget", "0.05", env=without_triton)
    refused, accepted = (
        Problem.linear(n, 256, 128, "fp8", scale_a="block2d", scale_b="block") for n in (7, 8)
    )
    with Api(server.url) as api:
        [worker] = eventually(api.workers.all)
        job = api.jobs.submit(worker.target.id, demands(refused, accepted))
        assert DISABLING_VARIABLE in eventually(lambda: api.jobs.get(job.id).blocked, poll_s=0.2)
        assert [item.state for item in api.jobs.items(job.id)] == ["queued", "done"]


@pytest.mark.parametrize(("reason", "providers"), [("too_large", "all"), ("no_solution", "lt")])
def test_it_still_fails_what_triton_would_not_mend(database, reason, providers):
    job = database.jobs.submit(MI300X, demands(EXPERTS), Settings(providers=providers))
    with working(database, lacking_triton(reason)):
        assert ending(database, job).error == "nothing computes it"


def test_a_retune_counts_what_failed_and_what_was_never_tuned_against_its_coverage(database):
    dense = EXPERTS.replace(groups=0)
    database.backup.restore([without_lt_kernel(EXPERTS, H100)])
    Run(database, [ScriptedTuner(H100)], demands(dense.with_n(128)), Effort(Settings())).execute()
    database.demand.record(H100.id, [Demand(problem=dense.with_n(256))])

    retune = Retune(database, [lacking_triton()], Effort(Settings()))
    retune.run.execute()

    assert [str(report.coverage) for report in retune.reports()] == ["25.0%"]


def test_verify_judges_the_generated_kernel_and_offers_no_fallback(database):
    database.results.add(without_lt_kernel(EXPERTS, CPU))
    with closing(Providers(Device("cpu"), open_runtime(Device("cpu")))) as providers:
        report = verify_results(database.results, [CPU], providers)
    [examined] = report.examined
    assert (examined.validity.reason, examined.falls_back, report.failed) == ("unavailable", False, True)
