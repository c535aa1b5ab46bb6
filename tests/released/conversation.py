"""Requests to every /v1 route as the release takes them, each with the least role that it needs."""

import json
from datetime import UTC, datetime

import httpx

from tests.released.comparison import steady
from tests.released.helpers import BACKUP, H100_ID, MI300X_ID, WITH_EVIDENCE_ID, rows_of
from tests.support.waiting import eventually

*RESULTS, GUESS = rows_of(BACKUP)
MI300X = RESULTS[1]["target"]
TUNED = RESULTS[1]["problem"]
UNCHECKED = {"m": 6144, "n": 2, "k": 4096, "dtype": "bf16", "trans_a": "T"}
UNTUNED = {"m": 512, "n": 8, "k": 256, "dtype": "f16"}
EMPTY = UNTUNED | {"n": 0}
WORKER = {"id": "node-1/hip:0", "host": "node-1", "device": "hip:0", "target": MI300X}
VALIDATORS = (
    "Validator,PT_VERSION,2.9.1\nValidator,HIP_VERSION,702\nValidator,HIPBLASLT_VERSION,100200-abc123\n"
    "Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-\nValidator,ROCBLAS_VERSION,5.2.0.abc123\n"
)
_SAME_HEADERS = ("content-type", "content-disposition", "gemmtune-rows", "gemmtune-left-out")
_PRESENT_HEADERS = ("etag", "location", "www-authenticate")


class Conversation:
    """Keeps each answer in `answers`, under the request's number and route."""

    def __init__(self, http, tokens, export_options):
        self.http, self.tokens, self.export_options = http, tokens, export_options
        self.answers, self.routes = {}, set()

    def ask(self, role, route, body=None, *, status=200, headers=None, path=None, **query):
        method, template = route.split()
        response = self.http.request(
            method,
            template.format_map(dict.fromkeys(("id", "lease", "name"), path)),
            params=query,
            headers=self.authorization(role) | (headers or {}),
            **{"content" if isinstance(body, str | bytes) else "json": body},
        )
        assert response.status_code == status, f"{route} gave {response.status_code}: {response.text}"
        self.routes.add(route)
        same = _SAME_HEADERS if response.content else ()
        answered = _body_of(response)
        if route.endswith("/snapshot") and answered:  # a snapshot's order was never promised
            answered["results"].sort(key=lambda result: json.dumps(result["problem"]))
        self.answers[f"{len(self.answers)}. {route}"] = {
            "headers": {name: response.headers[name] for name in same if name in response.headers}
            | {name: True for name in _PRESENT_HEADERS if name in response.headers},
            "body": steady(answered),
        }
        return response

    def authorization(self, role):
        return {"Authorization": f"Bearer {self.tokens.get(role, 'gemmtune_unknown')}"}


def _body_of(response):
    media_type = response.headers.get("content-type", "") if response.content else ""
    if "jsonl" in media_type or "ndjson" in media_type:
        return [json.loads(line) for line in response.content.splitlines()]
    return response.json() if "json" in media_type else response.text


def converse(url, tokens, **export_options):
    """`export_options` are for the one request that now needs more than it did: an unconfirmed export."""
    with httpx.Client(base_url=url, headers={"User-Agent": "gemmtune/0.1.0"}, trust_env=False) as http:
        http.timeout = 120
        talk = Conversation(http, tokens, export_options)
        # Hits are counted some time after their answer, so they come when nothing will show the counts.
        for part in (_store, _miss, _read, _files, _withdraw, _work, _refusals, _hit):
            part(talk)
    return talk


def _result(problem, index):
    found = {"solution": {"index": index, "name": f"Cijk_made_up_{index}"}, "is_default": False}
    times = {
        "time_us": 4.0,
        "default_time_us": 5.0,
        "created_at": datetime(2025, 2, 1, tzinfo=UTC).isoformat(),
    }
    return {"problem": problem, "target": MI300X, "verified": True, **found, **times}


def _store(talk):
    talk.ask("worker", "POST /v1/targets", MI300X)
    talk.ask("worker", "POST /v1/backup", {"results": RESULTS[:2]})
    talk.ask("admin", "POST /v1/backup", {"results": RESULTS})
    talk.ask("worker", "POST /v1/solutions", _result(UNTUNED | {"n": 16}, 11), status=201)
    talk.ask("submit", "POST /v1/guesses", {"guesses": [GUESS]})
    workload = {"target": MI300X_ID, "problems": [TUNED, UNCHECKED], "calls": [90, 7]}
    talk.ask("submit", "POST /v1/demand", workload, status=204)


def _miss(talk):
    talk.ask("submit", "POST /v1/solve", {"target": MI300X, "problem": UNTUNED}, status=202)
    eventually(lambda: talk.http.get("/v1/demand", headers=talk.authorization("read")).json()["items"])
    talk.ask("read", "GET /v1/demand", limit=5)


