"""A test that takes `library` runs inside a process on the rig, and gets the real Library there."""

from functools import cache

import pytest

from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.tuner import Tuner
from tests.support.rig import GFX1201, InProcess


@pytest.fixture(scope="session", params=["rig", "newer_rig"])
def library(request):
    with request.getfixturevalue(request.param).process() as call:
        yield InProcess(call, _shared_library)


@cache
def _shared_library():
    return open_library(Device("hip"))


@pytest.fixture(scope="session")
def _faults_file(tmp_path_factory):
    return tmp_path_factory.mktemp("rig") / "faults"


@pytest.fixture
def inject(_faults_file):
    """Sets the faults that the shared tuner's next problems meet."""
    yield lambda *faults: _faults_file.write_text(";".join(faults))
    _faults_file.unlink(missing_ok=True)


@pytest.fixture(scope="session")
def _shared_tuner(rig, _faults_file):
    with pytest.MonkeyPatch.context() as patch:
        rig.use(patch, faults=_faults_file, **GFX1201)
        tuner = Tuner(Device("hip"))
    with tuner:
        yield tuner


@pytest.fixture
def tuner(_shared_tuner, rig, _faults_file, monkeypatch):
    """On gfx1201, whose TT problems have only a few dozen solutions."""
    rig.use(monkeypatch, faults=_faults_file, **GFX1201)  # for the child that replaces a crashed one
    return _shared_tuner


@pytest.fixture
def new_tuner(rig, monkeypatch):
    def start(hang_timeout_s=20, **settings):
        rig.use(monkeypatch, **settings)
        return Tuner(Device("hip"), hang_timeout_s=hang_timeout_s)

    return start
