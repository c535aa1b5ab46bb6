"""The pages as HTML over HTTP. What needs a browser is in test_browser.py."""

import re
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from gemmtune.cache import browsing
from gemmtune.model import Demand, Worker
from gemmtune.service.pages import results as results_page
from tests.factories import H100, LAYER, MI300X, make_result
from tests.pages.helpers import AS_BROWSER, alert_in, link_to, listed_shapes, options_of, site_over, text_of
from tests.pages.samples import evidenced, layer_results, square


def test_an_empty_page_gives_the_next_command(site):
    for command, paths in {"worker": ("/", "/jobs", "/targets"), "tune": ("/results", "/exports")}.items():
        for path in paths:
            assert re.search(f"gemmtune {command} .*--server http://localhost", text_of(site.get(path)))


def test_the_overview_weighs_the_gain_by_calls(site, database):
    database.results.add(make_result())
    database.results.add(make_result(square(64), is_default=True, time_us=50))
    database.demand.record_hits(MI300X.id, {LAYER.key: 8, square(64).key: 1})
    database.demand.record_misses(MI300X.id, [Demand(problem=square(32), calls=3)])
    database.workers.register(Worker(id="w", host="node-7", device="hip:0", target=MI300X))
    text = text_of(site.get("/"))
    assert f"Gain weighted by calls {9 * 50 / (8 * 40 + 50):.2f}x" in text
    assert "Hit rate 75.0% 9 of 12 lookups" in text
    assert "f16 NN 32x32x32 AMD Instinct MI300X · 100200 not queued 3" in text
    assert "node-7 hip:0" in text


def test_paging_keeps_the_filter_and_the_order(site, database):
    database.backup.restore([*layer_results(), make_result(square(64))])
    first = site.get("/results?dtype=bf16&m=&sort=-speedup&limit=3")
    second = site.get(link_to(first, "Next page"))
    assert listed_shapes(first) + listed_shapes(second) == [f"6144x{n}x4096" for n in (1, 8, 64, 512)]
    assert "Next page" not in second.text
    assert listed_shapes(site.get(link_to(second, "Speed-up")))[0] == "6144x512x4096"


def test_a_roofline_never_mixes_targets(site, database):
    database.backup.restore([*layer_results(), make_result(square(8192, "bf16"), H100)])
    assert "among the 4 results plotted" in text_of(site.get("/results"))


def test_a_result_leads_to_its_layer_at_all_token_counts(site, database):
    database.backup.restore([*layer_results(), make_result(square(64))])
    result = database.results.add(evidenced())
    layer = site.get(link_to(site.get(f"/results/{result.id}"), "All token counts"))
    assert listed_shapes(layer) == [f"6144x{n}x4096" for n in (1, 8, 64, 128, 512)]
    assert "5 tuned token counts" in text_of(layer)


def test_the_matches_are_counted_and_each_page_leads_back(site, database, monkeypatch):
    database.backup.restore([*layer_results(), make_result(square(64))])
    pages = [site.get("/results?dtype=bf16&sort=n&limit=1")]
    pages += [site.get(link_to(pages[-1], "Next page"))]
    pages += [site.get(link_to(pages[-1], "Next page"))]
    assert "Previous page" not in pages[0].text
    for earlier, later in pairwise(pages):
        assert listed_shapes(site.get(link_to(later, "Previous page"))) == listed_shapes(earlier)
    assert "<h2>4 results</h2>" in pages[2].text
    monkeypatch.setattr(browsing, "MOST_COUNTED", 3)
    assert "<h2>More than 3 results</h2>" in site.get("/results?dtype=bf16").text
    assert "<h2>5 results</h2>" in site.get("/results").text


def test_the_layer_menu_has_the_layers_of_all_pages(site, database, monkeypatch):
    database.backup.restore([*(make_result(square(m)) for m in (1024, 64, 512)), make_result(target=H100)])
    path = f"/results?limit=1&target={MI300X.id}"
    layers = ["All", *(f"f16 NN {m} x n x {m}" for m in (64, 512, 1024))]
    assert options_of(site.get(path), "family") == layers
    assert options_of(site.get(f"{path}&family={square(64).family}"), "family") == layers
    monkeypatch.setattr(results_page, "_MOST_LAYERS", 2)
    assert options_of(site.get(path), "family")[3].startswith("There are more")


def test_no_time_is_offered_as_an_order_that_it_is_not(site, database):
    database.results.add(make_result())
    database.backup.restore([make_result(square(64), created_at=datetime(2020, 1, 1, tzinfo=UTC))])
    by_speed = site.get("/results?sort=speedup")
    assert ">Measured</th>" in by_speed.text
    stored = site.get(link_to(by_speed, "Show the last stored first"))
    assert listed_shapes(stored) == ["64x64x64", "6144x128x4096"]
    assert "The last stored come first" in text_of(stored)
    assert "aria-sort" not in stored.text


