"""The other tests here mean something only if each copy of gemmtune runs its own code."""

import pytest

from tests.support.released import CHECKOUT, Release
from tests.support.waiting import eventually, is_tuner


def test_the_release_runs_its_own_code_even_from_the_checkouts_folder(released, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    found = released.python("import gemmtune as g, json; print(json.dumps([g.__version__, g.__file__]))")
    assert found == ["0.1.0", str(released.root / "gemmtune" / "__init__.py")]


def test_so_does_its_tuners_child_process(released, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    with released.started("tune", "8x8x8", "--device", "cpu", "--db", tmp_path / "results.db") as tuning:
        (child,) = eventually(lambda: list(filter(is_tuner, tuning.children())))
        assert child.environ()["PYTHONPATH"].startswith(f"{released.root}:")
        assert "-P" in child.cmdline()


def test_an_installed_gemmtune_cannot_stand_in_for_a_missing_copy(tmp_path):
    with pytest.raises(AssertionError):
        Release(tmp_path)
