import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gemmtune.cache import Database
from gemmtune.model import Target
from gemmtune.tuner.probe import Finding, _try_kind, probe
from gemmtune.tuner.providers import PROVIDERS, Source
from gemmtune.worker import diagnosis
from tests.factories import LAYER, MI300X, make_result


@pytest.fixture
def cuda_binding(tmp_path, monkeypatch):
    """Put a binding with the given source in place of NVIDIA's, for child processes."""

    def install(source):
        for package in ("cuda", "nvmath"):
            (tmp_path / package).mkdir()
            (tmp_path / package / "__init__.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.fixture
def one_mi300x(monkeypatch):
    found = Finding(check="hip:0", status="ok", detail="", target=MI300X)
    monkeypatch.setattr(diagnosis, "probe", lambda kind, _: [found] if kind == "hip" else [])


def by_check(outcome):
    return {finding["check"]: finding for finding in outcome.objects}


def test_doctor_survives_a_library_that_crashes(cli, cuda_binding):
    cuda_binding("import os, sys; print('noise', end=''); print('bad firmware', file=sys.stderr); os.abort()")
    findings = by_check(cli("doctor", "--json", status=1))
    assert findings["cuda"]["status"] == "failed"
    assert "Aborted): bad firmware" in findings["cuda"]["detail"]
    assert findings["cpu"]["target"]["backend"] == "cpu"
    assert findings["database"]["status"] == "ok"


def test_a_library_that_hangs_is_given_up(cuda_binding):
    cuda_binding("import time; time.sleep(600)")
    [finding] = probe("cuda", timeout_s=0.5)
    assert (finding.status, finding.detail) == ("failed", "its library did not answer within 0.5 s")


def test_a_missing_binding_comes_with_advice(cuda_binding):
    cuda_binding("raise ImportError('not installed')")
    [finding] = probe("cuda", timeout_s=300)
    assert finding.status == "missing"
    assert "`cuda` extra" in finding.detail


def test_a_damaged_database_fails_the_check(cli, tmp_path, one_mi300x):
    (tmp_path / "results.db").write_text("not a database" * 100)
    assert (
        by_check(cli("doctor", "--json", "--db", tmp_path / "results.db", status=1))["database"]["status"]
        == "failed"
    )


def test_an_older_releases_database_is_named_and_not_converted(cli, tmp_path, one_mi300x):
    path = tmp_path / "old.db"
    with closing(sqlite3.connect(path)) as old:
        old.executescript((Path(__file__).parents[1] / "cache/formats/1.sql").read_text())
        before = list(old.iterdump())
        found = by_check(cli("doctor", "--json", "--db", path))["database"]
        assert (found["status"], "older release's format" in found["detail"]) == ("warning", True)
        assert list(old.iterdump()) == before


def test_results_of_an_older_library_suggest_a_retune(cli, one_mi300x):
    older = Target(**{**dict(MI300X), "id": "", "version": "100100"})
    with Database() as db:
        db.results.add(make_result(target=older))
        advice = cli("doctor").stdout.splitlines()[-1]
        assert "version '100100', not '100200'" in advice
        assert "gemmtune retune" in advice
        db.results.add(make_result())
        assert by_check(cli("doctor", "--json"))["results"]["detail"] == f"1 for {MI300X.id}"


def test_the_diagnosis_names_the_nearest_target_and_fails_for_nothing_missing(one_mi300x):
    near = Target(**{**dict(MI300X), "id": "", "version": "100100"})
    far = Target(**{**dict(near), "id": "", "revision": "other"})
    with Database() as db:
        db.backup.restore([make_result(target=near), make_result(target=far)])
        db.results.add(make_result(LAYER.with_n(1), far))
    report = diagnosis.diagnose(Database, "database", timeout_s=1)
    assert not report.failed
    assert (report.findings[-1].status, near.id in report.findings[-1].detail) == ("missing", True)


def test_each_provider_has_a_line_with_its_version_or_why_it_is_missing(cli, einsum, monkeypatch):
    monkeypatch.setattr(diagnosis, "probe", lambda kind, _: list(_try_kind(kind)) if kind == "cpu" else [])
    monkeypatch.setitem(PROVIDERS, "amd only", Source(("hipblaslt",), einsum.open))
    working = by_check(cli("doctor", "--json"))
    einsum.fault = "cannot_open"
    broken = by_check(cli("doctor", "--json"))

    assert (working["einsum"]["status"], "version 1" in working["einsum"]["detail"]) == ("ok", True)
    assert "no device here has hipblaslt" in working["amd only"]["detail"]
    assert broken["einsum"]["status"] == "missing"
    assert "its compiler is not installed" in broken["einsum"]["detail"]


def test_advice_keeps_its_released_name_in_json(cli, one_mi300x):
    assert "gemmtune tune" in by_check(cli("doctor", "--json"))["results"]["cure"]
