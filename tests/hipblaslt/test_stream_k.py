"""Kernels whose workspace depends on the limit offered. Without it they take 1.4 times as long."""

import pytest

from gemmtune import Client
from gemmtune.cache import Database
from gemmtune.model import Settings
from tests.client.test_hipblaslt import LAYER, WEIGHT, X
from tests.hipblaslt.common import EXHAUSTIVE
from tests.support.rig import GFX1100, read_launches

MIB = 1 << 20
STREAM_K = {"stream_k": f"{8 * MIB}@", **GFX1100}


def test_each_smaller_workspace_gets_a_pick_that_was_timed_at_that_limit(new_tuner):
    with new_tuner(**STREAM_K) as tuner:
        result = tuner.tune(LAYER, EXHAUSTIVE)
        alone = tuner.tune(LAYER, Settings(exhaustive=True, workspace_bytes=MIB))
    less = result.within(MIB)
    assert (result.solution.workspace_bytes, less.solution.workspace_bytes) == (8 * MIB, 0)
    assert less.default_time_us == pytest.approx(alone.default_time_us, rel=0.01)
    assert less.time_us == pytest.approx(1.4 * result.time_us, rel=0.01)
    assert less.is_default == alone.is_default


def run_layer(database):
    with Client(database, device="hip:0", timeout_s=120) as client:
        client.linear(X, WEIGHT)


def test_a_client_runs_a_kernel_as_it_was_timed_though_it_has_more_workspace(new_tuner, rig, tmp_path):
    with new_tuner(**STREAM_K) as tuner, Database(tmp_path / "results.db") as database:
        result = tuner.tune(LAYER, Settings(exhaustive=True, workspace_bytes=MIB))
        database.results.add(result)
    assert not result.is_default
    rig.call(run_layer, tmp_path / "results.db", **STREAM_K, log=tmp_path / "launches.tsv")
    ran_us = sum(launch.virtual_ns for launch in read_launches(tmp_path / "launches.tsv")) / 1000
    assert ran_us == pytest.approx(result.time_us, rel=0.01)
