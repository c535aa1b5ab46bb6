"""Release 0.1.0, and this checkout too, beside a next release with new fields, enum values and a provider."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.client.snapshot_files import read_snapshot
from gemmtune.errors import Refused
from gemmtune.model import Guess, Problem, Settings, Worker
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.schedule import Effort
from gemmtune.worker.run import Run
from tests.client.cpu import CPU, TUNED, tuned
from tests.factories import GENERATED, TRITON_BUILD, make_best
from tests.released.helpers import SCRIPTS, run_commands
from tests.released.next_release import make_next_release
from tests.support.waiting import eventually
from tests.worker.scripted import ScriptedTuner, demands, layer

WIDTH = 7
PLAIN_ONLY = {"time_us": [10, 20, None, None], "error": None}
EVERYTHING = {"Gemmtune-Features": "*"}


@dataclass(frozen=True)
class Fleet:
    url: str
    folder: Path
    results: list
    jobs: dict


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    return make_next_release(tmp_path_factory.mktemp("next"))


@pytest.fixture(scope="module", params=["released", "today"])
def older(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def fleet(newer, older, tmp_path_factory):
    """The next release's service and files, anew for each older release."""
    folder = tmp_path_factory.mktemp("fleet")
    with newer.server(folder) as server:
        made = newer.python(SCRIPTS / "store_new_kinds.py", server.url, folder, WIDTH, TUNED)
        newer.run("export", "--format", "jsonl", "-o", folder / "backup.jsonl", "--server", server.url)
        (folder / "list.jsonl").write_text(newer.run("list", "--json", "--server", server.url).stdout)
        yield Fleet(server.url, folder, **made)


def items_of(fleet, job):
    return httpx.get(f"{fleet.url}/v1/jobs/{fleet.jobs[job]}/items", headers=EVERYTHING).json()["items"]


def format_of(path):
    with closing(sqlite3.connect(path)) as raw:
        return raw.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def test_an_older_client_keeps_the_plain_results_and_receives_a_quarantine(older, fleet):
    quarantine = f"quarantine={fleet.results[0]}"

    seen = older.python(SCRIPTS / "read_sources.py", WIDTH, fleet.url, quarantine)

    with Api(fleet.url) as api:
        api.results.release(fleet.results[0])
    assert seen == {fleet.url: PLAIN_ONLY, quarantine: {"time_us": [None, 20, None, None], "error": None}}


def test_an_older_client_reads_the_plain_results_of_every_kind_of_file(older, fleet):
    files = [str(fleet.folder / f"{name}.jsonl") for name in ("snapshot", "pin", "backup", "list")]

    assert older.python(SCRIPTS / "read_sources.py", WIDTH, *files) == dict.fromkeys(files, PLAIN_ONLY)
    assert [read_snapshot(Path(file)).skipped for file in files] == [3, 3, 5, 3]


def test_older_commands_see_only_what_they_understand(older, fleet, tmp_path):
    commands = ("list", "quarantine", "jobs", f"show {fleet.results[3]}")

    listed, withdrawn, jobs, [shown] = run_commands(
        older, tmp_path, [f"{command} --json --server {fleet.url}" for command in commands]
    ).values()

    assert ({row["time_us"] for row in listed} >= {10, 20}, withdrawn) == (True, [])
    assert {row["id"] for row in listed} & set(fleet.results) == {fleet.results[0], fleet.results[3]}
    assert {job["id"] for job in jobs} >= set(fleet.jobs.values())
    assert ([each["time_us"] for each in shown["runners_up"]], shown["rejections"]) == ([70], [])
    assert "best" not in shown
    refusal = older.run("show", fleet.results[1], "--server", fleet.url, status=1).stderr
    assert "Problem.sparsity; upgrade gemmtune" in refusal


def test_an_older_worker_does_the_plain_work_and_leaves_the_rest_untouched(older, fleet):
    with older.started("worker", "--server", fleet.url, "--device", "cpu"):
        eventually(lambda: items_of(fleet, "plain")[0]["state"] == "done", poll_s=0.1)

    waiting = [*items_of(fleet, "new kinds"), *items_of(fleet, "new setting")]
    assert [(item["state"], item["attempts"]) for item in waiting] == [("queued", 0)] * 3
    worker = {"id": "new", "target": CPU.model_dump()}
    assignment = httpx.post(f"{fleet.url}/v1/leases", json=worker, headers=EVERYTHING).json()
    assert assignment["problem"]["sparsity"] == 2


def test_a_caller_that_sends_a_new_problem_gets_its_result_without_declaring_anything(fleet):
    problem = {**Problem.linear(1, 12, WIDTH, "f32").model_dump(), "sparsity": 2}

    solved = httpx.post(f"{fleet.url}/v1/solve", json={"problem": problem}).json()
    looked_up = httpx.post(f"{fleet.url}/v1/lookup", json={"problems": [problem]}).json()

    assert (solved["result"]["time_us"], looked_up["items"][0]["time_us"]) == (11, 11)


@pytest.mark.parametrize("older", ["today"], indirect=True)
def test_a_body_without_a_problem_declares_nothing(fleet):
    answer = httpx.post(f"{fleet.url}/v1/solutions/{fleet.results[1]}/rollback", json={"reason": ""})

    assert answer.json() == {"current": None}


