"""The rig as an MI300X, whose fp8 is FNUZ. The functions that are not tests run in a process on the rig."""

import os
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fnuz

from gemmtune import Client, Problem
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.errors import Untunable
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.devices import Device
from gemmtune.tuner.tuner import Tuner
from tests.hipblaslt.common import EXHAUSTIVE, small
from tests.support.accuracy import assert_accurate
from tests.support.rig import read_launches

TOKENS, IN_FEATURES, OUT_FEATURES = 48, 256, 96


@pytest.fixture(scope="module")
def mi300x_tuner(mi300x_rig):
    with pytest.MonkeyPatch.context() as patch:
        mi300x_rig.use(patch)
        tuner = Tuner(Device("hip"))
    with tuner:
        yield tuner


def run_layer(snapshot, scales):
    """The client's output, the exact one, the client's hits, and the virtual microseconds of its launches."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((TOKENS, IN_FEATURES)).astype(float8_e4m3fnuz)
    weight = rng.standard_normal((OUT_FEATURES, IN_FEATURES)).astype(float8_e4m3fnuz)
    counts = (TOKENS, OUT_FEATURES) if scales == "row" else (1, 1)
    scale_x, scale_weight = (rng.uniform(0.5, 2, (count, 1)).astype(np.float32) for count in counts)
    out = np.zeros((TOKENS, OUT_FEATURES), bfloat16)
    with Client(snapshot, device="hip:0", timeout_s=120) as client:
        client.linear(x, weight, out=out, scale_x=scale_x.ravel(), scale_weight=scale_weight.ravel())
    exact = (scale_x * x.astype(float)) @ (scale_weight * weight.astype(float)).T
    time_us = sum(launch.virtual_ns for launch in read_launches(Path(os.environ["FAKEHIP_LOG"]))) / 1000
    return out.astype(float), exact, client.stats().hits, time_us


@pytest.mark.parametrize("scales", ["scalar", "row"])
def test_fnuz_fp8_is_tuned_checked_and_run(mi300x_rig, mi300x_tuner, tmp_path, scales):
    layer = Problem.linear(
        TOKENS, IN_FEATURES, OUT_FEATURES, dtype="f8e4m3fnuz", scale_a=scales, scale_b=scales
    )
    result = mi300x_tuner.tune(layer, EXHAUSTIVE)
    assert (result.target.arch, result.target.compute_units) == ("gfx942:sramecc+:xnack-", 304)
    assert not result.is_default
    assert_accurate(result)

    write_snapshot(Snapshot.of((result,)), tmp_path / "snapshot.jsonl")
    out, exact, hits, time_us = mi300x_rig.call(
        run_layer, tmp_path / "snapshot.jsonl", scales, log=tmp_path / "log"
    )
    np.testing.assert_allclose(out, exact, rtol=2**-8, atol=1e-3)
    assert (hits, time_us) == (1, pytest.approx(result.time_us, abs=0.002))


def test_it_has_bf16_kernels_but_none_for_ocp_fp8(mi300x_tuner):
    assert_accurate(mi300x_tuner.tune(small(), EXHAUSTIVE))
    with pytest.raises(Untunable, match="not supported"):
        mi300x_tuner.tune(small(dtype="f8e4m3", trans_b="N"), EXHAUSTIVE)
