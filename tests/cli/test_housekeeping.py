"""`--label`, `targets`, `compare`, `prune`, `jobs retune` and tokens that expire."""

import os
from datetime import datetime, timedelta

import pytest

from gemmtune import Problem
from gemmtune.cache import Database
from gemmtune.model.clients import ClientReport
from gemmtune.worker import retune_jobs
from tests.cache.helpers import TARGET, UPGRADED, WORKER, won_by
from tests.factories import LAYER
from tests.support.cli import run_gemmtune

QUICK = ("--device", "cpu", "--budget", "0.02")


@pytest.fixture
def db():
    """The default database, with two models that share one of three problems."""
    with Database() as database:
        database.backup.restore(won_by(n, LAYER.with_n(n)) for n in (1, 2, 3))
        database.labels.add(TARGET, "llama", [LAYER.with_n(1), LAYER.with_n(2)])
        database.labels.add(TARGET, "qwen", [LAYER.with_n(2), LAYER.with_n(3)])
        yield database


def sizes(outcome):
    return sorted(line["problem"]["n"] for line in outcome.objects)


def test_a_label_selects_what_is_listed_exported_and_reported(cli, db):
    assert sizes(cli("list", "--label", "llama", "--json")) == [1, 2]
    assert sizes(cli("export", "--label", "qwen", "--format", "jsonl")) == [2, 3]
    table = cli("export", "--label", "qwen", "--format", "hipblaslt-override", "--target", TARGET)
    assert "2 rows" in table.stderr
    report = cli("report", "--label", "llama", "-o", "-").stdout
    assert ("6144x1x4096" in report, "6144x3x4096" in report) == (True, False)
    assert "there are 'llama', 'qwen'" in cli("list", "--label", "Lama", status=1).stderr
    assert "printable" in cli("list", "--label", "a\nb", status=2).stderr


def test_tuning_labels_cached_problems_too_and_a_retune_takes_one_label_along(cli):
    with Database() as database:
        small = [Problem(m=8, n=n, k=8, dtype="f32") for n in (1, 2)]
        database.backup.restore(won_by(1, problem) for problem in small)
        database.labels.add(TARGET, "kept", small[:1])

    [retuned] = cli("retune", "--label", "kept", *QUICK, "--json").objects
    assert (
        "cached" in cli("tune", "8x1x8", "--dtype", "f32", "--trans", "NN", "--label", "new", *QUICK).stdout
    )

    [listed] = cli("list", "--target", "cpu", "--json").objects
    assert (retuned["problem"]["n"], listed["labels"]) == (1, ["kept", "new"])


def test_a_retune_is_submitted_in_jobs_that_fit_and_then_compared(cli, db, monkeypatch):
    monkeypatch.setattr(retune_jobs, "PROBLEMS_A_JOB", 2)
    db.targets.add(UPGRADED)

    submitted = cli("jobs", "retune", "--to", UPGRADED.id, "--json")

    assert [(job["target"], job["queued"]) for job in submitted.objects] == [
        (UPGRADED.id, 2),
        (UPGRADED.id, 1),
    ]
    assert "no live worker" in submitted.stderr
    assert "No problem has a checked result on both" in cli("compare", TARGET, UPGRADED.id).stdout
    db.results.add(won_by(1, LAYER.with_n(1), UPGRADED, time_us=20))
    compared = cli("compare", TARGET, UPGRADED.id, "--label", "llama").stdout
    assert "B is 2.00x as fast as A; with the defaults, 1.00x" in compared
    assert "Tuned only on A: 1." in compared


def test_targets_are_listed_with_their_labels_workers_and_clients(cli, db):
    db.workers.register(WORKER)
    db.clients.report(
        ClientReport(id="1", target=TARGET, host="node\x1b9", hits=100, rejections={"renamed": 3})
    )

    [listed] = cli("targets", "--json").objects

    assert (listed["results"], listed["live_workers"], listed["live_clients"]) == (3, 1, 1)
    assert listed["labels"] == {"llama": 2, "qwen": 2}
    assert all(fact in cli("targets").stdout for fact in ("llama (2), qwen (2)", "hits: 100", "just now"))
    assert all(fact in cli("targets", "--clients").stdout for fact in ("node\\x1b9", "3 renamed"))


def test_nothing_is_pruned_without_consent(cli, db, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_TARGET", TARGET)
    assert "say what to remove" in cli("prune", "--yes", status=2).stderr
    assert "write a number with d" in cli("prune", "--history", "30", status=2).stderr
    assert (
        "To remove: 1 current result, the label 'llama'"
        in cli("prune", "--label", "llama", "--dry-run", "-y").stdout
    )
    unasked = cli("prune", "--label", "llama", "--json", stdin="y\n", status=1)
    assert (unasked.objects[0]["done"], "--yes" in unasked.stderr) == (False, True)
    assert "nothing to remove" in cli("prune", "--history", "0d").stdout
    assert sizes(cli("list", "--json")) == [1, 2, 3]

    cli("prune", "--label", "llama", "--yes")

    assert sizes(cli("list", "--json")) == [2, 3]


@pytest.mark.parametrize(("typed", "status", "left"), [("y\n", 0, 0), ("\n", 1, 3)])
def test_a_terminal_is_asked(db, typed, status, left):
    keyboard, terminal = os.openpty()
    with open(keyboard, "w") as keys, open(terminal) as stdin:
        print(typed, end="", file=keys, flush=True)
        assert "for good?" in run_gemmtune("prune", "--target", "mi300x", stdin=stdin, status=status).stderr
    assert db.results.snapshot(TARGET).size == left


def test_a_token_can_be_given_an_end(cli):
    made = cli("token", "create", "ci", "--expires", "90d", "--json")
    [token] = made.objects
    lasts = datetime.fromisoformat(token["expires_at"]) - datetime.fromisoformat(token["created_at"])
    assert round(lasts / timedelta(days=1)) == 90
    assert "--require-token" in made.stderr
    assert f"expires {token['expires_at'][:10]}" in cli("token", "list").stdout
