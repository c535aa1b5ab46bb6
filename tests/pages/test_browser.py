"""The pages and the report in a real browser, against a real server."""

import re

import pytest
from playwright.sync_api import expect

from gemmtune.cache import Database
from gemmtune.model import Demand, Worker
from gemmtune.model.clients import ClientReport
from tests.factories import H100, MI300X, make_result
from tests.pages.helpers import emptied
from tests.pages.samples import (
    HOSTILE,
    HOSTILE_LABEL,
    HOSTILE_TARGET,
    LOG_WITH_AN_UNREAD_LINE,
    every_type,
    evidenced,
    hostile_result,
    layer_results,
    square,
)
from tests.support.browser import DESKTOP, PHONE
from tests.support.server import running_server

PATIENTLY = {"timeout": 120_000}
LOG = {"name": "llama.log", "mimeType": "text/plain", "buffer": LOG_WITH_AN_UNREAD_LINE}
A_JOB = re.compile(r"/jobs/\w+$")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("site")) as server:
        yield server


@pytest.fixture(scope="module")
def sites_database(site):
    with Database(site.db) as opened:
        yield opened


@pytest.fixture
def database(sites_database):
    emptied(sites_database).backup.restore(layer_results())
    return sites_database


@pytest.fixture
def hostile_paths(database):
    """Every page, with hostile text in each name, reason and note that it shows."""
    result, target_id = database.results.add(hostile_result()), HOSTILE_TARGET.id
    demands = [Demand(problem=square(64))]
    database.demand.record_misses(target_id, demands)
    origin = {"label": HOSTILE_LABEL, "source": HOSTILE, "remarks": [HOSTILE]}
    job = database.jobs.submit(target_id, demands, created_by=HOSTILE, **origin)
    database.labels.add(target_id, HOSTILE_LABEL, [result.problem])
    work = database.queue.claim(Worker(id="w", host=HOSTILE, device=HOSTILE, target=HOSTILE_TARGET))
    database.queue.fail(work.lease, HOSTILE, permanent=True)
    texts = dict.fromkeys(("id", "host", "version", "etag", "error"), HOSTILE)
    database.clients.report(ClientReport(target=target_id, rejections={HOSTILE: 1}, **texts))
    database.tokens.create(HOSTILE, "read")
    return [
        *("/", "/results", f"/results/{result.id}", "/jobs", f"/jobs/{job.id}", "/retune", "/exports"),
        *("/targets", f"/targets/{target_id}", "/compare", f"/prune?target={target_id}", "/tokens"),
        f"/exports/hipblaslt-override/preview?target={target_id}",
    ]


def assert_harmless(tab):
    assert "<script>alert(2)</script>{{7*7}}" in tab.locator("main").text_content(), tab.url
    assert tab.locator("body img, body script").count() == 0, tab.url
    for size in sorted((DESKTOP, PHONE), key=lambda size: size != tab.viewport_size):  # one resize less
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
    tab.goto(f"{site.url}/jobs")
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


def test_an_upload_makes_one_job_whatever_is_clicked_or_reloaded(tab, site, database):
    tab.goto(f"{site.url}/jobs")
    tab.get_by_label("Or a log").set_input_files(LOG)
    tab.get_by_role("button", name="Tune").dblclick()
    tab.wait_for_url(A_JOB)
    tab.reload()
    expect(tab.get_by_role("status").filter(has_text="llama.log")).to_contain_text("complex type")
    [first] = database.jobs.page().items

    tab.go_back()
    tab.get_by_label("Shapes").fill("32x32x32")
    tab.get_by_role("button", name="Tune").click()
    tab.wait_for_url(A_JOB)
    assert first.id not in tab.url
    assert len(database.jobs.page().items) == 2


def test_a_refused_form_keeps_its_file(tab, site, database):
    tab.goto(f"{site.url}/jobs")
    tab.get_by_label("Shapes").fill("32x32")
    tab.get_by_label("Or a log").set_input_files(LOG)
    tab.get_by_role("button", name="Tune").click()
    expect(tab.get_by_role("alert")).to_contain_text("is not a shape", **PATIENTLY)
    tab.get_by_label("Shapes").fill("32x32x32")
    tab.get_by_role("button", name="Tune").click()
    tab.wait_for_url(A_JOB)
    assert [(job.total, job.source) for job in database.jobs.page().items] == [(2, "llama.log")]


def test_after_back_the_filters_are_those_of_the_table(tab, site, database):
    tab.goto(f"{site.url}/results?trans=TN")
    tab.get_by_label("Transposes").select_option("NN")
    tab.get_by_label("Type").select_option("f16")
    tab.get_by_role("button", name="Filter").click()
    expect(tab.get_by_text("No result matches")).to_be_visible(**PATIENTLY)
    tab.go_back()
    expect(tab.locator("tbody tr")).to_have_count(4, **PATIENTLY)
    assert [tab.get_by_label(name).input_value() for name in ("Transposes", "Type")] == ["TN", ""]
    # Playwright turns off the cache from which a browser would bring the page back as it was left.
    tab.get_by_label("Type").select_option("f16")
    tab.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    assert tab.get_by_label("Type").input_value() == ""