def test_results_are_filtered_by_label(site, database):
    database.backup.restore([*layer_results(), make_result(square(64))])
    database.labels.add(MI300X.id, "small", [square(64)])
    database.labels.add(MI300X.id, "llama", [LAYER.with_n(8)])
    response = site.get("/results?label=small")
    assert listed_shapes(response) == ["64x64x64"]
    assert options_of(response, "label") == ["All", "llama", "small"]
    assert "there are 'llama', 'small'" in alert_in(site.get("/results?label=big"), 404)


def test_a_menu_shows_a_filter_that_the_address_spells_otherwise(site, database):
    database.results.add(make_result(square(64)))
    assert '<option value="half" selected>' in site.get("/results?dtype=half").text


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("m=many", "m: "),
        ("sort=luck", "sort: "),
        ("limit=0", "Rows a page: "),
        ("min_speedup=nan", "Min. speed-up: "),
        ("cursor=x", "the cursor"),
    ],
)
def test_a_bad_filter_is_named_beside_the_form(site, database, query, field):
    database.results.add(make_result())
    response = site.get(f"/results?{query}")
    assert "Filter" in text_of(response, 422)
    assert alert_in(response).startswith(field)


def test_a_result_shows_its_evidence_and_history(site, database):
    database.results.add(evidenced(time_us=45))
    result = database.results.add(evidenced())
    database.results.quarantine(result.id, "made NaNs")
    text = text_of(site.get(f"/results/{result.id}"))
    assert "It was quarantined and is no longer served. made NaNs" in text
    assert "winner, 40.0 µs default, 50.0 µs" in text
    assert "Measured error 0.0031" in text
    assert "wrong result 1 candidate index 4" in text
    assert text.partition("History")[2].count(" UTC ") == 2


def test_a_result_without_evidence_still_has_a_page(site, database):
    result = database.results.add(make_result(verified=False))
    assert "--allow-unverified" in text_of(site.get(f"/results/{result.id}"))


def test_what_does_not_exist_is_a_page_too(site):
    paths = (
        "/results/ab12",
        "/jobs/ab12",
        "/targets/ab12",
        "/static/secret.txt",
        "/exports/x/preview",
        "/foo",
    )
    for path in paths:
        response = site.get(path, headers=AS_BROWSER)
        assert "Not Found" in text_of(response, 404)
        assert response.headers["content-security-policy"].startswith("default-src 'none'")


def test_only_a_browser_outside_the_api_is_refused_with_a_page(site):
    wrong = {"Authorization": "Bearer wrong"}
    refusal = site.get("/jobs", headers=AS_BROWSER | wrong)
    assert "as the password" in alert_in(refusal, 401)
    assert "--token" not in alert_in(refusal, 401)
    assert refusal.headers["www-authenticate"].startswith("Basic")
    assert "only takes a form" in alert_in(site.get("/exports/jsonl", headers=AS_BROWSER), 405)
    for path, headers in (
        ("/foo", {}),
        ("/jobs", wrong),
        ("/v1/foo", AS_BROWSER),
        ("/metrics", AS_BROWSER | wrong),
    ):
        assert site.get(path, headers=headers).headers["content-type"] == "application/problem+json"


def test_a_page_says_who_is_signed_in(site, database):
    assert "Local user, no token" in text_of(site.get("/"))
    secret = database.tokens.create("ana", "submit")[1]
    assert "Signed in as ana submit" in text_of(site.get("/", auth=("", secret)))


def test_pages_follow_the_access_rules_of_the_api(database):
    database.targets.add(MI300X)
    job = database.jobs.submit(MI300X.id, [Demand(problem=LAYER)])
    site = site_over(database, require_token=True)
    for path in ("/", "/results", "/jobs", f"/jobs/{job.id}"):
        assert site.get(path).status_code == 401
    site.auth = ("", database.tokens.create("viewer", "read")[1])
    assert "Cancel" not in text_of(site.get("/jobs"))
    assert "role submit" in text_of(site.post(f"/jobs/{job.id}/cancel"), 403)
    assert site.post("/jobs", data={"shapes": "8x8x8"}).status_code == 403
    site.auth = ("", database.tokens.create("submitter", "submit")[1])
    assert site.post(f"/jobs/{job.id}/cancel", headers={"Origin": "http://other.invalid"}).status_code == 403
    assert database.jobs.get(job.id).state == "queued"
    assert "cancelled" in text_of(site.post(f"/jobs/{job.id}/cancel"))


def test_links_stay_under_a_proxys_path(database):
    result = database.results.add(evidenced())
    site = site_over(database, root_path="/gemms")
    database.targets.add(H100)
    job = database.jobs.submit(MI300X.id, [Demand(problem=LAYER)], label="llama")
    paths = ["/", "/results", f"/results/{result.id}", "/jobs", f"/jobs/{job.id}", "/retune", "/compare"]
    paths += ["/exports", "/exports/jsonl/preview", "/targets", f"/targets/{MI300X.id}", "/prune?label=llama"]
    for path in paths:
        links = re.findall(r'(?:href|src|action|data-source)="(/[^"]*)', site.get(f"/gemms{path}").text)
        assert links
        assert all(link.startswith("/gemms/") for link in links)