def _read(talk):
    for route in ("targets", "summaries", "solutions", "withdrawn", "backup", "guesses"):
        talk.ask("read", f"GET /v1/{route}")
    talk.ask("read", "GET /v1/backup", target=H100_ID)
    talk.ask("read", "GET /v1/targets/{id}", path=MI300X_ID[:8])
    talk.ask("read", "GET /v1/targets/{id}/solutions", path=MI300X_ID)
    talk.ask("read", "GET /v1/targets/{id}/solutions", path=MI300X_ID, allow_unverified=True)

    snapshot = "GET /v1/targets/{id}/snapshot"
    etag = talk.ask("read", snapshot, path=MI300X_ID).headers["ETag"]
    talk.ask("read", snapshot, path=MI300X_ID, headers={"If-None-Match": etag}, status=304)
    talk.ask("read", snapshot, path=MI300X_ID, evidence=True)
    talk.ask("read", snapshot, path="t1-unknown")

    listing = {"target": MI300X_ID, "dtype": "bf16", "trans": "TN", "sort": "-speedup", "limit": 2}
    cursor = talk.ask("read", "GET /v1/solutions", **listing).json()["next"]
    talk.ask("read", "GET /v1/solutions", **listing, cursor=cursor)
    talk.ask("read", "GET /v1/solutions/{id}", path=WITH_EVIDENCE_ID[:8])
    talk.ask("read", "GET /v1/solutions/{id}/history", path=WITH_EVIDENCE_ID)
    talk.ask("read", "POST /v1/history", {"target": MI300X_ID, "problem": TUNED})
    talk.ask("read", "POST /v1/guidance", {"target": MI300X, "problem": TUNED})
    talk.ask("read", "POST /v1/guidance", {"target": MI300X, "problem": GUESS["problem"]})
    lookup = {"target": MI300X_ID, "problems": [TUNED, UNCHECKED, UNTUNED]}
    talk.ask("read", "POST /v1/lookup", lookup)
    talk.ask("read", "POST /v1/lookup", lookup | {"workspace_bytes": 1 << 20, "allow_unverified": True})


def _files(talk):
    talk.ask("read", "POST /v1/shapes", "m,n,k,calls\n64,1,32,5\n", dtype="f16", tokens="1,8")
    talk.ask("read", "GET /v1/exports/{name}", path="jsonl")
    talk.ask("read", "GET /v1/exports/{name}", path="hipblaslt-override", target=MI300X_ID, report=True)
    table = talk.ask(
        "read",
        "POST /v1/exports/{name}",
        VALIDATORS,
        path="tunableop",
        target=MI300X_ID,
        **talk.export_options,
    )
    talk.ask("submit", "POST /v1/imports", table.text)
    talk.ask("admin", "POST /v1/imports", BACKUP.read_bytes())


def _withdraw(talk):
    talk.ask("admin", "POST /v1/solutions/{id}/quarantine", {"reason": "hangs"}, path=WITH_EVIDENCE_ID)
    talk.ask("read", "GET /v1/targets/{id}/snapshot", path=MI300X_ID)
    talk.ask("admin", "POST /v1/solutions/{id}/release", path=WITH_EVIDENCE_ID)
    talk.ask("worker", "POST /v1/solutions", _result(TUNED, 12), status=201)
    talk.ask("admin", "POST /v1/solutions/{id}/rollback", {"reason": "slower"}, path=WITH_EVIDENCE_ID)


def _work(talk):
    def claim():
        return talk.ask("worker", "POST /v1/leases", WORKER).json()

    problems = [UNTUNED | {"m": m} for m in (128, 256, 384)]
    request = {"problems": problems, "calls": [30, 20, 10], "settings": {"budget_s": 3}, "priority": 5}
    job = talk.ask("submit", "POST /v1/jobs", request | {"target": MI300X_ID}, status=202).json()["id"]
    talk.ask("worker", "POST /v1/workers", WORKER, status=204)

    first = claim()
    talk.ask("worker", "POST /v1/leases/{lease}/renew", path=first["lease"], status=204)
    talk.ask("read", "GET /v1/workers")
    talk.ask("worker", "POST /v1/leases/{lease}/finish", _result(first["problem"], 13), path=first["lease"])
    failure = {"reason": "no kernel", "permanent": True}
    talk.ask("worker", "POST /v1/leases/{lease}/fail", failure, path=claim()["lease"], status=204)
    talk.ask("worker", "DELETE /v1/leases/{lease}", path=claim()["lease"], status=204)

    last = claim()
    talk.ask("read", "GET /v1/jobs/{id}", path=job)
    talk.ask("read", "GET /v1/jobs/{id}/items", path=job)
    talk.ask("submit", "DELETE /v1/jobs/{id}", path=job)
    talk.ask("worker", "POST /v1/leases/{lease}/renew", path=last["lease"], status=409)
    talk.ask("read", "GET /v1/jobs")
    talk.ask("read", "GET /v1/jobs", state="cancelled", target=MI300X_ID)
    talk.ask("worker", "POST /v1/leases", {"id": "node-2", "target": RESULTS[0]["target"]}, status=204)
    talk.ask("worker", "DELETE /v1/workers/{id}", path="node-2", status=204)


def _refusals(talk):
    talk.ask("nobody", "GET /v1/targets", status=401)
    talk.ask("worker", "POST /v1/solutions/{id}/quarantine", path=WITH_EVIDENCE_ID, status=403)
    talk.ask("read", "GET /v1/jobs/{id}", path="unknown", status=404)
    talk.ask("read", "POST /v1/solve", {"target": MI300X_ID, "problem": UNTUNED | {"lda": 2}}, status=422)
    talk.ask("read", "POST /v1/solve", {"target": H100_ID, "problem": TUNED, "tune": False}, status=404)


def _hit(talk):
    asked = {"target": MI300X_ID, "tune": False}
    talk.ask("read", "POST /v1/solve", asked | {"problem": TUNED})
    talk.ask("read", "POST /v1/solve", asked | {"problem": TUNED, "workspace_bytes": 1 << 20})
    problems = [TUNED, UNCHECKED, UNTUNED, EMPTY]
    talk.ask("read", "POST /v1/solve/batch", asked | {"problems": problems, "calls": [1, 2, 3, 4]})
