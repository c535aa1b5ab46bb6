"""`gemmtune tune` with real tuners."""

import json
import os
import pty
import signal
from contextlib import suppress

import pytest

from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.model import Problem, Result
from tests.support.cli import run_gemmtune
from tests.support.rig import GFX1100, read_launches
from tests.support.waiting import PATIENCE_S, is_gone, is_tuner, started

QUICK = ("--device", "cpu", "--budget", "0.02")


def stored(location):
    with Database(location) as database:
        return database.results.page().items


def test_a_workload_is_tuned_stored_and_then_cached(cli, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype,calls\n24,8,24,f32,500\n8,8,8,bf16,1\n")
    command = ("tune", "32x8x32", "0x8x8", tmp_path / "shapes.csv", *QUICK, "--db", tmp_path / "db")

    first = cli(*command, "--json", status=1)
    assert [Result(**line).problem.m for line in first.objects] == [24, 32]
    assert {result.problem.m: result.calls for result in stored(tmp_path / "db")} == {24: 500, 32: 1}
    assert "1 empty problem" in first.stderr
    assert "bf16 NN 8x8x8 is not supported" in first.stderr
    assert "[1/3] f32 NN 24x8x24" in first.stderr
    assert " s left" in first.stderr

    second = cli(*command, status=1)
    assert second.stdout.count("(cached)") == 2
    assert "Weighted by time" in second.stdout


def test_options_shape_the_problem_and_the_result_goes_to_a_service(cli, server):
    options = ("--trans", "TN", "--tokens", "3", "--batch", "2", "--beta", "1", "--no-verify")
    [line] = cli("tune", "19x1x23", *options, *QUICK, "--server", server.url, "--json").objects
    expected = Problem(m=19, n=3, k=23, dtype="f32", trans_a="T", batch=2, beta=1)
    with Api(server.url) as api:
        [result] = api.results.lookup(line["target"]["id"], [expected], allow_unverified=True)
    assert (result.verified, result.settings.budget_s) == (False, 0.02)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--budget", "0"), 2, "seconds above 0"),
        (("--total-budget", "nan"), 2, "seconds above 0"),
        (("--workspace", "lots"), 2, "is not a size"),
        (("--device", "tpu"), 1, "is not a device"),
    ],
)
def test_a_bad_option_is_named(cli, arguments, status, message):
    assert message in cli("tune", "8x8x8", *arguments, status=status).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_finished_results_stored_and_no_process(tmp_path, number):
    shapes = [f"16x{n}x16" for n in range(1, 2000)]
    # A shell's background job ignores SIGINT, and the command would inherit that from the tests.
    options = {"process_group": 0, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with started("tune", *shapes, *QUICK, "--json", "--db", tmp_path / "db", **options) as tuning:
        printed = [tuning.stdout.readline()]
        [tuner] = filter(is_tuner, tuning.children())
        os.killpg(tuning.pid, number)
        printed += tuning.stdout.readlines()
        assert tuning.wait(PATIENCE_S) == 128 + number
        assert is_gone(tuner)
        assert "problems to go" in tuning.stderr.read()
    with Database(tmp_path / "db") as database:
        results = database.results.current(json.loads(printed[0])["target"]["id"])
        assert {result.problem.n for result in results} == {
            json.loads(line)["problem"]["n"] for line in printed
        }


def test_a_terminal_gets_a_bar_while_json_still_goes_to_the_pipe():
    ours, theirs = pty.openpty()
    with started(
        "tune", "8x8x8", *QUICK, "--json", stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as tuning:
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # raised once the other end closes
            while chunk := terminal.read(4096):
                screen += chunk
        assert json.loads(tuning.stdout.read())["verified"]
    assert b"0/1" in screen
    assert b"left" in screen


def test_all_devices_means_each_visible_gpu(rig, tmp_path):
    log = tmp_path / "launches"
    shapes = [f"128x{n}x128" for n in (16, 32, 48, 64)]
    environment = rig.env(devices=3, HIP_VISIBLE_DEVICES="0,2", log=log, **GFX1100)
    options = ("--dtype", "f16", "--device", "all", "--budget", "0.1", "--json")
    tuned = run_gemmtune("tune", *shapes, *options, env=environment)
    assert sorted(line["problem"]["n"] for line in tuned.objects) == [16, 32, 48, 64]
    assert len({launch.device for launch in read_launches(log)}) == 2
