"""Racing PyTorch's own call, on the CPU."""

import os
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest

from gemmtune.errors import GemmtuneError
from gemmtune.model import Problem, Settings
from gemmtune.model.operands import operands_of
from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.tuner import Tuner
from tests.support import lacking
from tests.support.cli import run_gemmtune

CPU = Device("cpu")
SIZES = {"m": 24, "n": 8, "k": 16, "dtype": "f64"}


@pytest.fixture
def _with_torch():
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")


@pytest.mark.usefixtures("_with_torch")
@pytest.mark.parametrize(
    "fields",
    [
        *({"trans_a": a, "trans_b": b} for a in "NT" for b in "NT"),
        {"lda": 31, "ldb": 19, "ldd": 27},
        {"epilogue": "bias", "alpha": 2},
        {"epilogue": "relu_bias"},
        {"beta": 0.5, "in_place": True},
        {"batch": 3, "stride_a": 0},
        {"batch": 3, "beta": 1, "in_place": True},
    ],
    ids=str,
)
def test_the_call_that_is_raced_computes_the_problem(fields):
    from gemmtune.tuner.pytorch_calls import PyTorchPlan

    problem, outputs = Problem(**SIZES, **fields), []
    for plan in (open_library(CPU).plan(problem), PyTorchPlan(problem, CPU)):
        rng = np.random.default_rng(0)
        arrays = {name: rng.normal(size=x.layout.span_bytes // 8) for name, x in operands_of(problem).items()}
        at = {name: array.ctypes.data for name, array in arrays.items()}
        with closing(plan):
            plan.set_vectors({"bias": at["bias"]} if problem.has_bias else {})
            plan.default(0).launch(at["a"], at["b"], at["d"], at["d"], 0, 0, 0)
        outputs.append(arrays["d"])
    np.testing.assert_allclose(*outputs)


@pytest.mark.usefixtures("_with_torch")
def test_tune_stores_and_shows_the_race_where_pytorch_has_such_a_call(cli, tmp_path):
    (tmp_path / "w.csv").write_text("m,n,k,epilogue\n130,8,140,none\n130,9,140,relu\n")
    db, variables = ("--db", tmp_path / "r.db"), {**os.environ, "GEMMTUNE_RACE_PYTORCH": "1"}
    done = run_gemmtune("tune", tmp_path / "w.csv", "--device", "cpu", "--budget", 1, *db, env=variables)
    assert "of 1 problem raced" in done.stdout
    assert "PyTorch's own call" in cli("show", "130x8x140", *db).stdout
    assert "PyTorch's own call" not in cli("show", "130x9x140", *db).stdout


def test_a_broken_pytorch_costs_only_the_race(tmp_path, monkeypatch, caplog):
    (tmp_path / "torch.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GEMMTUNE_RACE_PYTORCH", "1")
    with Tuner(CPU) as tuner:
        results = [tuner.tune(Problem(**SIZES), Settings(budget_s=0.1)) for _ in range(2)]
    assert [(each.verified, each.pytorch) for each in results] == [(True, None)] * 2
    assert caplog.text.count("are not raced") == 1


def test_a_mistyped_variable_is_refused(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_RACE_PYTORCH", "ja")
    with pytest.raises(GemmtuneError, match="must be auto, 0 or 1"):
        Tuner(CPU)
