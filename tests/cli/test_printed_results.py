"""Printed results may become a 0.1 client's snapshot file, so one that it would misread is marked."""

import pytest

from gemmtune.cache import Database
from gemmtune.model import compatibility
from tests.client.cpu import LAYER, tuned
from tests.released.helpers import SCRIPTS, rows_of


@pytest.fixture
def newer_id(monkeypatch):
    """Store two results, and pretend that the epilogue of one was added after 0.1."""
    with Database() as db:
        db.results.add(tuned())
        newer = db.results.add(tuned(LAYER.replace(epilogue="relu")))
    monkeypatch.setattr(
        compatibility, "FORMAT_1_NAMES", compatibility.FORMAT_1_NAMES - {"Problem.epilogue=relu"}
    )
    monkeypatch.setattr(compatibility, "_rules", compatibility._rules.__wrapped__)  # without its cache
    return newer.id


def test_the_released_client_skips_a_marked_line_of_a_listing(cli, released, newer_id, tmp_path):
    listing = cli("list", "--json")
    marks = {line["problem"]["epilogue"]: line.get("backend") for line in listing.objects}
    assert marks == {"none": None, "relu": "cpu"}

    (tmp_path / "list.jsonl").write_text(listing.stdout)
    stats = released.python(
        SCRIPTS / "save_snapshot.py", "source", tmp_path / "list.jsonl", tmp_path / "copy"
    )
    assert (stats["results"], stats["error"]) == (1, None)
    assert rows_of(tmp_path / "copy")[1]["problem"]["epilogue"] == "none"
    assert (
        cli("import", tmp_path / "list.jsonl", "--db", tmp_path / "db", "--json").objects[0]["results"] == 2
    )


def test_results_are_marked_in_other_commands_and_inside_other_objects(cli, newer_id):
    [shown] = cli("show", newer_id, "--json").objects
    assert shown["backend"] == shown["history"][0]["backend"] == "cpu"
    assert cli("rollback", newer_id, "--json").objects[0]["current"]["backend"] == "cpu"
