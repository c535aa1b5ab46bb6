"""`gemmtune run` and its variables, on PyTorch programs that do not import gemmtune."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from random import Random

import pytest

from gemmtune import Problem
from gemmtune.cache.database import Database
from gemmtune.client.api import Api
from gemmtune.formats.readers import read_workload
from tests.client.cpu import DEFAULT, LAYER, tuned
from tests.factories import make_best
from tests.support import lacking
from tests.support.cli import GEMMTUNE, run_gemmtune
from tests.support.waiting import eventually

PRELUDE = """
import multiprocessing, os, signal, sys, torch

def multiply(tokens, times=1, out_features=7):
    for _ in range(times):
        assert (torch.ones(tokens, 12) @ torch.ones(out_features, 12).T == 12).all()
"""


@pytest.fixture
def program(tmp_path):
    """Writes a script, and gives the command that runs it."""
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")

    def write(code):
        (tmp_path / "app.py").write_text(PRELUDE + code)
        return sys.executable, tmp_path / "app.py"

    return write


@pytest.fixture
def db(tmp_path):
    """Five tokens are tuned, at six the default won, and the result for seven was never checked."""
    with Database(str(tmp_path / "results.db")) as cache:
        cache.results.add(tuned())
        cache.results.add(tuned(LAYER.with_n(6), DEFAULT, is_default=True, time_us=50))
        cache.results.add(tuned(LAYER.with_n(7), "no such kernel"))
    return tmp_path / "results.db"


def calls_by_tokens(cli, path):
    return {line["n"]: line["calls"] for line in cli("shapes", path, "--json").objects}


def test_the_summary_counts_the_calls_that_fell_back_once_more_and_apart(program, tmp_path):
    with Database(str(db := tmp_path / "results.db")) as cache:
        cache.results.add(tuned(best=make_best()))
    done = run_gemmtune("run", "--db", db, "--summary", tmp_path / "s.json", "--", *program("multiply(5, 3)"))
    assert "saw 3 matrix products" in done.stderr
    assert f"3 {make_best().solution.provider}: unavailable" in done.stderr
    assert done.stderr.count("falling back") == 1


def test_the_summary_tells_all_outcomes_apart(program, db, tmp_path):
    command = program("""
multiply(5, 4), multiply(6, 3), multiply(7, 2), multiply(8), multiply(9, 4)
torch.ones(7, 12) @ torch.ones(12)
print("torch._dynamo" in sys.modules)""")
    done = run_gemmtune("run", "--db", db, "--summary", tmp_path / "summary.json", "--", *command)
    assert done.stdout == "False\n"  # importing the compiler would add a second to every process
    assert done.stderr.splitlines()[-9:] == [
        "gemmtune saw 15 matrix products:",
        "   4 ran a tuned kernel",
        "   3 kept the default, as nothing was faster",
        "   5 missed, as they are not tuned yet",
        "   2 were refused",
        "       2 unknown: this library has no such kernel",
        "   1 cannot be tuned",
        "       1 matrix-vector products",
        "Not tuned: 2 problems. --record FILE lists them.",
    ]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["tuned"], summary["rejections"], summary["missed_problems"]) == (4, {"unknown": 2}, 2)


def test_a_recording_has_every_call_of_processes_that_end_in_any_way(cli, program, tmp_path):
    command = program("""
def end(how):
    multiply(5, 1500), multiply(how)
    os._exit(0) if how == 1 else os.kill(os.getpid(), signal.SIGKILL)

