from collections import Counter
from functools import partial

import pytest

from gemmtune.cache import Database
from gemmtune.model import Problem, Settings, Worker
from gemmtune.model.schedule import SWEEP_BUDGET_S
from tests.factories import MI300X

WORKER = Worker(id="worker", target=MI300X)


@pytest.fixture
def jobs(cli, tmp_path):
    """The command, on a database that knows one target and has no worker."""
    with Database(tmp_path / "db") as database:
        database.targets.add(MI300X)
    return partial(cli, "jobs", "--db", tmp_path / "db")


def test_a_job_is_submitted_with_its_options_and_says_that_nobody_works_on_it(jobs):
    submitted = jobs(
        "submit", "64x1x64", "--tokens", "1-3", "--priority", "7", "--workspace", "1MiB", "--json"
    )
    [job] = submitted.objects
    assert (job["state"], job["total"], job["priority"]) == ("queued", 3, 7)
    assert job["settings"]["workspace_bytes"] == 1 << 20
    assert "no live worker" in submitted.stderr


def test_jobs_are_listed_newest_first_and_by_state(jobs):
    older, newer = (jobs("submit", shape, "--json").objects[0]["id"] for shape in ("8x8x8", "9x9x9"))
    assert "cancelled" in jobs("cancel", older).stdout

    assert [job["id"] for job in jobs("--json").objects] == [newer, older]
    assert [job["id"] for job in jobs("list", "--state", "cancelled", "--json").objects] == [older]
    assert "queued (no worker)" in jobs("list", "--limit", "1").stdout


def test_watching_a_cancelled_job_fails(jobs):
    job_id = jobs("submit", "8x8x8", "--json").objects[0]["id"]
    jobs("cancel", job_id)
    assert "cancelled" in jobs("watch", job_id, status=1).stdout


def test_an_unknown_job_is_named(jobs):
    assert "nonesuch" in jobs("watch", "nonesuch", status=1).stderr


def test_waiting_follows_a_job_to_its_end_and_explains_failures(cli, tuning_server):
    table = "m,n,k,dtype\n21,5,21,f32\n21,5,21,bf16\n"
    options = ("--server", tuning_server.url, "--target", "cpu", "--budget", "0.02", "--wait", "--json")
    watched = cli("jobs", "submit", "-", *options, stdin=table, status=1)
    [job] = watched.objects
    assert (job["state"], job["done"], job["failed"]) == ("failed", 1, 1)
    assert "bf16 NN 21x5x21 is not supported" in watched.stderr


def test_a_sweep_gets_the_quick_budget_from_a_services_worker(cli, tuning_server):
    server = ("--server", tuning_server.url, "--target", "cpu", "--json")
    [job] = cli("jobs", "submit", "13x1x11", "--tokens", "graph", "--wait", *server).objects
    assert (job["state"], job["done"]) == ("done", 51)

    budgets = Counter(
        each["settings"]["budget_s"] for each in cli("list", "-m", 13, "-k", 11, *server).objects
    )
    assert budgets == {Settings().budget_s: 1, SWEEP_BUDGET_S: 50}


def test_a_budget_turns_the_quick_sweep_off(jobs, tmp_path):
    jobs("submit", "64x1x64", "--tokens", "graph", "--budget", "3")
    with Database(tmp_path / "db") as database:
        assert {database.queue.claim(WORKER).settings.budget_s for _ in range(51)} == {3}


def test_the_problem_options_reach_a_services_worker(cli, tuning_server):
    server = ("--server", tuning_server.url, "--target", "cpu", "--json")
    options = ("--batch", 2, "--epilogue", "relu-bias", "--alpha", 0.5, "--beta", 1, "--reduction", "precise")
    cli("jobs", "submit", "19x3x17", *options, "--budget", 0.02, "--wait", *server)

    [stored] = cli("list", "-m", 19, "-k", 17, *server).objects
    fields = {"batch": 2, "epilogue": "relu_bias", "alpha": 0.5, "beta": 1, "reduction": "precise"}
    assert Problem(**stored["problem"]).key == Problem(m=19, n=3, k=17, dtype="f32", **fields).key


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ("--tf32", {"dtype": "f32", "compute_type": "tf32"}),
        (
            "--dtype f8e4m3fnuz --scales row --out-dtype f16",
            {"dtype": "f8e4m3fnuz", "scale_a": "row", "scale_b": "row", "d_type": "f16"},
        ),
    ],
)
def test_the_options_for_a_gpus_types_are_queued(jobs, tmp_path, options, fields):
    jobs("submit", "64x16x64", *options.split())
    with Database(tmp_path / "db") as database:
        assert database.queue.claim(WORKER).problem.key == Problem(m=64, n=16, k=64, **fields).key


def test_a_files_winners_are_hints_for_the_workers_even_with_the_role_submit(cli, start_server, tmp_path):
    with Database(tmp_path / "db") as database:
        database.targets.add(MI300X)
        _, secret = database.tokens.create("ci", "submit")
    server = start_server("--no-worker", "--require-token", db=tmp_path / "db")
    winner = "GemmTunableOp_BFloat16_TN,tn_64_8_32_ld_32_32_64,Gemm_Hipblaslt_77,0.01\n"
    cli("jobs", "submit", "-", "--server", server.url, "--token", secret, stdin=winner)

    with Database(tmp_path / "db") as database:
        assert [hint.index for hint in database.queue.claim(WORKER).hints] == [77]
