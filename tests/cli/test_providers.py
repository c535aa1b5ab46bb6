"""Choosing providers, and seeing whose kernel won."""

import pytest

from gemmtune.cache import Database
from gemmtune.model import Worker
from gemmtune.model.clients import ClientReport
from gemmtune.model.providers import DeviceProviders
from tests.factories import H100, LAYER, MI300X, TILED, make_result, won_by_triton


@pytest.fixture
def store():
    with Database() as database:
        database.backup.restore([won_by_triton(), make_result(LAYER.with_n(1)), make_result(target=H100)])
        yield database


@pytest.mark.parametrize(
    "command", ["tune 8x8x8", "retune", "jobs submit 8x8x8", "jobs retune --to a", "serve"]
)
def test_an_unknown_provider_is_refused_with_the_known_ones(cli, command):
    refusal = cli(*command.split(), "--providers", "lt, Trtion", status=2).stderr
    assert "'trtion'" in refusal
    assert "rocblas" in refusal


@pytest.mark.parametrize("command", ["tune 8x8x8", "serve --port 0"])
def test_a_provider_that_the_device_lacks_is_an_error(cli, command, monkeypatch):
    monkeypatch.setattr("gemmtune.service.server.configure_logging", lambda level: None)
    refusal = cli(*command.split(), "--device", "cpu", "--providers", "triton", status=1).stderr
    assert "the provider triton is not available, because" in refusal


def test_a_job_says_which_provider_it_waits_for(cli, store):
    lacking = DeviceProviders(refusals={"triton": "it is not installed"})
    store.workers.register(Worker(id="a", target=MI300X, providers=lacking))

    submitted = cli("jobs", "submit", "8x8x8", "--target", "mi300x", "--providers", " Triton")

    assert "triton is not available, because it is not installed" in submitted.stderr
    assert "queued (no provider)" in cli("jobs").stdout


def test_a_list_has_the_gain_and_the_provider_of_the_best(cli, store):
    *_, first, _, total = cli(
        "list", "--target", "mi300x", "--faster", "--sort", "-speedup"
    ).stdout.splitlines()
    assert ("2.50x" in first, first.endswith(f"triton: {TILED}")) == (True, True)
    assert total == "2 problems, 2 faster than the default (1 with triton); geometric mean 1.77x"


def test_show_and_compare_name_the_provider(cli, store):
    shown = cli("show", "6144x128x4096", "--target", "mi300x").stdout
    assert "20.0 us, against the default's 50.0 us" in shown
    assert "lt, triton 3.6.0" in shown
    assert cli("compare", "h100", "mi300x").stdout.splitlines()[3].split()[-3:] == [
        "2.00x",
        "faster",
        "lt/triton",
    ]


def test_a_clients_fallbacks_are_listed(cli, store):
    store.clients.report(ClientReport(id="a", target=MI300X.id, fallbacks={"triton: renamed": 7}))
    assert "7 fell back (triton: renamed)" in cli("targets", "--clients").stdout
