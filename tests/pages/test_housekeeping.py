"""Targets, comparing, retuning, pruning and tokens."""

import re

import pytest

from gemmtune.model import Worker
from gemmtune.model.clients import ClientReport
from gemmtune.service.pages import overview, targets
from tests.factories import H100, LAYER, MI300X, make_result
from tests.pages.helpers import alert_in, hidden_fields, link_to, text_of
from tests.pages.samples import square


@pytest.fixture(autouse=True)
def _a_fleet(database):
    on_both = [make_result(), make_result(target=H100, time_us=20)]
    database.backup.restore([*on_both, make_result(square(64)), make_result(square(32))])
    database.labels.add(MI300X.id, "llama", [LAYER, square(64)])
    database.labels.add(MI300X.id, "qwen", [LAYER])


def stored(database):
    return len(database.results.page().items)


def test_a_target_shows_its_own_labels_workers_and_clients(site, database):
    for host, target in (("node-7", MI300X), ("node-8", H100)):
        database.workers.register(Worker(id=host, host=host, target=target))
    state = {
        "etag": "rev-12",
        "results": 3,
        "pinned": True,
        "error": "timed out",
        "rejections": {"renamed": 4},
    }
    database.clients.report(ClientReport(id="a", target=MI300X.id, host="serve-1", hits=9, misses=1, **state))
    database.clients.report(ClientReport(id="b", target=H100.id, host="serve-2"))
    assert f"{MI300X.id} llama qwen 3 1 1 just now" in text_of(site.get("/targets"))
    text = text_of(site.get(f"/targets/{MI300X.id}"))
    assert "llama 2 2" in text
    assert "serve-1 live 4 calls rejected: renamed Its last refresh failed: timed out" in text
    assert "3 results pinned rev-12 9 1 just now" in text
    assert re.findall(r"(?:node|serve)-\d", text) == ["node-7", "serve-1"]


def test_many_targets_are_paged_and_searched(site, monkeypatch):
    monkeypatch.setattr(targets, "_TARGETS_A_PAGE", 1)
    monkeypatch.setattr(overview, "_MOST_ROWS", 1)
    front = site.get("/")
    first = site.get(link_to(front, "All 2 targets"))
    pages = (front, first, site.get(link_to(first, "Next page")), site.get("/targets?search=h100+cublaslt"))
    assert [re.findall("AMD|NVIDIA", text_of(page)) for page in pages] == [["AMD"]] * 2 + [["NVIDIA"]] * 2


def test_two_targets_are_compared(site):
    text = text_of(site.get("/compare", params={"first": MI300X.id, "second": H100.id, "label": "llama"}))
    assert "The second, tuned 2.00x" in text
    assert "1 only on the first, 0 only on the second" in text
    assert "40.0 20.0 2.00x faster" in text
    assert "are the same" in alert_in(site.get("/compare", params={"first": H100.id, "second": H100.id}))


def test_a_retune_of_one_label_becomes_a_job(site, database):
    form = {"source": MI300X.id, "target": H100.id, "label": "llama", "budget_s": "0.5", "force": "on"}
    assert "are the same" in alert_in(site.post("/retune", data=form | {"source": H100.id}))
    assert alert_in(site.post("/retune", data=form | {"source": "gone"})).startswith(
        "“From the old target”: "
    )
    answer = site.post("/retune", data=form, follow_redirects=False)
    [job] = database.jobs.page().items
    assert answer.headers["location"] == f"/jobs/{job.id}"
    assert (job.target, job.label, job.queued, job.settings.budget_s) == (H100.id, "llama", 2, 0.5)


def test_only_the_confirming_form_prunes(site, database):
    preview = site.get("/prune?label=llama")
    assert "1 current result , the label 'llama' Kept, as another label" in text_of(preview)
    form = hidden_fields(preview)
    assert "What would go" in text_of(site.get("/prune", params=form))
    assert "Nothing was removed" in alert_in(site.post("/prune", data={"label": "llama"}))
    assert stored(database) == 4
    answer = site.post("/prune", data=form, follow_redirects=False)
    assert "1 result removed" in text_of(site.get(answer.headers["location"]))
    assert stored(database) == 3


def test_a_preview_that_is_out_of_date_removes_nothing_and_is_shown_anew(site, database):
    form = hidden_fields(site.get(f"/prune?target={H100.id}"))
    database.results.add(make_result(square(64), H100))
    again = site.post("/prune", data=form)
    assert "nothing was removed" in alert_in(again)
    assert "2 current results" in text_of(again, 422)
    assert "2 results removed" in text_of(site.post("/prune", data=hidden_fields(again)))


def test_old_history_is_pruned_by_its_age(site, database):
    database.results.add(make_result(time_us=30))
    assert "Nothing would be removed" in text_of(site.get("/prune?history_days=1"))
    assert alert_in(site.get("/prune?history_days=-1")).startswith("Older than, in days: ")
    preview = site.get("/prune?history_days=0&target=")
    assert "1 result removed" in text_of(site.post("/prune", data=hidden_fields(preview)))
    assert stored(database) == 4


def test_tokens_show_their_state_expiry_and_last_use_but_no_secret(site, database):
    token, secret = database.tokens.create("ci", "submit", expires_in_s=2.5 * 86_400)
    database.tokens.note_use([token.id])
    database.tokens.revoke(database.tokens.create("a-leaver", "read")[0].id)
    response = site.get("/tokens")
    text = text_of(response)
    assert "ci submit active just now in 2 d just now a-leaver read revoked just now never" in text
    assert secret not in response.text


def test_a_role_is_shown_only_what_it_may_use(site, database):
    confirmed = hidden_fields(site.get("/prune?label=llama"))
    for role, allowed in (("read", ()), ("submit", ("retune",)), ("admin", ("retune", "prune", "tokens"))):
        auth = ("", database.tokens.create(role, role)[1])
        pages = "".join(
            site.get(path, auth=auth).text for path in ("/jobs", "/targets", f"/targets/{MI300X.id}")
        )
        for name in ("retune", "prune", "tokens"):
            assert (f'href="/{name}' in pages) == (name in allowed), (role, name)
            assert site.get(f"/{name}", auth=auth).status_code == (200 if name in allowed else 403)
        for name in {"retune", "prune"} - set(allowed):
            assert site.post(f"/{name}", data=confirmed, auth=auth).status_code == 403
    assert stored(database) == 4
