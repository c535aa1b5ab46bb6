"""What the commands say about results that have no Lt kernel, and about how much a gain covers."""

import json
import re

import pytest

from gemmtune.cache import Database
from gemmtune.cli.gains import gain_lines
from gemmtune.formats.readers import Workload
from gemmtune.model import Demand, Solution, Timing
from gemmtune.worker.outcome import Solved
from tests.cache.kinds import BLOCK_SCALED, EXPERTS, every_outcome, without_lt_kernel
from tests.factories import H100, MI300X, make_result

OF_THE_TUNABLE = "of the FLOPs of the tunable GEMMs asked for"


@pytest.fixture
def store():
    with Database() as database:
        database.backup.restore([*every_outcome(), make_result()])
        yield database


def words(outcome):
    return " ".join(outcome.stdout.split())


def test_a_list_claims_a_speed_up_only_where_pytorch_was_beaten(cli, store):
    listed = words(cli("list"))
    assert "1536x65..128x2048 groups=128 30.0* 20.0 1.50x 40.3 triton: 64x64" in listed
    assert "1536x2049..4096x2048 groups=128 18.0* 20.0 - " in listed
    assert "scales=block2d,block - 20.0 - " in listed
    assert "* No library kernel: the time is that of PyTorch's call" in listed
    assert listed.endswith(
        "4 problems, 1 faster than the default, 1 faster than PyTorch's call; "
        "geometric mean 1.17x, counting 1 with no baseline as no gain"
    )


def test_every_command_gives_the_same_geometric_mean(cli, store):
    store.labels.add(MI300X.id, "all", [each.problem for each in (*every_outcome(), make_result())])
    assert "geometric mean 1.17x" in words(cli("list"))
    assert "geometric mean 1.17x" in words(cli("targets"))
    for label in ([], ["--label", "all"]):
        assert re.search(r"Mean gain\D*1\.17x", cli("report", "-o", "-", *label).stdout)


def test_show_takes_only_a_range_that_a_key_can_have(cli, store):
    assert "128 weights" in words(cli("show", "1536 X 65..128 X 2048 groups=128"))
    assert "nor a shape" in cli("show", "1536x1..128x2048", status=1).stderr


@pytest.mark.parametrize(
    ("shape", "said"),
    [
        ("1536x100x2048", "runs at 1.50x the speed of PyTorch's call"),
        ("1536x65..128x2048", "128 weights in A, timed with 128 rows in all; the result serves 65 to 128"),
        ("1536x4096x2048", "20.0 us, against PyTorch's 18.0 us"),
        ("4096x7x7168", "PyTorch's call was not raced, so no speed-up is claimed"),
    ],
)
def test_show_speaks_of_no_default(cli, store, shape, said):
    shown = words(cli("show", shape))
    assert (said in shown, "no library kernel" in shown) == (True, True)
    assert ("default" in shown, "1.00x" in shown) == (False, False)


def test_a_quarantine_says_what_runs_instead(cli, store):
    [earlier] = store.results.history(MI300X.id, EXPERTS)
    later = store.results.add(without_lt_kernel(kernel="other"))
    assert "no library kernel; 1.50x over PyTorch's call" in words(cli("quarantine", later.id))
    assert "an untuned kernel" in words(cli("quarantine", earlier.id))


def test_targets_and_compare_say_what_they_cover(cli):
    with Database() as database:
        database.backup.restore(without_lt_kernel(EXPERTS, each, pytorch_us=None) for each in (MI300X, H100))
        database.demand.record(MI300X.id, [Demand(problem=EXPERTS.with_n(256), calls=2)])

    listed, compared = words(cli("targets")), words(cli("compare", "mi300x", "h100"))

    assert (f"20.0% {OF_THE_TUNABLE}" in listed, "1.00x" in listed) == (True, False)
    assert f"as fast as A. That covers 20.0% {OF_THE_TUNABLE} on A, and 100% on B." in compared


def test_a_workloads_gain_claims_nothing_for_problems_with_no_baseline():
    def lines(*results):
        solved = [Solved(Demand(problem=each.problem), each, "tuned") for each in results]
        return list(gain_lines(solved, Workload(tuple(each.demand for each in solved))))

    unraced = [without_lt_kernel(BLOCK_SCALED.with_n(n), pytorch_us=None) for n in (1, 2)]
    assert not any("as fast" in line for line in lines(*unraced))
    first, *_, last = lines(without_lt_kernel(), unraced[0])
    assert first.endswith("1.25x as fast, counting 1 with no baseline as no gain.")
    assert last == "Those cover 93.2% of the FLOPs that were read."


def test_a_grouped_problem_is_tuned_once_for_its_range_and_verified(cli, tmp_path):
    def tune(rows):
        (path := tmp_path / "experts.jsonl").write_text(json.dumps({**small, "n": rows}))
        return words(cli("tune", path, "--device", "cpu", "--budget", "0.05"))

    small = {"m": 16, "k": 8, "dtype": "f32", "trans_a": "T", "groups": 4}
    assert "f32 TN 16x17..32x8 groups=4 (cached)" not in tune(20)
    assert "f32 TN 16x17..32x8 groups=4 (cached)" in tune(30)
    assert [each["status"] for each in cli("verify", "--device", "cpu", "--json").objects] == ["valid"]


def test_a_job_that_is_waited_for_ends_with_what_it_covers(cli, tuning_server, tmp_path):
    problems = [{"m": 24, "n": 8, "k": 8, "dtype": "f32"}, {"m": 24, "n": 24, "k": 8, "dtype": "i8"}]
    (path := tmp_path / "workload.jsonl").write_text("\n".join(map(json.dumps, problems)))
    waited = cli(
        "jobs", "submit", path, "--budget", "0.05", "--wait", "--server", tuning_server.url, status=1
    )
    assert "That covers 25.0% of the FLOPs that were read." in waited.stdout


@pytest.mark.parametrize(("other_us", "is_explained"), [(35, True), (45, False)])
def test_show_says_why_a_finalist_can_look_faster_than_the_winner(cli, other_us, is_explained):
    finalists = [
        Timing(solution=Solution(index=99, name="other"), time_us=other_us),
        Timing(solution=make_result().solution, time_us=40),
    ]
    with Database() as database:
        stored = database.results.add(make_result(time_us=40, runners_up=finalists))
    assert ("timed again in fresh rounds" in words(cli("show", stored.id))) == is_explained