if __name__ == "__main__":
    multiply(5, 2)
    os.chdir("/")
    for method, how in ("fork", 1), ("spawn", 2):
        process = multiprocessing.get_context(method).Process(target=end, args=[how])
        process.start(), process.join()
    multiply(5, 3)
    os.kill(os.getpid(), signal.SIGTERM)""")
    done = run_gemmtune("run", "--record", "w.jsonl", "--", *command, cwd=tmp_path, status=-signal.SIGTERM)
    assert calls_by_tokens(cli, tmp_path / "w.jsonl") == {5: 3005, 1: 1, 2: 1}
    assert len((tmp_path / "w.jsonl").read_text().splitlines()) == 3
    assert "3,007 matrix products in 3 processes" in done.stderr


def test_every_rank_of_torchrun_runs_tuned_kernels(program, db):
    _, script = program("multiply(5, 1 + int(os.environ['RANK']))")
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    done = run_gemmtune("run", "--db", db, "--", sys.executable, *launcher, script)
    assert "3 matrix products in 2 processes:\n  3 ran a tuned kernel" in done.stderr


def test_a_service_hears_the_misses_of_a_process_that_had_no_time_to_tell(program, start_server):
    server = start_server()
    command = program("multiply(5, out_features=41); os._exit(0)")
    run_gemmtune("run", "--server", server.url, "--timeout", "120", "--", *command)
    with Api(server.url) as api:
        (wanted,) = eventually(api.demand.most_wanted)
        assert wanted.problem.key == Problem.linear(5, 12, 41, "f32").key
        assert len(api.jobs.page().items) == 1


def test_bench_says_what_comes_first_when_every_call_missed(cli, program, db):
    only_when_tuned = ("sh", "-c", '[ "$GEMMTUNE_RUN" != 1 ] || "$@"', "sh", *program("multiply(8)"))
    done = cli("bench", "--db", db, "--pairs", 1, "--warm-up", 0, "--", *only_when_tuned)
    assert "Nothing to compare" in done.stdout
    assert "`gemmtune run --record FILE`, then `gemmtune tune FILE`" in done.stdout


@pytest.mark.parametrize("by_command", [True, False])
def test_a_forked_worker_is_counted_to_its_end_and_a_seed_holds(program, db, by_command):
    python, script = program("""
print(random.random())
worker = multiprocessing.get_context("fork").Process(target=multiply, args=[5, 1500])
worker.start(), worker.join()""")
    script.write_text(f"import random; random.seed(0)\n{script.read_text()}")
    variables = {**os.environ, "GEMMTUNE_RUN": "1", "GEMMTUNE_DB": str(db), "GEMMTUNE_EAGER": "always"}
    command = [*((*GEMMTUNE, "run", "--") if by_command else ()), python, script]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert done.stderr.count("1,500 ran a tuned kernel") == 1
    assert float(done.stdout) == Random(0).random()


def test_variables_alone_do_the_same(cli, program, db, tmp_path):
    variables = {"GEMMTUNE_RUN": "1", "GEMMTUNE_DB": str(db), "GEMMTUNE_RECORD": str(tmp_path / "w.jsonl")}
    done = subprocess.run(
        program("multiply(5, 2)"), env={**os.environ, **variables}, capture_output=True, text=True, check=True
    )
    assert "2 ran a tuned kernel" in done.stderr
    assert calls_by_tokens(cli, tmp_path / "w.jsonl") == {5: 2}


def test_without_the_variable_importing_pytorch_loads_only_the_entry_point(program):
    code = "print(*[name for name in sys.modules if name.startswith('gemmtune')])"
    done = subprocess.run(program(code), capture_output=True, text=True, check=True)
    assert max(done.stdout.split(), key=len) == "gemmtune.autoload.gemmtune_autoload"
    assert "gemmtune.model" not in done.stdout


def test_a_program_runs_on_when_its_database_is_damaged(program, tmp_path):
    (tmp_path / "bad.db").write_text("no database " * 100)
    done = run_gemmtune("run", "--db", tmp_path / "bad.db", "--", *program("multiply(5); print('done')"))
    assert done.stdout == "done\n"
    assert "bad.db" in done.stderr


def test_a_program_runs_on_when_gemmtune_cannot_be_loaded(program, tmp_path):
    python, script = program("multiply(5); print('done')")
    script.write_text(f"import sys; sys.modules['pydantic_settings'] = None\n{script.read_text()}")
    done = run_gemmtune("run", "--", python, script)
    assert done.stdout == "done\n"
    assert "runs untuned" in done.stderr
    assert "reached no process" in done.stderr


def test_a_program_may_import_gemmtune_first_and_compile_a_drop_in(program, db):
    python, script = program("""
