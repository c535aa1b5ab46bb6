"""The pages and the report in a real browser, against a real server."""

import pytest
from playwright.sync_api import expect

from gemmtune.cache import Database
from gemmtune.model import Demand, Worker
from tests.factories import MI300X
from tests.pages.samples import HOSTILE, HOSTILE_TARGET, evidenced, hostile_result, layer_results, square
from tests.support.browser import DESKTOP, PHONE
from tests.support.server import running_server

PATIENTLY = {"timeout": 120_000}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("site")) as server:
        yield server


@pytest.fixture(scope="module")
def database(site):
    with Database(site.db) as opened:
        opened.backup.restore(layer_results())
        yield opened


@pytest.fixture(scope="module")
def hostile_paths(database):
    """Every page, with hostile text in each name, reason and note that it shows."""
    result = database.results.add(hostile_result())
    demands = [Demand(problem=square(64))]
    database.demand.record_misses(HOSTILE_TARGET.id, demands)
    job = database.jobs.submit(HOSTILE_TARGET.id, demands, created_by=HOSTILE)
    work = database.queue.claim(Worker(id="w", host=HOSTILE, device=HOSTILE, target=HOSTILE_TARGET))
    database.queue.fail(work.lease, HOSTILE, permanent=True)
    of_target = f"?target={HOSTILE_TARGET.id}"
    return [
        "/",
        "/results",
        f"/results{of_target}",
        f"/results/{result.id}",
        f"/jobs{of_target}",
        f"/jobs/{job.id}",
    ]


def assert_harmless(tab):
    assert "<script>alert(2)</script>{{7*7}}" in tab.locator("main").text_content(), tab.url
    assert tab.locator("body img, body script").count() == 0, tab.url
    for size in (DESKTOP, PHONE):
        tab.set_viewport_size(size)
        assert tab.evaluate("document.documentElement.scrollWidth") <= size["width"], tab.url


def test_hostile_names_stay_text_and_inside_the_screen(tab, site, hostile_paths):
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    for path in hostile_paths:
        tab.goto(site.url + path)
        assert_harmless(tab)
    assert all(url.startswith(site.url) for url in requested)


def test_filtering_sorting_and_following_a_dot(tab, site, database):
    tab.goto(f"{site.url}/results")
    tab.get_by_label("Target").select_option(MI300X.id)
    tab.get_by_label("Min. speed-up").fill("1.2")
    tab.get_by_role("button", name="Filter").click()
    tab.get_by_role("link", name="Tuned µs").click()
    expect(tab.locator("tbody a")).to_have_text(["bf16 TN 6144x8x4096", "bf16 TN 6144x1x4096"], **PATIENTLY)
    tab.locator(".plot", has_text="Speed-up by token count").locator("a circle").last.click()
    expect(tab.locator("h1")).to_contain_text("6144x512x4096", **PATIENTLY)


def test_a_job_is_submitted_followed_live_and_cancelled(tab, site, database):
    tab.goto(f"{site.url}/jobs?target={MI300X.id}")
    tab.get_by_label("Shapes").fill("32x32x32")
    tab.get_by_label("Or a log").set_input_files(
        {"name": "shapes.csv", "mimeType": "text/csv", "buffer": b"m,n,k,dtype\n48,48,48,f16\n"}
    )
    tab.get_by_role("button", name="Tune").click()
    expect(tab.get_by_text("0 of 2 done")).to_be_visible(**PATIENTLY)
    work = database.queue.claim(Worker(id="steady", target=MI300X))
    database.queue.finish(work.lease, evidenced(work.problem, time_us=49))
    expect(tab.get_by_text("1 of 2 done")).to_be_visible(**PATIENTLY)
    tab.get_by_role("button", name="Cancel").click()
    expect(tab.locator("tr", has_text="1 of 2 done")).to_contain_text("cancelled", **PATIENTLY)


def test_a_live_page_says_when_the_service_stops_answering(tab, site, database):
    tab.clock.install()
    tab.goto(site.url)
    tab.context.set_offline(True)
    tab.clock.fast_forward(6000)
    expect(tab.get_by_text("not answering")).to_be_visible(**PATIENTLY)
    tab.context.set_offline(False)
    tab.clock.fast_forward(6000)
    expect(tab.get_by_text("not answering")).to_be_hidden(**PATIENTLY)


@pytest.mark.parametrize(("name", "expected"), [("jsonl", "Cijk_made_up_1"), ("hipblaslt-override", "6144")])
def test_an_export_downloads(tab, site, database, name, expected):
    tab.goto(f"{site.url}/jobs?target={MI300X.id}")
    with tab.expect_download() as started:
        tab.get_by_role("button", name=f"Download {name}").click()
    assert expected in started.value.path().read_text()


def test_the_report_stands_alone(tab, cli, site, hostile_paths, tmp_path):
    path = tmp_path / "report.html"
    cli("report", "--db", site.db, "-o", path)
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    tab.goto(path.as_uri())
    assert requested == [path.as_uri()]
    expect(tab.get_by_role("img", name="Speed-up by token count")).to_be_visible()
    tab.get_by_role("link", name="bf16 TN 6144x8x4096", exact=True).click()
    expect(tab.get_by_role("img", name="Finalists' spread")).to_be_visible(**PATIENTLY)
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert_harmless(tab)
