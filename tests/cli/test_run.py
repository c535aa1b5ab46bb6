"""`gemmtune run` as a wrapper: the command behaves as if the shell had started it."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from tests.support.cli import GEMMTUNE, run_gemmtune
from tests.support.waiting import eventually, is_gone, started


def python(code):
    return ("--", sys.executable, "-c", code)


def test_the_status_streams_arguments_and_open_files_pass_through(tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        script = f'cat; echo "$@" >&2; echo more >/dev/fd/{extra.fileno()}; exit 7'
        command = ("sh", "-c", script, "-", "--db", "$HOME; *", "--help")
        done = run_gemmtune("run", "--quiet", *command, input="piped", pass_fds=[extra.fileno()], status=7)
    assert (done.stdout, done.stderr) == ("piped", "--db $HOME; * --help\n")
    assert (tmp_path / "extra").read_text() == "more\n"


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_a_command_that_dies_by_a_signal_is_seen_to(number, tmp_path):
    run_gemmtune("run", "--", "sh", "-c", f"kill -{number} $$", status=-number, cwd=tmp_path)


def test_signals_reach_the_command_which_decides_what_they_mean():
    code = """
import signal, sys
awaited = {signal.SIGUSR1, signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
for _ in awaited:
    print(signal.Signals(signal.sigwait(awaited)).name, flush=True)
sys.exit(3)"""
    with started("run", *python(code)) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGUSR1, signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        assert process.wait() == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_the_whole_group_arrives_once(number):
    # The wrapper takes its signals by number, so a repeat would come before the SIGTERM.
    code = f"""
import signal
awaited = {{{number}, signal.SIGTERM}}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
for _ in range(2):
    print(signal.Signals(signal.sigwait(awaited)).name, flush=True)"""
    heeding = partial(signal.signal, number, signal.SIG_DFL)  # under nohup it would be ignored
    with started("run", *python(code), start_new_session=True, preexec_fn=heeding) as process:
        assert process.stdout.readline() == "ready\n"
        process.suspend()
        os.killpg(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
        eventually(lambda: any(map(is_gone, process.children())))
        process.terminate(), process.resume()
        assert (process.stdout.read(), process.wait()) == ("SIGTERM\n", 0)


@pytest.mark.parametrize("redirection", ["2>&-", ">&-", "2> >(:)"])
def test_the_status_gets_through_closed_streams(redirection):
    script = f'"$@" run -- sh -c "exit 7" {redirection}'
    assert subprocess.run(["bash", "-c", script, "-", *GEMMTUNE], capture_output=True).returncode == 7


def test_runs_that_share_a_recording_lose_nothing_and_a_failed_one_leaves_it(cli, tmp_path):
    def adding(n):
        line = json.dumps({"m": 8, "n": n, "k": 8, "dtype": "f32", "calls": 1})
        return "run", "--record", path, "--", "sh", "-c", f"echo '{line}' >>{path}; echo; cat"

    path = tmp_path / "w.jsonl"
    run_gemmtune(*adding(1), input="")
    with started(*adding(2), stdin=subprocess.PIPE) as first:
        first.stdout.readline()
        assert "still adding" in run_gemmtune(*adding(3), input="").stderr
        assert "Recorded 2 problems. Next" in first.communicate()[1]
    assert "Recorded nothing" in cli("run", "--record", path, "--", "false", status=1).stderr
    assert sorted(line["n"] for line in cli("shapes", path, "--json").objects) == [2, 3]


def test_killing_the_wrapper_kills_the_command():
    with started("run", "--", "sh", "-c", "echo $$; exec sleep 600") as process:
        command = psutil.Process(int(process.stdout.readline()))
        process.kill()
        assert eventually(lambda: is_gone(command))


def test_a_python_without_pytorch_loads_nothing_of_ours_and_keeps_its_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    code = "import sys; print([name for name in sys.modules if name.startswith(('gemmtune', 'torch'))])"
    done = run_gemmtune("run", *python(code), env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert done.stdout == "customized\ncustomized\n[]\n"  # the first is the wrapper's own Python
    assert "none imported PyTorch" in done.stderr


def test_options_become_variables_with_absolute_paths(tmp_path):
    options = ("--db", "a.db", "--pin", "pin.jsonl", "--workspace", "1MiB", "--borrow", "--eager", "NEVER")
    inherited = {**os.environ, "GEMMTUNE_SERVER": "http://127.0.0.1:9"}
    lines = run_gemmtune("run", *options, "--", "env", cwd=tmp_path, env=inherited).stdout.splitlines()
    ours = dict(
        line.removeprefix("GEMMTUNE_").split("=", 1) for line in lines if line.startswith("GEMMTUNE_")
    )
    assert "SERVER" not in ours
    assert {name: ours[name] for name in ("DB", "PIN", "WORKSPACE", "BORROW", "EAGER")} == {
        "DB": str(tmp_path / "a.db"),
        "PIN": str(tmp_path / "pin.jsonl"),
        "WORKSPACE": str(1 << 20),
        "BORROW": "True",
        "EAGER": "never",
    }


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-program"], 127, "no such command"),
        (["--", "./train.py"], 126, "not an executable"),
        ([], 2, "COMMAND"),
        (["--eager", "often", "--", "touch", "ran"], 2, "often"),
        (["--device", "banana", "--", "touch", "ran"], 1, "banana"),
        (["--refresh", "-1", "--", "touch", "ran"], 1, "refresh"),
        (["--record", "train.py", "--", "touch", "ran"], 1, "other than a recording"),
        (["--record", ".", "--", "touch", "ran"], 1, "not a plain file"),
        (["--record", "absent/w.jsonl", "--", "touch", "ran"], 1, "absent"),
        (["--summary", "absent/s.json", "--", "touch", "ran"], 1, "absent"),
        (["--summary", "train.py", "--", "touch", "ran"], 1, "other than a summary"),
    ],
)
def test_a_mistake_is_explained_before_anything_runs(cli, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("precious")
    assert message in cli("run", *arguments, status=status).stderr
    assert (tmp_path / "train.py").read_text() == "precious"
    assert not (tmp_path / "ran").exists()


def test_a_report_that_fails_does_not_change_the_status(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    done = run_gemmtune("run", "--record", folder / "w.jsonl", "--", "rm", "-r", folder)
    assert "could not finish its report" in done.stderr
