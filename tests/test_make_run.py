"""`make run` on a machine with no GPU."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from tests.support import lacking

ROOT = Path(__file__).resolve().parents[1]


def test_without_a_gpu_it_plans_a_model_tunes_on_the_cpu_and_says_what_next(tmp_path):
    if not shutil.which("make"):
        lacking("make", "make is not installed")
    venv = tmp_path / "venv"
    venv.mkdir()
    (venv / "bin").symlink_to(sysconfig.get_path("scripts"))
    # --old-file takes the environment as installed.
    command = ["make", "run", f"VENV={venv}", f"--old-file={venv}/.base", "GPU="]
    said = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"GEMMTUNE_BUDGET": "0.05"}, text=True)

    for words in ("lm_head", "Worth tuning? Not measured yet", "4 problems", "Next, after"):
        assert words in said
    assert not Path(os.environ["XDG_DATA_HOME"]).exists()
