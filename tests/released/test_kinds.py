"""Release 0.1.0 beside grouped and block-scaled problems that have the sizes of its own."""

import json

import pytest

from gemmtune import Client, GemmtuneError
from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.model import Demand, Problem, Settings
from gemmtune.model.queries import coverage_of
from gemmtune.model.schedule import Effort
from gemmtune.worker.run import Run
from tests.cache.kinds import without_lt_kernel
from tests.client.cpu import CPU, tuned
from tests.released.helpers import SCRIPTS, run_commands
from tests.support.waiting import eventually
from tests.worker.scripted import ScriptedTuner, demands

WIDTH = 7
PLAIN_ONLY = {"time_us": [10, None, None, None], "error": None}
TOO_OLD = "is too old to hold this kind of problem; upgrade it first"


def plain(tokens, **more):
    """A layer that scripts/read_sources.py asks for."""
    return Problem.linear(tokens, 12, WIDTH, "f32", **more)


def grouped(rows):
    return plain(rows, groups=4)


def block_scaled(tokens):
    return Problem.linear(tokens, 12, WIDTH, "f8e4m3", scale_a="block2d", scale_b="block")


@pytest.fixture(scope="module")
def service(today, tmp_path_factory):
    """Its grouped results are later than the plain one, which a released reader would replace by them."""
    with today.server(tmp_path_factory.mktemp("kinds")) as server, Api(server.url) as api:
        api.results.add(tuned(plain(1), time_us=10))
        for result in (tuned(grouped(1)), tuned(grouped(2)), without_lt_kernel(block_scaled(3), CPU)):
            api.results.add(result)
        api.results.quarantine(api.results.add(without_lt_kernel(grouped(4), CPU)).id)
        yield api


@pytest.fixture(scope="module")
def released_service(released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released service")
    with released.server(folder, "--device", "cpu", "--budget", "0.05") as server, Api(server.url) as api:
        eventually(api.workers.all)
        yield server


@pytest.fixture
def workload(tmp_path):
    lines = (each.model_dump_json() for each in (grouped(8), plain(8), block_scaled(8)))
    (path := tmp_path / "workload.jsonl").write_text("\n".join(lines))
    return path


def test_a_released_client_gets_only_the_plain_result_from_the_service_and_every_file(
    released, service, cli, tmp_path
):
    url = service.location
    snapshot, pin, backup, listing = files = [tmp_path / f"{name}.jsonl" for name in "abcd"]
    with Client(url, device="cpu", pin=pin) as client:
        client.save(snapshot)
    cli("export", "--format", "jsonl", "-o", backup, "--server", url)
    listing.write_text(cli("list", "--json", "--server", url).stdout)
    sources = [url, *map(str, files)]

    assert all('"groups":' in path.read_text() for path in files)
    assert released.python(SCRIPTS / "read_sources.py", WIDTH, *sources) == dict.fromkeys(sources, PLAIN_ONLY)


def test_released_commands_and_workers_pass_them_over(released, service, tmp_path):
    url, quick = service.location, Settings(budget_s=0.05)
    job = service.jobs.submit(CPU.id, demands(grouped(64), block_scaled(64), plain(64)), quick)
    commands = [f"{each} --json --server {url}" for each in ("list", "quarantine", "jobs")]

    listed, withdrawn, jobs = run_commands(released, tmp_path, commands).values()
    with released.started("worker", "--server", url, "--device", "cpu"):
        eventually(lambda: service.jobs.get(job.id).done, poll_s=0.1)

    assert ([row["time_us"] for row in listed], withdrawn) == ([10], [])
    assert job.id in [each["id"] for each in jobs]
    items = [(item.state, item.attempts) for item in service.jobs.items(job.id)]
    assert items == [("queued", 0), ("queued", 0), ("done", 1)]


@pytest.mark.parametrize("command", ["tune --device cpu", "jobs submit --wait"])
def test_a_command_names_what_a_released_service_cannot_hold_and_does_the_rest(
    cli, released_service, workload, command
):
    options = ("--force", "--budget", "0.05", "--server", released_service.url)

    outcome = cli(*command.split(), workload, *options, status=1)

    assert outcome.stderr.count(TOO_OLD) == 2
    assert "That covers 33.3% of the FLOPs that were read." in outcome.stdout
    listed = cli("list", "-n", "8", "--json", "--server", released_service.url).objects
    assert [Problem(**each["problem"]) for each in listed] == [plain(8)]
    assert "an unknown share of the FLOPs" in cli("targets", "--server", released_service.url).stdout


def test_a_client_of_a_released_service_keeps_its_other_problems(released_service, caplog):
    with Client(released_service.url, device="cpu") as client:
        assert client.solve(grouped(5), wait_s=60) is None
        assert TOO_OLD in caplog.text
        assert client.solve(plain(5), wait_s=60).problem == plain(5)


def test_a_database_of_format_1_is_kept_free_of_them_until_it_is_upgraded(released, tmp_path):
    path = tmp_path / "shared.db"
    released.run("token", "list", "--db", path)  # which makes it
    with Database(path, upgrade=False) as database:
        asked = [Demand(problem=plain(1), calls=3), Demand(problem=grouped(1))]
        run = Run(database, [ScriptedTuner(CPU)], asked, Effort(Settings()))
        run.execute()
        database.demand.report_misses(CPU, [grouped(2), block_scaled(2), plain(1), plain(4)])
        with pytest.raises(GemmtuneError, match=r"Problem\.groups"):
            database.results.add(tuned(grouped(1)))

    assert [TOO_OLD in each.why for each in run.failed] == [True]
    [listed] = released.run("list", "--json", "--db", path).stdout.splitlines()
    assert json.loads(listed)["problem"]["n"] == 1
    with Database(path) as upgraded:
        assert str(coverage_of(upgraded, CPU, None)) == "50.0%"
        assert upgraded.results.add(tuned(grouped(1))).current