def test_sorting_and_paging_stay_at_the_table(tab, site, database):
    tab.set_viewport_size(PHONE)
    tab.goto(f"{site.url}/results?limit=3")
    expect(tab.locator("thead")).not_to_be_in_viewport()
    for link, in_address in (("Speed-up", "sort=-speedup"), ("Next page", "cursor=")):
        tab.get_by_role("link", name=link, exact=True).click()
        tab.wait_for_url(re.compile(in_address))
        expect(tab.locator("thead")).to_be_in_viewport(**PATIENTLY)


def test_the_roofline_has_a_colour_for_every_type(tab, site, database):
    database.backup.restore(make_result(problem, H100) for problem in every_type())
    tab.goto(f"{site.url}/results?target={H100.id}")
    dots = tab.get_by_role("img", name="Roofline").locator("circle")
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        colours = dots.evaluate_all("dots => dots.map(dot => getComputedStyle(dot).fill)")
        assert len(set(colours)) == len(every_type())


def test_a_refresh_leaves_the_focus_with_the_same_job(tab, site, database):
    database.jobs.submit(MI300X.id, [Demand(problem=square(64))])
    tab.clock.install()
    tab.goto(f"{site.url}/jobs")
    link, button = tab.get_by_role("link", name="64x64x64"), tab.get_by_label("Cancel f16 NN 64x64x64")
    for size, control in enumerate((link, button, tab.get_by_role("group", name="Jobs")), start=1):
        control.focus()
        newer = database.jobs.submit(MI300X.id, [Demand(problem=square(size))])
        tab.clock.fast_forward(1000)
        expect(tab.get_by_role("link", name=newer.title)).to_be_visible(**PATIENTLY)
        expect(control).to_be_focused()


def test_a_live_page_tells_a_silent_service_from_a_refused_token(tab, site, database):
    secret = database.tokens.create("gone", "read")[1]
    database.tokens.revoke("gone")
    tab.clock.install()
    tab.goto(site.url)
    tab.context.set_offline(True)
    tab.clock.fast_forward(6000)
    expect(tab.get_by_text("not answering")).to_be_visible(**PATIENTLY)
    tab.context.set_offline(False)
    tab.clock.fast_forward(6000)
    expect(tab.get_by_text("not answering")).to_be_hidden(**PATIENTLY)

    tab.context.set_extra_http_headers({"Authorization": f"Bearer {secret}"})
    tab.clock.fast_forward(6000)
    expect(tab.get_by_role("status")).to_contain_text("revoked; reload this page", **PATIENTLY)
    tab.reload()
    expect(tab.get_by_role("alert")).to_contain_text("revoked")
    expect(tab.get_by_role("alert")).to_have_css("border-left-width", "3px")  # it could load no style sheet


def download(tab, button):
    with tab.expect_download() as started:
        tab.get_by_role("button", name=button).click()
    return started.value.suggested_filename, started.value.path().read_text()


def test_the_backup_holds_every_target_and_an_export_the_one_in_the_menu(tab, site, database):
    database.results.add(make_result(square(64), H100))
    tab.goto(f"{site.url}/exports")
    assert "6144" in download(tab, "Download hipblaslt-override")[1]
    tab.get_by_label("Target").select_option(H100.id)
    expect(tab.get_by_role("button", name="Download hipblaslt-override")).to_be_hidden()
    name, text = download(tab, "Download the backup")
    assert (name, text.count(MI300X.id), text.count(H100.id)) == ("all-targets-gemmtune.jsonl", 4, 1)
    name, text = download(tab, "Download jsonl")
    assert (name[:11], text.count(MI300X.id), text.count(H100.id)) == ("nvidia-h100", 0, 1)
    tab.get_by_role("button", name="Preview jsonl").click()
    assert download(tab, re.compile("^Download$")) == (name, text)


def test_a_double_click_retunes_once_and_a_reload_prunes_nothing(tab, site, database):
    database.targets.add(H100)
    tab.goto(f"{site.url}/retune?source={MI300X.id}&target={H100.id}")
    # Two clicks in one task would be one submission to the browser, with or without a guard.
    is_sent = "form => form.dispatchEvent(new SubmitEvent('submit', {cancelable: true}))"
    assert [tab.locator("form").evaluate(is_sent) for _ in range(2)] == [True, False]
    tab.reload()
    tab.get_by_role("button", name="Retune").click()
    expect(tab.locator("h1")).to_contain_text("4 problems", **PATIENTLY)

    tab.get_by_role("link", name="Prune").click()
    form = tab.get_by_role("form", name="A whole target")
    form.get_by_label("Target").select_option(MI300X.id)
    form.get_by_role("button").click()
    tab.get_by_role("button", name="Remove this").click()
    tab.wait_for_url(re.compile("removed="))
    assert tab.reload().request.method == "GET"
    expect(tab.get_by_text("4 results removed")).to_be_visible()
    assert database.targets.all() == [H100]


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
