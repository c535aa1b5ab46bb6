"""The TunableOp export against a real PyTorch on a real GPU."""

import os
import subprocess
import sys

import pytest

from tests.exports.samples import exported, rocm_validators, won
from tests.support.cli import run_gemmtune
from tests.support.tuned_gpu import DOWN, HIDDEN, TOKENS, UP, WIDTH

APPLICATION = f"""
import torch
from torch.nn.functional import linear

def random(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)

for tokens, inputs, outputs, biased in (
    ({TOKENS}, {WIDTH}, {HIDDEN}, True), ({TOKENS}, {HIDDEN}, {WIDTH}, False), (1, {HIDDEN}, {WIDTH}, False)
):
    operands = [random(tokens, inputs), random(outputs, inputs), *[random(outputs)] * biased]
    expected = linear(*(operand.cpu().double() for operand in operands))
    assert (linear(*operands).cpu() - expected).norm() < 0.01 * expected.norm()
random(3, {TOKENS}, {HIDDEN}) @ random(3, {WIDTH}, {HIDDEN}).mT
"""
PROBLEMS = (UP, DOWN, DOWN.with_n(1), DOWN.replace(batch=3))


def run_application(folder, **variables):
    """What PyTorch logged."""
    settings = {"ENABLED": "1", "TUNING": "0", **variables}
    env = os.environ | {f"PYTORCH_TUNABLEOP_{name}": value for name, value in settings.items()}
    done = subprocess.run(
        [sys.executable, "-c", APPLICATION], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def keys_in(text):
    return {tuple(line.split(",")[:2]) for line in text.splitlines() if not line.startswith("Validator,")}


def takes_kernels(torch):
    return bool(torch.version.hip) or torch.__version__ >= (2, 14)


def test_our_keys_are_those_that_pytorch_records(torch, tmp_path):
    run_application(tmp_path, RECORD_UNTUNED="1")
    ours = exported("tunableop", *map(won, PROBLEMS), like=[rocm_validators()])
    assert keys_in(ours.text) == keys_in((tmp_path / "tunableop_untuned0.csv").read_text())


def test_a_pytorch_that_takes_no_kernels_is_refused_by_its_own_validators(torch, tuned_db):
    if takes_kernels(torch):
        pytest.skip("this PyTorch takes kernels")
    said = run_gemmtune("export", "--format", "tunableop", "--db", tuned_db, status=1).stderr
    assert "from PyTorch 2.14 on" in said


def test_pytorch_loads_the_file_and_computes_correctly_with_its_rows(torch, tuned_db, tmp_path):
    if not takes_kernels(torch):
        pytest.skip("on NVIDIA GPUs TunableOp takes kernels from PyTorch 2.14 on")
    path = tmp_path / "tuned0.csv"
    run_gemmtune("export", "--format", "tunableop", "--db", tuned_db, "-o", path)
    log = run_application(tmp_path, FILENAME="tuned.csv", VERBOSE="3")
    assert keys_in(path.read_text())
    for op, params in keys_in(path.read_text()):
        assert f"ResultEntry found for {op},{params}" in log
    assert "missing candidate" not in log
