"""`gemmtune plan` on real stores and devices."""

import io
import json
import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect

from gemmtune.cache import Database
from gemmtune.cache.location import make_engine, parse_location
from gemmtune.cli import main
from gemmtune.client.api import Api
from gemmtune.model import Problem, Worker
from gemmtune.model.result import CUT_SHORT
from tests.factories import H100, LAYER, MI300X, make_result

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "examples" / "config.json"
SHAPE = ("6144x128x4096", "--trans", "TN")


def prose(outcome):
    return " ".join(outcome.stdout.split())


def next_command(outcome):
    [line] = [line for line in outcome.stdout.splitlines() if line.startswith("  gemmtune ")]
    return shlex.split(line)[1:]


def test_a_model_is_planned_by_layer_with_no_database_and_leaves_no_file(cli, tmp_path):
    said = cli("plan", CONFIG, "--tokens", "1,8", "--unfused")
    [plan] = cli("plan", CONFIG, "--tokens", "1,8", "--db", tmp_path / "new" / "x.db", "--json").objects

    assert "Worth tuning? Not measured yet; 100% of the FLOPs can be tuned." in said.stdout
    assert next_command(said) == ["tune", str(CONFIG), "--tokens", "1,8", "--unfused"]
    [head] = [layer for layer in plan["layers"] if layer["name"] == "lm_head"]
    assert head["flops"] == 2 * 8192 * 1024 * (1 + 8)
    assert sum(layer["flops"] for layer in plan["layers"]) == plan["to_tune"]["flops"]
    assert sum(layer["bytes"] for layer in plan["layers"]) == plan["to_tune"]["bytes"]
    assert not list(tmp_path.iterdir())


def test_an_empty_database_gets_no_tables(cli, database_url):
    assert cli("plan", *SHAPE, "--db", database_url, "--json").objects[0]["verdict"] == "unmeasured"
    engine = make_engine(parse_location(database_url))
    assert not inspect(engine).get_table_names()
    engine.dispose()


def test_a_database_of_format_1_is_read_and_left_as_it_is(cli, tmp_path):
    path = tmp_path / "old.db"
    with closing(sqlite3.connect(path)) as old:
        old.executescript((ROOT / "tests/cache/formats/1.sql").read_text())
        before = list(old.iterdump())
        with Database(path, upgrade=False) as db:
            [target, *_] = (each for each in db.targets.all() if list(db.results.current(each.id)))
            problem = next(db.results.current(target.id)).problem
        lines = "\n".join(each.model_dump_json() for each in (problem, problem.with_n(problem.n + 1)))
        [plan] = cli("plan", "-", "--db", path, "--target", target.id, "--json", stdin=lines).objects
        assert plan["coverage"]["covered"]["problems"] == 1
        assert list(old.iterdump()) == before


def test_a_log_shows_its_coverage_and_near_misses(cli, database_url):
    with Database(database_url) as db:
        db.results.add(make_result(notes=(CUT_SHORT,)))
        db.results.add(make_result(LAYER.with_n(1), H100))
    log = "m,n,k,trans,calls\n6144,128,4096,TN,1\n6144,128,4096,NN,3\n"

    assert "several targets" in cli("plan", "-", "--db", database_url, stdin=log, status=1).stderr
    said = prose(cli("plan", "-", "--db", database_url, "--target", "mi300x", stdin=log))
    assert "The cache serves 1 of 2 problems: 25.0% of the calls and 25.0% of the FLOPs." in said
    assert "bf16 NN 6144x128x4096 75.0% transposes TN" in said
    assert "So far 1.25x on 25.0% of the FLOPs; the rest is not measured." in said
    assert "The budget cut the search short for 1 problem." in said


