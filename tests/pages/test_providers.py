import pytest

from gemmtune.model import Timing, Worker
from gemmtune.model.clients import ClientReport
from gemmtune.model.providers import DeviceProviders
from gemmtune.service.pages import plots
from gemmtune.service.pages.report import collect_chapters, render_report
from tests.factories import H100, LAYER, MI300X, TILED, make_result, won_by_triton
from tests.pages.helpers import alert_in, text_of


def test_the_pages_and_the_report_show_the_gain_and_the_provider_of_the_best(site, database):
    stored = database.results.add(won_by_triton())
    database.results.add(make_result(target=H100))
    database.labels.add(MI300X.id, "head", [LAYER])

    listed = text_of(site.get("/results", params={"target": MI300X.id}))
    assert ("2.50x" in listed, f"triton {TILED}" in listed, "default kept" in listed) == (True, True, False)
    assert "2.50x over the library's default, with triton" in text_of(site.get(f"/results/{stored.id}"))
    assert "40.0 20.0 triton 2.00x" in text_of(site.get("/compare?first=h100&second=mi300x"))
    assert site.get(f"/results/{stored.id}/json").json()["best"]["time_us"] == 20
    [chapter] = collect_chapters(database, MI300X, limit=9, with_evidence=1, label="head")
    assert (chapter.summary.faster, chapter.summary.weighted_speedup) == (1, 2.5)
    assert "triton 3.6.0" in render_report([chapter])


def test_the_plots_mark_the_best_as_the_winner():
    finalists = [Timing(solution=TILED, time_us=20), Timing(solution=make_result().solution, time_us=50)]
    plot = plots.finalists_plot(won_by_triton(runners_up=finalists))
    assert [key.label for key in plot.legend[:2]] == ["winner (triton)", "fallback and default"]
    assert [line.look for line in plot.lines] == ["winner bold", "fallback bold"]


@pytest.mark.parametrize(
    ("path", "form"),
    [("/jobs", {"shapes": "8x8x8"}), ("/retune", {"source": H100.id})],
    ids=["job", "retune"],
)
def test_a_form_takes_providers_and_its_job_says_why_it_waits(site, database, path, form):
    database.results.add(make_result(target=H100))
    lacking = DeviceProviders(refusals={"triton": "it is not installed"})
    database.workers.register(Worker(id="a", target=MI300X, providers=lacking))
    form = {**form, "target": MI300X.id}

    assert "the providers are lt" in alert_in(site.post(path, data={**form, "providers": "tritn"}))
    job_page = text_of(site.post(path, data={**form, "providers": "Triton"}))

    assert "racing lt, triton" in job_page
    assert "triton is not available, because it is not installed" in job_page


def test_a_targets_page_has_its_workers_providers_and_its_clients_fallbacks(site, database):
    lacking = DeviceProviders(refusals={"triton": "it is not installed"})
    database.workers.register(Worker(id="a", target=MI300X, providers=lacking))
    database.clients.report(ClientReport(id="a", target=MI300X.id, fallbacks={"triton: renamed": 7}))
    page = text_of(site.get(f"/targets/{MI300X.id}"))
    assert "it is not installed" in page
    assert "7 calls fell back: triton: renamed" in page
