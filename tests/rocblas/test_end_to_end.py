"""From `gemmtune tune` to a client and to other tools, with the real rocBLAS."""

import json
import os
from pathlib import Path

import pytest

from gemmtune import Client
from gemmtune.model import Result
from tests.client.cpu import assert_close, random
from tests.exports.samples import rocm_validators
from tests.support.cli import run_gemmtune
from tests.support.rig import SLOW_LT, Rig, built_folder, read_launches
from tests.support.rig_migraphx import Migraphx, Product

LAYER = ("80x48x96", "--trans", "TN", "--dtype", "f32")


class Tuned:
    def __init__(self, rig, folder, *workload, **settings):
        self.rig, self.database = Rig(rig.path, {**rig.usual_settings, **SLOW_LT}), folder / "results.db"
        printed = self.gemmtune("tune", *workload, "--exhaustive", "--json", **settings).objects
        self.results = [Result.model_validate(each, extra="ignore") for each in printed]

    def gemmtune(self, *arguments, **settings):
        return run_gemmtune(*arguments, env=self.rig.env(GEMMTUNE_DB=self.database, **settings))


@pytest.fixture(scope="module")
def tuned(rocblas_5_rig, tmp_path_factory):
    return Tuned(rocblas_5_rig, tmp_path_factory.mktemp("tuned"), *LAYER)


def run_layer(database):
    """The virtual time of one call, whose numbers must be right."""
    x, weight, log = random(48, 96), random(80, 96), Path(os.environ["FAKEHIP_LOG"])
    with Client(database, device="hip:0", timeout_s=120) as client:
        log.write_text("")
        assert_close(client.linear(x, weight), x @ weight.T)
    return sum(launch.virtual_ns for launch in read_launches(log)) / 1000


def test_a_client_runs_rocblas_winner(tuned, tmp_path):
    [result] = tuned.results
    virtual_us = tuned.rig.call(run_layer, tuned.database, log=tmp_path / "log")
    assert virtual_us == pytest.approx(result.best.time_us, abs=0.01)


@pytest.mark.parametrize("trouble", ["another build", "no rocBLAS", "a failed launch"])
def test_a_client_falls_back_on_the_lt_winner(tuned, newer_rig, tmp_path, trouble):
    (tmp_path / "TensileLibrary_lazy_gfx942.dat").write_text("another table")
    settings = {
        "another build": {"ROCBLAS_TENSILE_LIBPATH": tmp_path},
        "no rocBLAS": {"ROCM_PATH": newer_rig.path},
        "a failed launch": {"faults": "launch_fails@rocblas("},
    }[trouble]
    [result] = tuned.results
    virtual_us = tuned.rig.call(run_layer, tuned.database, log=tmp_path / "log", **settings)
    assert virtual_us == pytest.approx(result.time_us, abs=0.01)


def test_a_rocblas_that_computes_wrongly_wins_nothing(rocblas_5_rig, tmp_path):
    [result] = Tuned(rocblas_5_rig, tmp_path, *LAYER, faults="k_tail@rocblas(").results
    assert result.best is None
    assert ("rocblas", "wrong_result") in {
        (each.solution.provider, each.reason) for each in result.rejections
    }


@pytest.mark.parametrize("version", ["5.2.0.", "5.1.0."])
def test_tunableop_gets_its_rows_if_pytorch_has_that_rocblas(tuned, tmp_path, version):
    validators = rocm_validators(target=tuned.results[0].target).replace("5.2.0.abc123", version)
    (tmp_path / "like.csv").write_text(validators)
    exported = tuned.gemmtune("export", "--format", "tunableop", "--like", tmp_path / "like.csv")
    has_row = f",Gemm_Rocblas_{tuned.results[0].best.solution.index}," in exported.stdout
    assert (has_row, "and the tool has 5.1.0." in exported.stderr) == (
        version == "5.2.0.",
        version == "5.1.0.",
    )


def test_the_real_migraphx_launches_the_exported_solutions(rocblas_4_rig, tmp_path):
    migraphx = Migraphx(built_folder("migraphx") / "migraphx-driver", rocblas_4_rig, tmp_path, "rocblas")
    products = [
        Product((1, 128, 256), (256, 192)),
        Product((32, 256), (192, 256), c=(32, 192), trans_weight=True),
        Product((1, 8, 64, 128), (1, 8, 128, 64)),
        Product((2, 40, 256), (256, 128)),
    ]
    captured, exported = tmp_path / "captured.json", tmp_path / "exported.json"
    migraphx.capture(products, captured)
    tuned = Tuned(rocblas_4_rig, tmp_path, captured)
    assert len(tuned.results) == len(products)
    tuned.gemmtune("export", "--format", "migraphx", "--like", captured, "-o", exported)
    written = [index for key, index in json.loads(exported.read_text()) if key["name"] == "rocblas"]
    assert sorted(written) == sorted(result.best.solution.index for result in tuned.results)
    expected_us = sum(result.best.time_us for result in tuned.results)
    assert migraphx.run(products, exported).virtual_us == pytest.approx(expected_us, abs=0.01)
