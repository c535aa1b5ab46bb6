"""A fleet is upgraded one machine at a time, so either side of the service may be the older one."""

import pytest

from tests.released.comparison import assert_kept
from tests.released.helpers import BACKUP, LISTING, MI300X_ID, SCRIPTS, in_order, rows_of, run_commands


@pytest.fixture(scope="module", params=["released programs, today's service", "today's, released service"])
def fleet(request, released, today, tmp_path_factory):
    """One copy of gemmtune, and the URL of the other's service, for which only the first one tunes."""
    programs, service = (released, today) if request.param.startswith("released") else (today, released)
    with (
        service.server(tmp_path_factory.mktemp("fleet"), "--no-worker", "--budget", "0.05") as server,
        programs.started("worker", "--server", server.url, "--device", "cpu") as worker,
    ):
        yield programs, server.url
        worker.terminate()
        _, log = worker.communicate(timeout=60)
        assert worker.returncode == 0, log
        assert "Traceback" not in log + server.log()


def test_a_clients_miss_is_tuned_served_run_and_quarantined(fleet):
    programs, url = fleet
    assert programs.python(SCRIPTS / "use_service.py", url) == {
        "before tuning": {"hits": 0, "misses": 1},
        "queued": "v1 f32 TN 40x24x48",
        "served what was stored": True,
        "after tuning": {"hits": 1},
        "rejections": {},
        "error": None,
    }


def test_the_commands_work_through_the_service(fleet, tmp_path):
    programs, url = fleet
    (tmp_path / "backup.jsonl").write_bytes(BACKUP.read_bytes())
    commands = [
        "tune 16x2x16 --device cpu --budget 0.05 --json",
        "jobs submit 16x1x16 --tokens 4,8 --budget 0.05 --wait --json",
        "list -m 16 --sort n --json",
        "import backup.jsonl --json",
        "list --target mi300x --json",
        "export --format jsonl --target mi300x",
    ]
    printed = run_commands(programs, tmp_path, [f"{command} --server {url}" for command in commands])
    _, (*_, job), tuned, _, listed, exported = printed.values()

    assert (job["state"], job["done"]) == ("done", 2)
    assert [(row["problem"]["n"], row["verified"]) for row in tuned] == [(2, True), (4, True), (8, True)]
    assert_kept(in_order(on_mi300x(rows_of(LISTING))), in_order(listed))
    assert_kept(on_mi300x(rows_of(BACKUP)), on_mi300x(exported))


def on_mi300x(rows):
    return [row for row in rows if "target" in row and row["target"]["id"] == MI300X_ID]
