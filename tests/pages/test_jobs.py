"""The form for a job, and a job's page."""

import gzip
import re

import pytest

from gemmtune.model import Demand, Problem, Worker
from gemmtune.service.pages import jobs as jobs_pages
from tests.factories import H100, LAYER, MI300X, make_result
from tests.pages.helpers import (
    alert_in,
    hidden_fields,
    link_to,
    listed_shapes,
    options_of,
    site_over,
    text_of,
)
from tests.pages.samples import LOG_WITH_AN_UNREAD_LINE, layer_results, square

LOG = {"file": ("llama.log", LOG_WITH_AN_UNREAD_LINE)}


@pytest.fixture(autouse=True)
def _a_known_target(database):
    database.targets.add(MI300X)


def test_the_form_submits_shapes_with_their_options(site, database):
    form = {"shapes": "64x1x32, 16x1x8", "dtype": "f16", "trans": "TN", "tokens": "2,4", "budget_s": "0.5"}
    assert "No live worker" in text_of(site.post("/jobs", data=form | {"label": " llama "}))
    [job] = database.jobs.page().items
    assert (job.settings.budget_s, job.label) == (0.5, "llama")
    assert {str(item.problem) for item in database.jobs.items(job.id)} == {
        f"f16 TN {m}x{n}x{k}" for m, k in ((64, 32), (16, 8)) for n in (2, 4)
    }


def test_a_job_remembers_its_file_and_the_lines_that_it_left_out(site):
    upload = {"file": ("llama.log.gz", gzip.compress(LOG_WITH_AN_UNREAD_LINE))}
    answer = site.post("/jobs", files=upload, follow_redirects=False)
    assert answer.status_code == 303
    text = text_of(site.get(answer.headers["location"]))
    assert "f16 NN 64x32x16" in text
    assert "From llama.log.gz" in text
    assert re.search(r"1 line not supported: llama\.log\.gz.*complex type", text)


def test_a_file_name_that_cannot_be_stored_is_shortened(site, database):
    site.post("/jobs", files={"file": ("\u202e" + "é" * 300, b"8x8x8")})
    assert [job.source for job in database.jobs.page().items] == ["é" * 199]


def test_a_form_that_is_sent_twice_makes_one_job_unless_it_was_changed_or_the_job_cancelled(site, database):
    def submit(form, files=LOG):
        return site.post("/jobs", data=form, files=files).url.path

    form = hidden_fields(site.get("/jobs"))
    first = submit(form)
    assert submit(form) == first
    others = [
        submit(form | {"label": "llama"}),
        submit(form, {"file": ("llama.log", b"8x8x8")}),
        submit(hidden_fields(site.get("/jobs"))),
    ]
    site.post(f"{first}/cancel")
    again = submit(form)
    assert submit(form) == again
    assert len({first, again, *others}) == len(database.jobs.page().items) == 5


def test_a_refused_form_comes_back_filled_in_and_names_its_own_field(site, database):
    for form, cause in (
        ({}, "There is nothing to tune: type"),
        ({"shapes": "64x64"}, "Shapes, as MxNxK: '64x64' is not a shape"),
        ({"shapes": "8x8x8 " * 1001 + "8x8x8"}, "Shapes, as MxNxK: there are more than 1,000"),
        ({"shapes": "0x64x64"}, "There is nothing to tune: bf16 NN 0x64x64 has a size of 0"),
        ({"shapes": "8x8x8", "budget_s": "-1"}, "Seconds a problem: "),
        ({"shapes": "8x8x8", "tokens": "few"}, "Token counts: 'few' is not a token count"),
        ({"shapes": "8x8x8", "label": "x" * 101}, "Label: "),
    ):
        response = site.post("/jobs", data=form)
        assert alert_in(response).startswith(cause)
        assert all(f'value="{value}"' in response.text for value in form.values())
    assert not database.jobs.page().items