@pytest.mark.parametrize("older", ["today"], indirect=True)
def test_a_backup_is_whole_for_its_own_release_and_says_what_an_older_one_lost(newer, fleet, cli, tmp_path):
    backup = fleet.folder / "backup.jsonl"

    run_commands(
        newer,
        tmp_path,
        [f"import {backup} --db a.db --json", "export --format jsonl -o again.jsonl --db a.db --json"],
    )
    [imported] = cli("import", backup, "--db", tmp_path / "older.db", "--json").objects

    assert (tmp_path / "again.jsonl").read_text() == backup.read_text()
    assert imported["results"] == 2
    assert sorted(note.partition(", which")[0] for note in imported["notes"]) == [
        "1 line: imported without the fields that only a newer release of gemmtune knows",
        "1 line: skipped, since it uses 'Solution.template'",
        "2 lines: skipped, since it uses 'Problem.epilogue=silu'",
        "2 lines: skipped, since it uses 'Problem.sparsity'",
    ]


_MISS_AND_TUNE = """
import json, sys
from gemmtune import Client, Problem
with Client(sys.argv[1], device="cpu", timeout_s=120) as client:
    sparse = client.solve(Problem.linear(1, 12, 7, "f32", sparsity=2), wait_s=float(sys.argv[2]))
    client.solve(Problem.linear(3, 12, 7, "f32", sparsity=2))
    client.solve(Problem.linear(4, 12, 7, "f32"))
    plain = client.solve(Problem.linear(2, 12, 7, "f32"), wait_s=float(sys.argv[2]))
    print(json.dumps([sparse is not None, plain is not None]))
"""


def test_a_newer_client_neither_upgrades_a_database_nor_puts_new_kinds_in_it(newer, released, tmp_path):
    path = tmp_path / "shared.db"
    released.run("token", "list", "--db", path)  # which makes it
    with Database(path, upgrade=False) as database:
        raced = {"providers": [TRITON_BUILD], "settings": Settings(providers="triton"), "best": make_best()}
        database.results.add(tuned(Problem.linear(1, 12, WIDTH, "f32"), time_us=10, **raced))

    assert newer.python(_MISS_AND_TUNE, path, 0.1) == [False, True]

    assert format_of(path) == "1"
    with Database(path, upgrade=False) as database:
        assert [wanted.problem.n for wanted in database.demand.most_wanted()] == [4]
    [seen] = released.python(SCRIPTS / "read_sources.py", WIDTH, path).values()
    assert (seen["time_us"][0], seen["time_us"][1] is not None, seen["error"]) == (10, True, None)
    newer.run("list", "--db", path)
    assert format_of(path) == "next"


@pytest.fixture(scope="module")
def released_service(released, tmp_path_factory):
    with released.server(tmp_path_factory.mktemp("released service")) as server:
        yield server


def test_the_released_service_works_with_tuners_and_workers_that_have_providers(released_service):
    tuner, triton = ScriptedTuner(builds=[TRITON_BUILD]), Settings(providers="triton")
    worker = Worker(id="new", target=tuner.target, providers=DeviceProviders(builds=[TRITON_BUILD]))
    with Api(released_service.url) as api:
        for _ in range(2):
            Run(api, [tuner], demands(layer(1)), Effort(Settings())).execute()
        api.jobs.submit(tuner.target.id, demands(layer(2)), Settings(providers="lt"))

        assert [call.settings.providers for call in tuner.calls] == [("lt",)]
        assert api.queue.claim(worker).problem == layer(2)
        with pytest.raises(Refused, match="too old for the provider triton"):
            api.jobs.submit(tuner.target.id, demands(layer(3)), triton)
        with pytest.raises(Refused, match="too old for the provider triton"):
            Run(api, [tuner], demands(layer(3)), Effort(triton))


def test_the_released_service_gets_only_what_it_knows_from_newer_callers(newer, released_service):
    with Api(released_service.url) as api:
        stored = api.results.add(tuned(best=make_best()))
        api.results.quarantine(stored.id)

        assert newer.python(_MISS_AND_TUNE, released_service.url, 0) == [False, False]

        eventually(lambda: sorted(wanted.problem.n for wanted in api.demand.most_wanted()) == [2, 4])
        assert (api.features, stored.best) == (frozenset(), None)
        assert [each.id for each in api.results.withdrawn_on(CPU.id)] == [stored.id]
        with pytest.raises(Refused, match="upgrade it"):
            api.backup.restore([tuned(best=make_best())])
        with pytest.raises(Refused, match="upgrade it"):
            api.guesses.add([Guess(problem=stored.problem, backend="cpu", solution=GENERATED)])


def test_a_new_problem_field_is_read_from_a_workload_and_never_taken_for_a_plain_problem(
    newer, cli, tmp_path
):
    plain = tuned().model_dump(mode="json")
    sparse = {**plain, "problem": {**plain["problem"], "sparsity": 2}}
    (path := tmp_path / "list.jsonl").write_text(f"{json.dumps(plain)}\n{json.dumps(sparse)}\n")

    there = map(json.loads, newer.run("shapes", path, "--json").stdout.splitlines())
    here = cli("shapes", path, "--json")

    assert {(each.get("sparsity"), each["calls"]) for each in there} == {(None, 1), (2, 1)}
    assert ([each["calls"] for each in here.objects], "sparsity" in here.stderr) == ([1], True)
