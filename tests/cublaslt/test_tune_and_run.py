"""From `gemmtune tune` to a Client's numbers. The times are the recording's, and measure nothing."""

import numpy as np
import pytest

from gemmtune import Client, Problem, Result
from gemmtune.cache import Database
from tests.cublaslt.common import VOCABULARY, VOCABULARY_NAME, config_of, small
from tests.cublaslt.fake.machine import machine
from tests.cublaslt.fake.recordings import recording
from tests.factories import make_result
from tests.support.accuracy import assert_accurate
from tests.support.cli import run_gemmtune


def integers(*shape, dtype="float16"):
    """Small enough for every product here to be exact."""
    return np.random.default_rng(shape).integers(-1, 2, shape, np.int8).astype(dtype)


@pytest.fixture(scope="module")
def tuned(fake_h100, tmp_path_factory):
    """The database and the result. The search is exhaustive, so a busy machine does not change it."""
    path = tmp_path_factory.mktemp("tuned") / "gemmtune.db"
    problem = ("50257x64x768", "--dtype", "f16", "--trans", "TN")
    with fake_h100.for_children():
        outcome = run_gemmtune("tune", *problem, "--device", "cuda:0", "--exhaustive", "--db", path, "--json")
    (line,) = outcome.objects
    return path, Result(**line)


def test_the_command_picks_a_kernel_near_the_recorded_best_and_checks_it(tuned):
    _, result = tuned
    recorded = recording(VOCABULARY_NAME)
    winner_us = recorded.rows[config_of(result.solution)].time_us
    assert (result.problem, result.target.device_name) == (VOCABULARY, "Recorded H100")
    assert winner_us <= 1.03 * recorded.best_us
    assert result.time_us == pytest.approx(winner_us)
    assert config_of(result.default_solution) == recorded.heuristic[0]
    assert result.default_time_us == pytest.approx(recorded.rows[recorded.heuristic[0]].time_us)
    assert_accurate(result)


def test_a_client_confirms_the_winner_and_runs_it(library, tuned):
    path, result = tuned
    x, weight = integers(64, 768), integers(50257, 768)
    with Client(path, device="cuda:0", timeout_s=120) as client:
        y = client.linear(x, weight)
        assert (client.target, client.stats().hits) == (result.target, 1)
    assert machine.launches == {config_of(result.solution): 1}
    np.testing.assert_array_equal(y, x.astype("float32") @ weight.astype("float32").T)


def test_a_client_runs_the_default_in_place_of_a_solution_that_the_library_refuses(library, tmp_path):
    x, weight = integers(48, 112), integers(80, 112)
    assert Problem.linear(48, 112, 80, "f16") == small()
    with Database(tmp_path / "db") as database:
        database.results.add(make_result(small(), library.target, solution={"config": {"id": 24, "tile": 1}}))
    with Client(tmp_path / "db", device="cuda:0", timeout_s=120) as client:
        np.testing.assert_array_equal(client.linear(x, weight), x @ weight.T)
        assert client.stats().rejections == {"unsupported": 1}
    assert list(machine.launches) == recording(VOCABULARY_NAME).heuristic[:1]


def test_each_call_on_another_gpu_has_its_own_scalars_and_bias(library, tmp_path):
    a, b, c = integers(48, 112), integers(112, 80), integers(48, 80)
    Database(tmp_path / "db").close()
    with Client(tmp_path / "db", device="cuda:1", timeout_s=120) as client:
        for alpha, beta, bias in ((2, 3, integers(80)), (-3, 2, integers(80) + 5)):
            out = client.matmul(a, b, alpha=alpha, beta=beta, c=c, bias=bias)
            np.testing.assert_array_equal(out, alpha * a @ b + beta * c + bias)
    assert machine.thread.device == 0