def test_traffic_is_read_as_it_is_and_set_against_the_model(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("m,n,k,trans\n8192,8,1024,TN\n1024,8,2816,NN\n1024,9,2816,TN\n")
    said = prose(cli("plan", CONFIG, "--tokens", "8", "--traffic", log))
    assert "this tuning would serve 1 of 3 problems" in said
    assert "(1 in token count, 1 in transposes)" in said


def test_traffic_that_would_be_missed_is_the_next_thing_to_tune(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("m,n,k\n64,8,64\n")
    said = cli("plan", CONFIG, "--tokens", "8", "--budget", 1, "--traffic", log)
    assert "Worth tuning? Not as it is: this tuning would serve 0% of the FLOPs" in prose(said)
    assert next_command(said) == ["tune", str(log), "--budget", "1"]
    assert "add --unfused" in said.stderr
    assert "add --unfused" not in cli("plan", CONFIG, "--unfused", "--traffic", log).stderr


def test_a_size_between_two_alike_winners_can_be_borrowed_but_is_not_covered(cli, database):
    for n in (100, 150):
        database.results.add(make_result(LAYER.with_n(n)))
    [plan] = cli("plan", *SHAPE, "--tokens", "128,151", "--db", database.location, "--json").objects
    assert {each["problem"]["n"]: each["borrows_from_n"] for each in plan["coverage"]["missed"]} == {
        128: 150,
        151: None,
    }
    assert (plan["coverage"]["covered"]["problems"], plan["measured"]) == (0, None)


def test_a_service_plans_for_its_workers_and_queues_nothing(cli, server):
    target = MI300X.model_validate(MI300X.model_dump(exclude={"id"}) | {"device_name": "Planned"})
    with Api(server.url) as api:
        for name in ("planned-1", "planned-2"):
            api.workers.register(Worker(id=name, target=target))
        api.results.add(make_result(target=target))

        def summary():
            return next(each for each in api.targets.summaries() if each.target == target)

        before = summary()
        options = ("--tokens", "1,128,512", "--server", server.url, "--target", "planned")
        said = cli("plan", *SHAPE, *options, "--total-budget", 1)
        assert "--total-budget is not used" in said.stderr
        assert "About 2 s on 2 devices" in prose(said)
        assert summary() == before
        [job] = cli(*next_command(said)[:-1], "--json").objects  # without --wait
        api.jobs.cancel(job["id"])
        assert (job["target"], job["cached"], job["queued"]) == (target.id, 1, 2)


def test_the_next_command_tunes_what_was_planned_and_nothing_is_left(cli, tmp_path):
    options = ("32x8x32", "--tokens", "4,8", "--device", "cpu", "--budget", 0.05, "--db", tmp_path / "x.db")
    tuned = cli(*next_command(cli("plan", *options)), "--json").objects
    [plan] = cli("plan", *options, "--json").objects

    assert (len(tuned), plan["cached"]["problems"], plan["to_tune"]["problems"]) == (2, 2, 0)
    times_us = [sum(each[name] for each in tuned) for name in ("default_time_us", "time_us")]
    assert plan["measured"]["speedup"] == pytest.approx(times_us[0] / times_us[1])
    longer = prose(cli("plan", *options, "--budget", 1))
    assert "2 would be tuned again, as the last search had a smaller --budget" in longer
    assert "Worth tuning? No:" not in longer
    on_cpu = prose(cli("plan", *SHAPE, "--dtype", "bf16", "--db", tmp_path / "x.db"))
    assert "as the CPU has only f32 and f64" in on_cpu
    assert "nothing in this workload can be tuned here" in on_cpu
    assert "To tune: 1 problem" in cli("plan", *SHAPE, "--db", tmp_path / "x.db", "--any-gpu").stdout


def test_what_cannot_be_tuned_is_named_and_counts_in_every_share(cli):
    config = json.loads(CONFIG.read_text()) | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    said = prose(cli("plan", "-", stdin=json.dumps(config)))
    assert "To tune: 1 problem, 4.4% of the FLOPs." in said
    assert "with 95.6% of the FLOPs, as gemmtune does not tune" in said
    assert "down_proj" in said


def test_the_next_command_repeats_no_secret(cli):
    options = ("--any-gpu", "--db", "postgresql://me:secret@db.example/results", "--token", "secret")
    hidden = ("--db", "postgresql://me:***@db.example/results", "--token", "TOKEN")
    assert next_command(cli("plan", "8x8x8", *options)) == ["tune", "8x8x8", *hidden]


@pytest.mark.parametrize("store", [("--db", "sqlite:///new.db"), ("--server", "http://127.0.0.1:1")])
def test_the_next_command_names_a_store_that_was_not_opened_and_no_ignored_device(cli, store):
    said = cli("plan", "8x8x8", "--any-gpu", "--device", "cpu", *store)
    assert next_command(said) == ["tune", "8x8x8", *store]


def test_a_shell_finds_the_files_of_the_next_command_whatever_their_names(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["-x.csv", "it's [a] $b.csv", "two\nlines.csv", os.fsdecode(b"caf\xe9.csv")]
    for name in names:
        Path(name).write_text("m,n,k\n8,8,8\n")
    command = cli("plan", "--any-gpu", "--", *names).stdout.splitlines()[-1]
    echoed = subprocess.check_output(["bash", "-c", f"gemmtune() {{ printf '%s\\0' \"$@\"; }}; {command}"])
    assert os.fsdecode(echoed).split("\0") == ["tune", "./-x.csv", *names[1:], ""]


def test_what_was_piped_in_is_a_placeholder_in_the_next_command(cli):
    assert next_command(cli("plan", "-", "--any-gpu", stdin="m,n,k\n8,8,8\n")) == ["tune", "FILE"]


def test_after_a_gain_the_program_is_measured_with_the_same_results(cli, database):
    database.results.add(make_result())
    said = cli("plan", *SHAPE, "--db", database.location)
    assert next_command(said)[:2] == ["bench", "--db"]


def test_layers_keep_their_names_under_options_that_change_their_problems(cli):
    options = ("--dtype", "fp8", "--scales", "row", "--epilogue", "bias", "--any-gpu", "--json")
    assert all(layer["name"] for layer in cli("plan", CONFIG, *options).objects[0]["layers"])


def test_a_target_that_cannot_exist_is_refused(cli):
    assert "no target is known yet" in cli("plan", *SHAPE, "--target", "h100", status=1).stderr


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_thousand_problems_fit_a_screen_of_100_columns(monkeypatch, database, tmp_path):
    wordy = {"dtype": "f8e4m3", "scale_a": "row", "scale_b": "row", "epilogue": "gelu_bias", "ldb": 8192}
    problems = [Problem(m=16 * m, n=n, k=4096, **wordy) for m in range(1, 51) for n in range(1, 21)]
    for problem in problems[::20]:
        database.results.add(make_result(problem))
    monkeypatch.chdir(tmp_path)
    Path("log").write_text("\n".join(each.model_dump_json() for each in problems))
    monkeypatch.setattr(sys, "stdout", Terminal())
    for name, value in {"COLUMNS": "100", "TERM": "dumb", "GEMMTUNE_DB": database.location}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit):
        main(["plan", "log"])
    lines = sys.stdout.getvalue().splitlines()
    assert "... and 935 more; --limit 0 shows all." in lines
    assert max(map(len, lines)) <= 100
    assert len(lines) < 100
