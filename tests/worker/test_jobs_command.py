from functools import partial

import pytest

from gemmtune.cache import Database
from tests.factories import MI300X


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
