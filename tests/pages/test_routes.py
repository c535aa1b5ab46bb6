"""The pages as HTML over HTTP. What needs a browser is in test_browser.py."""

import gzip
import html
import re

import pytest
from fastapi.testclient import TestClient

from gemmtune.model import Demand, Worker
from gemmtune.service.app import create_app
from gemmtune.service.settings import ServiceSettings
from tests.factories import H100, LAYER, MI300X, make_result
from tests.pages.samples import evidenced, layer_results, square


def site_over(database, root_path="", **settings):
    app = create_app(database, ServiceSettings(**settings))
    return TestClient(app, base_url="http://localhost", root_path=root_path)


@pytest.fixture
def site(database):
    return site_over(database)


def text_of(response, status=200):
    assert response.status_code == status, response.text
    assert response.headers["content-type"].startswith("text/html")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def listed_shapes(response):
    return re.findall(r'<a href="/results/\w+">\w+ \w\w (\w+)</a>', response.text)


def link_to(response, words):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{words}<', response.text)[1])


@pytest.mark.parametrize(("path", "command"), [("/", "worker"), ("/results", "tune"), ("/jobs", "worker")])
def test_an_empty_page_gives_the_next_command(site, path, command):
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


@pytest.mark.parametrize("query", ["m=many", "sort=luck", "limit=0", "min_speedup=nan", "cursor=x"])
def test_a_bad_filter_is_named_beside_the_form(site, database, query):
    database.results.add(make_result())
    response = site.get(f"/results?{query}")
    assert "Filter" in text_of(response, 422)
    assert query.partition("=")[0] in re.search('role="alert">(.*)', response.text)[1]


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


@pytest.mark.parametrize("path", ["/results/abcdef12", "/jobs/abcdef12", "/static/secret.txt"])
def test_what_does_not_exist_is_a_page_too(site, path):
    response = site.get(path)
    assert "Not Found" in text_of(response, 404)
    assert response.headers["content-security-policy"].startswith("default-src 'none'")


def test_the_form_submits_shapes_with_their_options(site, database):
    database.targets.add(MI300X)
    form = {"shapes": "64x1x32, 16x1x8", "dtype": "f16", "trans": "TN", "tokens": "2,4", "budget_s": "0.5"}
    assert "No live worker" in text_of(site.post("/jobs", data=form))
    [job] = database.jobs.page().items
    assert job.settings.budget_s == 0.5
    assert {str(item.problem) for item in database.jobs.items(job.id)} == {
        f"f16 TN {m}x{n}x{k}" for m, k in ((64, 32), (16, 8)) for n in (2, 4)
    }


def test_an_uploaded_log_reports_the_lines_that_it_left_out(site, database):
    database.targets.add(MI300X)
    log = "hipblaslt-bench -m 64 -n 32 -k 16 -r f16_r\nhipblaslt-bench -m 8 -n 8 -k 8 -r f32_c\n"
    text = text_of(site.post("/jobs", files={"file": ("log.gz", gzip.compress(log.encode()))}))
    assert "f16 NN 64x32x16" in text
    assert "complex type" in text


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({}, "nothing to tune"),
        ({"shapes": "64x64"}, "MxNxK"),
        ({"shapes": "8x8x8", "budget_s": "-1"}, "budget_s"),
        ({"shapes": "8x8x8", "tokens": "few"}, "not a token count"),
    ],
)
def test_a_refused_form_comes_back_filled_in(site, database, form, cause):
    database.targets.add(MI300X)
    response = site.post("/jobs", data=form)
    assert response.status_code == 422
    assert cause in re.search('role="alert">(.*)', response.text)[1]
    assert all(f'value="{value}"' in response.text for value in form.values())
    assert not database.jobs.page().items


def test_the_shape_field_never_names_a_file_of_the_servers(site, database, tmp_path):
    database.targets.add(MI300X)
    (tmp_path / "shapes.csv").write_text("m,n,k\n8,8,8\n")
    assert site.post("/jobs", data={"shapes": str(tmp_path / "shapes.csv")}).status_code == 422


def test_an_upload_over_the_limit_is_refused(database):
    response = site_over(database, max_upload_bytes=1024).post("/jobs", files={"file": b"8x8x8\n" * 1000})
    assert "larger than 1 KiB" in text_of(response, 413)


def test_a_preview_says_what_an_export_leaves_out(site, database):
    database.backup.restore([make_result(), make_result(square(64), is_default=True, time_us=50)])
    text = text_of(site.post(f"/exports/hipblaslt-override/preview?target={MI300X.id}"))
    assert "1 row for AMD Instinct MI300X" in text
    assert "f16 NN 64x64x64" in text.partition("Left out")[2]


def test_a_download_of_unconfirmed_rows_needs_the_checkbox_and_a_preview_warns(site, database):
    database.backup.restore([make_result()])
    path = f"/exports/aiter?target={MI300X.id}"
    assert site.get("/jobs").text.count('name="allow_unconfirmed"') == 3
    assert "checkbox" in text_of(site.post(path), 422)
    assert ",hipblaslt," in site.post(path, data={"allow_unconfirmed": "on"}).text
    assert "no GPU to confirm" in text_of(site.post(f"/exports/aiter/preview?target={MI300X.id}"))


def test_the_jobs_page_offers_the_exports_that_suit_a_target(site, database):
    database.backup.restore([make_result(), make_result(target=H100)])
    assert "Download jsonl" in site.get("/jobs").text
    for target, count in ((MI300X, 5), (H100, 2)):
        assert site.get(f"/jobs?target={target.id}").text.count('aria-label="Download') == count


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
    for path in ("/", "/results", f"/results/{result.id}", "/jobs"):
        links = re.findall(r'(?:href|src|action|data-source)="(/[^"]*)', site.get(f"/gemms{path}").text)
        assert links
        assert all(link.startswith("/gemms/") for link in links)