def test_without_a_script_a_refused_form_asks_for_its_file_again(site):
    assert "Choose llama.log again" in text_of(site.post("/jobs", data={"tp": "0"}, files=LOG), 422)


def test_the_readers_advice_names_the_forms_fields(site):
    refusal = alert_in(
        site.post("/jobs", files={"file": ("both.csv", b"M,N,K,bias,dtype\n8,8,8,False,f16\n")})
    )
    assert refusal.startswith("both.csv: ")
    assert "set “A table's M and N” to AITER" in refusal
    text = text_of(site.post("/jobs", data={"tp": "2"}, files={"file": ("own.csv", b"m,n,k\n8,8,8")}))
    assert "“Type” sets another" in text
    assert "“Tensor-parallel size” is not used" in text


def test_empty_problems_are_accounted_for(site, database):
    assert "1 problem left out for a size of 0" in text_of(site.post("/jobs", data={"shapes": "0x8x8 8x8x8"}))
    job = database.jobs.submit(MI300X.id, [Demand(problem=Problem(m=0, n=64, k=64, dtype="f16"))])
    assert "a size of 0" in text_of(site.get(f"/jobs/{job.id}"))


def test_the_shape_field_never_names_a_file_of_the_servers(site, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k\n8,8,8\n")
    assert site.post("/jobs", data={"shapes": str(tmp_path / "shapes.csv")}).status_code == 422


def test_an_upload_over_the_limit_is_refused(database):
    site = site_over(database, max_upload_bytes=1024)
    assert "larger than 1 KiB" in alert_in(site.post("/jobs", files={"file": b"8x8x8\n" * 1000}), 413)


def test_the_form_starts_at_a_target_with_a_worker(site, database):
    for target, other in ((H100, MI300X), (MI300X, H100)):
        database.results.add(make_result(target=other))
        database.workers.register(Worker(id="moves", target=target))
        first, second = options_of(site.get("/jobs"), "target")
        assert first.startswith(target.device_name)
        assert second.startswith(f"No worker: {other.device_name}")


def test_a_jobs_results_are_only_its_own(site, database):
    database.backup.restore(layer_results())
    job = database.jobs.submit(MI300X.id, [Demand(problem=LAYER.with_n(8))])
    results = site.get(link_to(site.get(f"/jobs/{job.id}"), "Results"))
    assert listed_shapes(results) == ["6144x8x4096"]
    assert len(listed_shapes(site.get(link_to(results, "Show the others too")))) == 4


def test_a_long_job_has_pages_with_the_failures_first(site, database, monkeypatch):
    monkeypatch.setattr(jobs_pages, "_ITEMS_A_PAGE", 2)
    job = database.jobs.submit(MI300X.id, [Demand(problem=square(size)) for size in (1, 2, 3)])
    claims = [database.queue.claim(Worker(id=name, target=MI300X)) for name in "abc"]
    database.queue.fail(claims[2].lease, "no kernel", permanent=True)
    first = site.get(f"/jobs/{job.id}")
    second = site.get(link_to(first, "Next page"))
    shown = [re.findall(r"f16 NN (\d)x", page.text) for page in (first, second)]
    assert shown == [["3", "1"], ["2"]]
    assert "3 to 3 of 3 problems" in text_of(site.get(f"/jobs/{job.id}?page=99"))
    assert f'data-source="/jobs/{job.id}?page=2"' in second.text


def test_the_list_of_jobs_leads_back(site, database, monkeypatch):
    monkeypatch.setattr(jobs_pages, "_JOBS_A_PAGE", 1)
    for size in (1, 2, 3):
        database.jobs.submit(MI300X.id, [Demand(problem=square(size))])
    page, seen = site.get("/jobs"), []
    for way in ("Next", "Next", "Previous", "Previous"):
        page = site.get(link_to(page, f"{way} page"))
        seen += re.findall(r">f16 NN (\d)x", page.text)
    assert seen == ["2", "1", "2", "3"]
