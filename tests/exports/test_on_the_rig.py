"""From a log to an override file that the real hipBLASLt obeys, and on through an upgrade of the library."""

import io
import re
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from types import SimpleNamespace

import pytest

from gemmtune.cli import main
from gemmtune.client.api import Api
from gemmtune.model import Result
from tests.support.cli import Outcome
from tests.support.rig import read_launches

# The application is hipblaslt-bench, which shares no code with gemmtune. Keyed by m.
CALLS = {
    256: "-m 256 -n 32 -k 512 -r f32_r",
    512: "-m 512 -n 1 -k 256 -r f32_r --bias_vector",
    128: "-m 128 -n 48 -k 64 -r f32_r --batch_count 3 --beta 1",
}
OVERRIDE = ("export", "--format", "hipblaslt-override")


def run_command(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Outcome(stop.value.code, stdout.getvalue(), stderr.getvalue())


def run_application(rig, folder, m, **settings):
    """Its line in hipBLASLt's log, and the virtual microseconds of the kernels that it launched."""
    log, launches = folder / "call.log", folder / "launches.tsv"
    launches.unlink(missing_ok=True)
    logging = {"HIPBLASLT_LOG_MASK": 32, "HIPBLASLT_LOG_FILE": log, "log": launches}
    rig.bench(f"{CALLS[m]} --transA T -i 1 -j 0 --rotating 0", **logging, **settings)
    kernels = [launch for launch in read_launches(launches) if launch.kernel.startswith("Cijk")]
    return log.read_text(), sum(launch.virtual_ns for launch in kernels) / 1000


def assert_override_takes_effect(rig, override, results):
    tuned = [result for result in results if not result.is_default]
    assert len(tuned) >= 2
    for result in tuned:
        line, time_us = run_application(
            rig, override.parent, result.problem.m, HIPBLASLT_TUNING_OVERRIDE_FILE=override
        )
        assert int(re.search(r"--solution_index (\d+)", line)[1]) == result.solution.index
        # The stand-in's time is a hash of the kernel and its grid, so it identifies what was launched.
        assert time_us == pytest.approx(result.time_us, abs=0.002)
        assert time_us < result.default_time_us


def results_of(outcome):
    return [Result.model_validate(line, extra="ignore") for line in outcome.expecting(0).objects]


@pytest.fixture(scope="module")
def node(rig, tmp_path_factory):
    """A machine with the older library, on which the application's log has been tuned."""
    folder = tmp_path_factory.mktemp("node")
    log = folder / "application.log"
    log.write_text("".join(run_application(rig, folder, m)[0] for m in CALLS))
    with rig.process(GEMMTUNE_DB=folder / "results.db") as call:
        gemmtune = partial(call, run_command)
        results = results_of(gemmtune("tune", log, "--exhaustive", "--json"))
        yield SimpleNamespace(gemmtune=gemmtune, db=folder / "results.db", results=results)


def test_the_library_launches_the_tuned_kernel_for_each_row(rig, node, tmp_path):
    [report] = node.gemmtune(*OVERRIDE, "-o", tmp_path / "override.txt", "--json").expecting(0).objects
    assert report["confirmed"]
    assert_override_takes_effect(rig, tmp_path / "override.txt", node.results)


def test_a_pod_leaves_out_the_rows_that_its_own_library_refuses(node, start_server, tmp_path):
    honest, other = [result for result in node.results if not result.is_default][:2]
    renamed = other.solution.model_copy(update={"name": "Cijk_of_another_build"})
    wrong_type = honest.problem.replace(trans_a="N", lda=None)
    server = start_server()
    with Api(server.url) as api:
        lies = [
            other.model_copy(update={"solution": renamed}),
            honest.model_copy(update={"problem": wrong_type}),
        ]
        api.backup.restore([honest, *lies])
    outcome = node.gemmtune(*OVERRIDE, "--server", server.url, "-o", tmp_path / "pod.txt", "--json")
    [report] = outcome.expecting(0).objects
    assert [omission["reason"] for omission in report["left_out"]] == ["unfit", "unfit"]
    assert (report["rows"], report["target"]["id"]) == (1, honest.target.id)


def test_after_an_upgrade_export_refuses_until_the_results_are_retuned(node, newer_rig, tmp_path):
    override = tmp_path / "override.txt"
    node.gemmtune(*OVERRIDE, "-o", override).expecting(0)
    before = override.read_text()
    with newer_rig.process(GEMMTUNE_DB=node.db) as call:
        gemmtune = partial(call, run_command)
        assert {line["status"] for line in gemmtune("verify", "--json").expecting(1).objects} == {"stale"}
        assert "gemmtune retune" in gemmtune(*OVERRIDE, "-o", override).expecting(1).stderr
        assert override.read_text() == before

        gemmtune("retune", "--exhaustive").expecting(0)
        [report] = gemmtune(*OVERRIDE, "-o", override, "--json").expecting(0).objects
        retuned = results_of(gemmtune("list", "--target", report["target"]["id"], "--json"))
    assert report["kept"] == 0
    assert_override_takes_effect(newer_rig, override, retuned)

    node.gemmtune(*OVERRIDE, "-o", tmp_path / "old.txt").expecting(0)
    assert (tmp_path / "old.txt").read_text() == before
