"""Traces that torch.profiler writes, against a recording of the same program."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from gemmtune.formats.readers import Unreadable, read_workload
from tests.formats.samples import counts, read
from tests.support import lacking
from tests.support.cli import GEMMTUNE

PROGRAM = (sys.executable, "-m", "tests.formats.profiled_program")


def run(*command):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    folder = tmp_path_factory.mktemp("traces")
    run(*PROGRAM, folder)
    return folder


def test_a_trace_gives_what_a_recording_gives(traces, tmp_path):
    run(*GEMMTUNE, "run", "--record", tmp_path / "recording.jsonl", "--", *PROGRAM)
    traced, recorded = (
        read_workload(traces / "everything.json.gz"),
        read_workload(tmp_path / "recording.jsonl"),
    )
    assert len(recorded.demands) > 40
    assert counts(traced) == counts(recorded)
    assert set(traced.untunable) == set(recorded.untunable)
    assert traced.skipped == traced.notes == ()


def test_without_strides_the_transposes_of_a_training_step_are_still_found(traces):
    document = json.loads((traces / "train.json").read_text())
    for event in document["traceEvents"]:
        for newer in ("Input Strides", "Concrete Inputs"):
            event.get("args", {}).pop(newer, None)
    older, exact = read(json.dumps(document)), read_workload(traces / "train.json")
    assert "no strides" in older.notes[0]
    # Only the gradient of a plain `x @ weight` looks like that of a linear layer.
    assert counts(older).keys() - counts(exact) == {"f32 NN 28x10x36"}
    assert sum(counts(older).values()) == sum(counts(exact).values()) == 9


def test_a_trace_without_shapes_says_how_to_capture_them(traces):
    with pytest.raises(Unreadable, match=r"without shapes.*record_shapes=True.* 9 calls"):
        read_workload(traces / "shapeless.json")