with torch.no_grad():
    compiled = torch.compile(lambda x: gt.linear(x, torch.ones(7, 12)), backend="eager", fullgraph=True)
    assert (compiled(torch.ones(5, 12)) == 12).all()""")
    script.write_text(f"from gemmtune.integrations import torch as gt\n{script.read_text()}")
    done = run_gemmtune("run", "--db", db, "--", python, script)
    assert "1 matrix product:\n  1 ran a tuned kernel" in done.stderr


def test_a_recording_holds_the_work_that_cannot_be_tuned(program, tmp_path):
    command = program("""
for _ in range(3):
    torch._weight_int8pack_mm(torch.ones(5, 16), torch.ones(32, 16, dtype=torch.int8), torch.ones(32))
torch.ones(7, 12) @ torch.ones(12)
torch.ones(2, 3, dtype=torch.int64) @ torch.ones(3, 4, dtype=torch.int64)
torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 4, 8))
multiply(5)""")
    for _ in range(2):  # the second run takes the file for a recording
        done = run_gemmtune("run", "--record", tmp_path / "w.jsonl", "--", *command)
        assert "Recorded 1 problem." in done.stderr
    assert {
        each.kind: (each.calls, each.flops) for each in read_workload(tmp_path / "w.jsonl").untunable
    } == {
        "products with quantized weights": (3, 3 * 2 * 5 * 16 * 32),
        "matrix-vector products": (1, 2 * 7 * 12),
        "mm of int64 and int64": (1, 2 * 2 * 3 * 4),
        "fused attention": (1, None),
    }


def test_a_grouped_product_that_pytorch_runs_as_plain_ones_is_recorded_once(program, tmp_path):
    command = program("""
offsets = torch.tensor([8, 24], dtype=torch.int32)
torch._grouped_mm(torch.ones(24, 16), torch.ones(2, 16, 32), offsets)""")
    run_gemmtune("run", "--record", tmp_path / "w.jsonl", "--", *command)
    workload = read_workload(tmp_path / "w.jsonl")
    assert (workload.flops, workload.untunable) == (2 * 24 * 16 * 32, ())
    assert [str(each.problem) for each in workload.demands] == ["f32 NN 32x17..32x16 groups=2"]


def test_a_grouped_product_is_recorded_tuned_and_then_served_at_other_row_counts(program, tmp_path):
    command = program("""
for rows in (20, 31):
    offsets = torch.tensor([8, rows], dtype=torch.int32)
    assert (torch._grouped_mm(torch.ones(rows, 16), torch.ones(2, 16, 32), offsets) == 16).all()
torch._grouped_mm(torch.ones(4, 16), torch.ones(16, 8), torch.tensor([8, 16], dtype=torch.int32))""")
    workload, db, summary = tmp_path / "w.jsonl", ("--db", tmp_path / "db"), tmp_path / "summary.json"
    run_gemmtune("run", *db, "--record", workload, "--", *command)
    assert [(each.calls, each.flops) for each in read_workload(workload).untunable] == [(1, 2 * 4 * 16 * 8)]
    run_gemmtune("tune", workload, *db, "--device", "cpu", "--budget", "0.1")
    run_gemmtune("run", *db, "--summary", summary, "--", *command)
    counts = json.loads(summary.read_text())
    assert (counts["hits"], counts["misses"]) == (2, 0)


def test_a_recording_that_was_never_merged_may_begin_with_an_untunable_call(program, tmp_path):
    command = program("torch.ones(7, 12) @ torch.ones(12)\nmultiply(5)")
    variables = {**os.environ, "GEMMTUNE_RUN": "1", "GEMMTUNE_RECORD": str(tmp_path / "w.jsonl")}
    for _ in range(2):
        subprocess.run(command, env=variables, check=True)
    assert read_workload(tmp_path / "w.jsonl").flops == 2 * 2 * 7 * 12 * (1 + 5)
