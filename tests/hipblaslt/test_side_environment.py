"""Tuning and exporting for an application in another Python environment, on an MI300X."""

import csv

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Result
from gemmtune.tuner.devices import Device, open_library
from tests.exports.samples import rocm_validators
from tests.hipblaslt.common import WORKSPACE, small
from tests.support.cli import run_gemmtune


def test_fp8_is_tuned_as_fnuz_and_exported_for_the_named_library(mi300x_rig, tmp_path):
    named = {"GEMMTUNE_HIPBLASLT_FILE": mi300x_rig.path / "lib/libhipblaslt.so", "ROCM_PATH": tmp_path}
    env = mi300x_rig.env(**named, GEMMTUNE_DB=tmp_path / "db")
    (tmp_path / "gemms.csv").write_text("m,n,k,trans,dtype\n96,48,256,TN,fp8\n96,48,256,TN,bf16\n")
    tuned = run_gemmtune("tune", tmp_path / "gemms.csv", "--exhaustive", "--json", env=env)
    results = {result.problem.a_type: result for result in map(Result.model_validate, tuned.objects)}
    assert results.keys() == {"f8e4m3fnuz", "bf16"}

    (tmp_path / "validators.csv").write_text(rocm_validators(target=results["bf16"].target))
    tunableop = run_gemmtune(
        "export", "--format", "tunableop", "--like", tmp_path / "validators.csv", env=env
    )
    for result in results.values():
        assert f",Gemm_Hipblaslt_{result.solution.index}," in tunableop.stdout
    aiter = csv.DictReader(run_gemmtune("export", "--format", "aiter", env=env).stdout.splitlines())
    assert results["bf16"].solution.index in [int(row["solidx"]) for row in aiter]


def _default_for_ocp():
    open_library(Device("hip")).plan(small(dtype="f8e4m3", trans_b="N")).default(WORKSPACE)


def test_ocp_is_told_what_to_write(mi300x_rig):
    with pytest.raises(Untunable, match=r"gfx942 has no OCP fp8; use f8e4m3fnuz in place of f8e4m3$"):
        mi300x_rig.call(_default_for_ocp)
