"""Snapshot and backup files with lines that a newer release wrote."""

import json

import pytest

from gemmtune.client.result_index import ResultIndex
from gemmtune.client.snapshot_files import DamagedSnapshot, read_snapshot, write_snapshot
from gemmtune.model.snapshot import Snapshot
from tests.factories import LAYER, MI300X, make_result, results_in

OTHER = LAYER.with_n(1)


def row(problem=LAYER, **fields):
    return {**make_result(problem).model_dump(mode="json"), **fields}


def write(path, *rows):
    path.write_text("".join(f"{json.dumps(each)}\n" for each in rows))
    return path


@pytest.mark.parametrize(
    ("newer", "usable"),
    [
        ({"standing": "quarantined", "solution": {"index": 7, "novelty": 1}}, {OTHER}),
        ({"standing": "recalled"}, {OTHER}),
        ({"standing": "rolled_back", "solution": {"index": 7, "novelty": 1}}, {LAYER, OTHER}),
    ],
)
def test_a_quarantine_that_is_not_understood_bars_its_whole_problem(cli, tmp_path, newer, usable):
    backup = write(tmp_path / "backup.jsonl", row(), row(OTHER), row(**newer))

    snapshot = read_snapshot(backup)
    [imported] = cli("import", backup, "--json").objects

    assert ({result.problem for result in results_in(snapshot)}, snapshot.skipped) == (usable, 1)
    assert {line["problem"]["n"] for line in cli("list", "--json").objects} == {each.n for each in usable}
    is_barred = LAYER not in usable
    assert (LAYER.key in snapshot.withdrawn, "has a quarantine" in str(imported["notes"])) == (is_barred,) * 2


def test_a_checksum_within_the_first_result_does_not_make_it_a_header(tmp_path):
    snapshot = read_snapshot(write(tmp_path / "list.jsonl", row(binary={"sha256": "0"})))
    assert [result.problem for result in results_in(snapshot)] == [LAYER]


def test_a_value_out_of_range_is_newer_under_a_checksum_and_damage_without_one(tmp_path):
    beyond = make_result(OTHER).model_copy(update={"candidates_timed": 2**40})
    write_snapshot(Snapshot.of((plain := make_result(), beyond)), path := tmp_path / "snapshot.jsonl")

    index = ResultIndex(read_snapshot(path), MI300X, lambda: None)

    assert (index.find(LAYER), index.find(OTHER), index.skipped) == (plain, None, 1)
    path.write_text(path.read_text().partition("\n")[2])
    with pytest.raises(DamagedSnapshot, match="candidates_timed"):
        read_snapshot(path)
