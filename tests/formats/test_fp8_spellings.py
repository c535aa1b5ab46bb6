"""`fp8` and its like name no encoding, so they follow the file, `--fp8` or the GPU. No others do."""

from io import BytesIO

import pytest

from gemmtune.cache import Database
from gemmtune.formats.readers import ReadOptions, read_workload
from gemmtune.model import Problem
from tests.factories import H100, MI300X, make_result
from tests.support.cli import run_gemmtune

_FNUZ = Problem(m=64, n=64, k=64, dtype="f8e4m3fnuz")


def _type_in(text, **options):
    [demand] = read_workload(BytesIO(text.encode()), options=ReadOptions(**options)).demands
    return demand.problem.a_type


@pytest.mark.parametrize(
    ("spelling", "ocp"), [("fp8", "f8e4m3"), ("F8", "f8e4m3"), ("float8", "f8e4m3"), ("bf8", "f8e5m2")]
)
@pytest.mark.parametrize(
    ("options", "suffix"),
    [
        ({}, ""),
        ({"fp8": "fnuz"}, "fnuz"),
        ({"target": MI300X}, "fnuz"),
        ({"target": H100}, ""),
        ({"target": MI300X, "fp8": "ocp"}, ""),
    ],
)
def test_a_generic_spelling_follows_the_option_and_else_the_target(spelling, ocp, options, suffix):
    assert _type_in("8x8x8", dtype=spelling, **options) == ocp + suffix
    assert _type_in(f"m,n,k,dtype\n8,8,8,{spelling}", **options) == ocp + suffix


@pytest.mark.parametrize("spelling", ["f8e4m3", "e4m3fn", "torch.float8_e4m3fn", "e5m2", "f8e4m3fnuz"])
def test_an_explicit_spelling_stays_what_it_says(spelling):
    for options in ({"target": MI300X}, {"fp8": "fnuz"}, {"target": H100, "fp8": "ocp"}):
        assert _type_in("8x8x8", dtype=spelling, **options) == Problem(m=8, n=8, k=8, dtype=spelling).a_type


def test_an_architecture_in_the_file_decides_for_the_dtype_option_too():
    assert _type_in("gfx,M,N,K\ngfx942,8,8,8", dtype="fp8", target=H100) == "f8e4m3fnuz"


def test_in_python_fp8_is_ocp():
    assert Problem(m=8, n=8, k=8, dtype="fp8").a_type == "f8e4m3"


def test_a_job_and_a_filter_mean_the_gpus_own_fp8(cli, tmp_path):
    db = ("--db", tmp_path / "db")
    with Database(tmp_path / "db") as database:
        database.results.add(make_result(_FNUZ))
        submit = ("jobs", "submit", "8x8x8", "--dtype", "fp8", "--out-dtype", "bf8", "--json", *db)
        [job] = cli(*submit).objects
        [item] = database.jobs.items(job["id"])
        assert item.problem.matrix_types == ("f8e4m3fnuz", "f8e4m3fnuz", "bf16", "f8e5m2fnuz")

        def listed(*options):
            return [row["problem"]["a_type"] for row in cli("list", "--json", *options, *db).objects]

        assert listed("--dtype", "fp8") == ["f8e4m3fnuz"]
        assert listed("--dtype", "f8e4m3") == []
        database.results.add(make_result(Problem(m=64, n=64, k=64, dtype="f8e4m3"), H100))
        assert listed("--dtype", "fp8") == ["f8e4m3"]
        assert listed("--dtype", "fp8", "--target", "mi300x") == ["f8e4m3fnuz"]


def test_shapes_reads_for_a_device_if_asked(rig):
    env = rig.env(arch="gfx942:sramecc+:xnack-", cus=304)
    read = run_gemmtune("shapes", "8x8x8", "--dtype", "fp8", "--device", "hip:0", "--json", env=env)
    assert [row["a_type"] for row in read.objects] == ["f8e4m3fnuz"]
