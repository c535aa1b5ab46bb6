"""PyTorch's own TunableOp code loads an export, and launches its winners on the rig."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import is_required
from tests.support.cli import run_gemmtune
from tests.support.rig import GFX1201, SLOW_LT, GemmLogs, Rig, built_folder, gemms_of

PYTORCH_WORKSPACE_BYTES = 76 << 20
LAYER = "mm TN 192 48 256"

pytestmark = pytest.mark.skipif(
    not is_required("tunableop"), reason="these take minutes: run `make test-tunableop`"
)


@dataclass(frozen=True)
class Application:
    """Its GEMMs are the arguments of tunableop.cpp. The files have the names that PyTorch gives them."""

    program: Path
    rig: Rig
    folder: Path
    has_rocblas: bool = False

    def tune(self, gemms, **settings):
        (self.folder / "validators.csv").write_text(self._start("validators"))
        self._start(*gemms, PYTORCH_TUNABLEOP_RECORD_UNTUNED=1)
        return self._gemmtune("tune", "tunableop_untuned0.csv", "--exhaustive", **settings)

    def export(self, **settings):
        files = "--like validators.csv --like tunableop_untuned0.csv -o tunableop_results0.csv"
        [report] = self._gemmtune("export", "--format", "tunableop", *files.split(), **settings)
        return report

    def run(self, gemms, **settings):
        """What became of each output, and what hipBLASLt ran."""
        logs = GemmLogs(self.folder)
        return self._start(*gemms, **logs.settings, **settings).split(), logs.read()

    def _start(self, *arguments, **settings):
        switches = {"ENABLED": 1, "TUNING": 0, "ROCBLAS_ENABLED": int(self.has_rocblas)}
        env = self.rig.env(**{f"PYTORCH_TUNABLEOP_{name}": switches[name] for name in switches}, **settings)
        command = [self.program, *" ".join(arguments).split()]
        return subprocess.check_output(command, env=env, cwd=self.folder, text=True, timeout=300)

    def _gemmtune(self, *arguments, status=0, **settings):
        env = self.rig.env(GEMMTUNE_DB=self.folder / "results.db", **settings)
        return run_gemmtune(*arguments, "--json", status=status, env=env, cwd=self.folder).objects


@pytest.fixture
def program():
    return built_folder("tunableop", part="tunableop") / "tunableop"


@pytest.fixture
def application(program, newer_rig, tmp_path):
    """On gfx1201, since the tables of gfx90a and the MI300X leave no choice of kernel for TT."""
    return Application(program, Rig(newer_rig.path, GFX1201), tmp_path)


def assert_each_row_launches_its_winner(application, gemms):
    results = application.tune(gemms)
    assert application.export()["rows"] == len(gemms)
    outputs, ran = application.run(gemms)
    assert outputs == ["written"] * len(gemms)
    assert ran == gemms_of(results)


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
def test_bf16_rows_launch_their_winners(application, trans):
    gemms = [f"{kind} {trans} 192 48 256" for kind in ("mm", "bias", "bmm")]
    assert_each_row_launches_its_winner(application, gemms)


def test_fnuz_fp8_rows_launch_their_winners_on_an_mi300x(program, mi300x_rig, tmp_path):
    gemms = [f"{kind} TN 192 48 256" for kind in ("fp8", "fp8_rows", "fp8_rows_bias")]
    assert_each_row_launches_its_winner(Application(program, mi300x_rig, tmp_path), gemms)


def test_rocblas_rows_launch_their_winners_on_an_mi300x(program, rocblas_5_rig, tmp_path):
    rig = Rig(rocblas_5_rig.path, {**rocblas_5_rig.usual_settings, **SLOW_LT})
    application = Application(program, rig, tmp_path, has_rocblas=True)
    gemms = ["mm TN 192 48 256", "mm NT 192 48 256", "bmm NN 192 48 256"]
    results = application.tune(gemms)
    application.export()
    assert (tmp_path / "tunableop_results0.csv").read_text().count("Gemm_Rocblas_") == len(gemms)
    outputs, ran = application.run(gemms)
    assert outputs == ["written"] * len(gemms)
    assert ran.virtual_us == pytest.approx(sum(result["best"]["time_us"] for result in results), abs=0.01)


@pytest.mark.parametrize(
    ("need_bytes", "output"),
    [(PYTORCH_WORKSPACE_BYTES - 1, "written"), (PYTORCH_WORKSPACE_BYTES, "unwritten")],
)
def test_a_row_that_needs_all_the_workspace_is_skipped_without_an_error(application, need_bytes, output):
    """The row is exported before its kernel has that need, since the export would refuse it."""
    application.tune([LAYER])
    application.export()
    outputs, ran = application.run([LAYER], stream_k=f"{need_bytes}@")
    assert (outputs, bool(ran.virtual_us)) == ([output], output == "written")


@pytest.mark.parametrize("need_bytes", [PYTORCH_WORKSPACE_BYTES, 100 << 20])
def test_the_export_writes_no_row_that_would_be_skipped(application, need_bytes):
    """With the larger need the winner is stored as needing nothing, since the tuner offers only 76 MiB."""
    stream_k = f"{need_bytes}@"
    [result] = application.tune([LAYER], stream_k=stream_k)
    assert not result["is_default"]
    report = application.export(status=1, stream_k=stream_k)
    assert [omission["reason"] for omission in report["left_out"]] == ["workspace"]
    outputs, _ = application.run([LAYER], stream_k=stream_k)
    assert outputs == ["default"]
