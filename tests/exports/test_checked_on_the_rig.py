"""The real hipBLASLt confirms and launches what an export would write, with faulty and Stream-K kernels."""

import os
import re
from functools import partial
from types import SimpleNamespace

import pytest

from gemmtune.cache import Database
from gemmtune.model import Problem
from tests.exports.samples import MIB, rocm_validators
from tests.exports.test_on_the_rig import results_of, run_command
from tests.support.rig import GFX1100

LAYER = Problem.linear(64, 512, 512, "bf16")
UNTUNED_ROW = "GemmTunableOp_BFloat16_TN,tn_512_64_512_ld_512_512_512\n"


def run_with(variables, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setitem(os.environ, name, value)
        return run_command(*arguments)


def tune(call, folder, *options):
    (folder / "untuned.csv").write_text(UNTUNED_ROW)
    command = ("tune", folder / "untuned.csv", "--exhaustive", "--json", "--db", folder / "results.db")
    [result] = results_of(call(run_command, *command, *options))
    assert (result.problem.key, result.is_default) == (LAYER.key, False)
    (folder / "untuned.csv").write_text(rocm_validators(target=result.target) + UNTUNED_ROW)
    return result


def export(call, folder, name, *options, **variables):
    """The report, with the file as its `text`."""
    like = ["--like", folder / "untuned.csv"] * (name == "tunableop")
    command = (
        "export",
        "--format",
        name,
        *like,
        "-o",
        folder / name,
        "--json",
        "--db",
        folder / "results.db",
    )
    outcome = call(run_with, variables, *command, *options)
    [report] = outcome.objects
    outcome.expecting(0 if report["rows"] else 1)
    assert report["confirmed"]
    return SimpleNamespace(**report, text=(folder / name).read_text())


def tile_of(result):
    return re.search(r"_MT\d+x\d+x\d+_", result.solution.name)[0]


def test_no_row_names_a_kernel_that_ignores_alpha_whether_its_result_is_old_or_new(rig, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    faults = tmp_path / "faults"
    faults.touch()
    old.mkdir()
    new.mkdir()
    with rig.process(faults=faults, **GFX1100) as call:
        winner = tune(call, old)
        (old / "results.db").unlink()
        with Database(old / "results.db") as database:
            database.results.add(winner.model_copy(update={"check_version": 1, "alternatives": ()}))
        assert f"Gemm_Hipblaslt_{winner.solution.index}," in export(call, old, "tunableop").text

        faults.write_text(f"ignores_alpha@{tile_of(winner)}\n")
        made = export(call, old, "tunableop")  # which merges into the file that names the kernel
        assert "Gemm_Hipblaslt" not in made.text
        assert "would also serve bf16 TN 512x64x512 alpha beta,in_place" in made.left_out[0]["detail"]

        retuned = tune(call, new)
        written = re.findall(r"Gemm_Hipblaslt_(\d+)", export(call, new, "tunableop").text)
    assert written == ([] if tile_of(retuned) == tile_of(winner) else [str(retuned.solution.index)])


@pytest.fixture(scope="module")
def stream_k(rig):
    """Every kernel wants 100 MiB: more than the tuner and PyTorch usually have, and less than AITER has."""
    with rig.process(stream_k=f"{100 * MIB}@", **GFX1100) as call:
        yield call


def test_a_kernel_that_was_timed_without_its_workspace_goes_only_where_it_runs_so(stream_k, tmp_path):
    assert tune(stream_k, tmp_path).solution.workspace_bytes < 100 * MIB
    for name in ("tunableop", "aiter", "migraphx"):
        made = export(stream_k, tmp_path, name)
        assert (made.rows, [omission["reason"] for omission in made.left_out]) == (0, ["workspace"])
        assert "100 MiB" in made.left_out[0]["detail"]
    assert export(stream_k, tmp_path, "hipblaslt-override").rows == 1


def test_a_kernel_that_was_timed_with_it_needs_a_pytorch_that_has_as_much(stream_k, tmp_path):
    result = tune(stream_k, tmp_path, "--workspace", "128MiB")
    to_pytorch = partial(export, stream_k, tmp_path, "tunableop", "--workspace", "128MiB")
    assert to_pytorch().rows == 0
    roomy = to_pytorch(HIPBLASLT_WORKSPACE_SIZE="131072")
    assert f"Gemm_Hipblaslt_{result.solution.index}," in roomy.text
    assert export(stream_k, tmp_path, "aiter").rows == 1

    # The same row, now in a file of the user's for a problem that has no result.
    (tmp_path / "tunableop").write_text(roomy.text.replace("tn_512_64_", "tn_512_128_"))
    merged = to_pytorch()
    assert "Gemm_Hipblaslt" not in merged.text
    assert any("removed" in warning and "needs 100 MiB" in warning for warning in merged.warnings)
