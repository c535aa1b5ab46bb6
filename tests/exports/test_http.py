import gzip
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from gemmtune.client.api import Api
from gemmtune.errors import GemmtuneError
from gemmtune.model import Problem
from gemmtune.service.app import create_app
from gemmtune.service.settings import ServiceSettings
from tests.exports.samples import amd_target, exported, like_for, rocm_validators, won
from tests.factories import H100, LAYER, MI300X
from tests.formats.test_model_configs import MOE

LOG = b"hipblaslt-bench -m 64 -n 8 -k 32 -r bf16_r\n" * 3 + b"hipblaslt-bench -m -1 -n 8 -k 32\n"
THEIRS = rocm_validators() + "GemmTunableOp_Half_NN,nn_8_8_8_ld_8_8_8,Gemm_Hipblaslt_5,0.1\n"


@pytest.fixture
def http(stored):
    app = create_app(stored(won(), won(LAYER.with_n(1), verified=False)))
    with TestClient(app, base_url="http://localhost") as client:
        yield client


def test_a_packed_log_gives_its_problems_and_what_was_skipped(http):
    shapes = http.post("/v1/shapes", content=gzip.compress(LOG)).json()
    assert [(each["problem"]["m"], each["calls"]) for each in shapes["demands"]] == [(64, 3)]
    assert shapes["not_understood"] == 1


def test_reading_takes_the_options_of_the_command(http):
    shapes = http.post("/v1/shapes?tokens=1,16&dtype=f16", content="64x8x32").json()
    assert [(each["problem"]["n"], each["problem"]["a_type"]) for each in shapes["demands"]] == [
        (1, "f16"),
        (16, "f16"),
    ]


def test_reading_takes_groups_expert_parallelism_and_a_files_name(http):
    def problems(query, content):
        shapes = http.post(f"/v1/shapes?{query}", content=content, headers={"Gemmtune-Features": "*"}).json()
        assert "left out" not in str(shapes["report"])
        return [each["problem"] for each in shapes["demands"]]

    assert problems("groups=4", "64x8x32")[0]["groups"] == 4
    assert {each.get("groups") for each in problems("ep=8", json.dumps(MOE))} == {None, 2}
    assert problems("file_name=a8w8_blockscale_untuned_gemm.csv", "M,N,K\n8,96,64")[0]["scale_a"] == "block2d"


def test_the_job_form_takes_them_too(http):
    def page(data, name, content):
        return http.post("/jobs", data=data, files={"file": (name, content)}).text

    assert "groups=4" in page({"groups": "4"}, "shapes.txt", "64x8x32")
    assert "groups=2" in page({"ep": "8"}, "config.json", json.dumps(MOE))
    assert "“Expert-parallel size” 3 does not divide" in page({"ep": "3"}, "config.json", json.dumps(MOE))
    assert "scales=block2d,block" in page({}, "a8w8_blockscale_untuned_gemm.csv", "M,N,K\n8,96,64")


def test_a_caller_that_does_not_know_groups_is_told_what_it_was_not_sent(http, stored):
    shapes = http.post("/v1/shapes?dtype=f16", content="64x8x32 groups=4\n8x8x8").json()
    assert len(shapes["demands"]) == 1
    assert shapes["report"][0].startswith("1 problem left out of this answer, such as f16 NN 64x5..8x32")
    stored(won(LAYER.replace(groups=4)))
    report = http.get("/v1/exports/hipblaslt-override?report=true").json()
    assert "left out 1 result with groups or block scales" in report["warnings"][0]


def test_an_export_is_an_attachment_with_its_counts(http):
    response = http.get("/v1/exports/aiter?allow_unconfirmed=true")
    assert response.text == exported("aiter", won()).text
    assert response.headers["Content-Disposition"] == 'attachment; filename="bf16_tuned_gemm.csv"'
    assert (response.headers["Gemmtune-Rows"], response.headers["Gemmtune-Left-Out"]) == ("1", "1")


def test_the_report_says_what_was_left_out(http):
    path = "/v1/exports/aiter?report=true&allow_unconfirmed=true"
    assert [omission["reason"] for omission in http.get(path).json()["left_out"]] == ["unverified"]
    assert http.get(f"{path}&allow_unverified=true").json()["rows"] == 2


def test_an_uploaded_file_is_merged_or_only_imitated(http):
    path = "/v1/exports/tunableop?allow_unconfirmed=true"
    assert http.post(path, content=THEIRS).text.startswith(THEIRS)
    imitation = http.post(f"{path}&rows=discard", content=THEIRS).raise_for_status().text
    assert "Gemm_Hipblaslt_5" not in imitation


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "why"),
    [
        ("GET", "/v1/exports/xml", b"", 404, "use one of jsonl"),
        ("GET", "/v1/exports/aiter?target=t1-none", b"", 404, "t1-none"),
        ("GET", "/v1/exports/tunableop", b"", 422, "validators"),
        ("GET", "/v1/exports/aiter", b"", 422, "allow_unconfirmed=true"),
        ("GET", "/v1/exports/migraphx", b"", 422, "allow_unconfirmed=true"),
        ("POST", "/v1/exports/tunableop", THEIRS, 422, "allow_unconfirmed=true"),
        ("POST", "/v1/exports/migraphx", b"\xff\x00[", 422, "not a MIGraphX"),
        ("POST", "/v1/shapes?dtype=uint8", LOG, 422, "unsigned"),
        ("POST", "/v1/shapes?colour=red", LOG, 422, "colour"),
        ("POST", "/v1/shapes?tokens=1-10000", b"8x8x8\n16x8x8\n", 413, "10,000"),
        ("POST", "/v1/imports", LOG, 422, "no hipBLASLt, rocBLAS or cuBLASLt winner"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(http, method, path, body, status, why):
    response = http.request(method, path, content=body)
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json")
    assert why in response.json()["detail"]


def test_a_form_upload_is_told_to_send_the_bare_file(http):
    assert "--data-binary" in http.post("/v1/shapes", files={"file": LOG}).json()["detail"]


def test_guesses_need_the_role_submit_and_a_backup_the_role_admin(stored):
    database = stored()
    app = create_app(database, ServiceSettings(require_token=True))
    backup = won().model_dump_json()
    statuses = {}
    with TestClient(app, base_url="http://localhost") as client:
        for role in ("read", "submit", "admin"):
            bearer = {"Authorization": f"Bearer {database.tokens.create(role, role)[1]}"}
            answers = [client.post("/v1/imports", content=file, headers=bearer) for file in (THEIRS, backup)]
            statuses[role] = [answer.status_code for answer in answers]
        served = client.get("/v1/exports/jsonl", headers=bearer).text.splitlines()
    assert statuses == {"read": [403, 403], "submit": [200, 403], "admin": [200, 200]}
    assert [json.loads(line)["solution"]["index"] for line in served] == [7, 5]


@pytest.mark.parametrize("later_target", [MI300X, H100], ids=["on this target", "on another"])
def test_a_quarantined_row_leaves_a_merged_file_after_1000_later_withdrawals(
    cli, stored, start_server, later_target
):
    faulty, sound = won(), won(LAYER.with_n(1), 8)
    stored(faulty, sound).results.quarantine(faulty.id, "wrong numbers")
    later = {"standing": "quarantined", "decided_at": datetime.now(UTC) + timedelta(seconds=1)}
    others = (Problem(m=8, n=1 + i, k=8, dtype="f64", trans_a="T", trans_b="T") for i in range(1000))
    stored(*(won(problem, target=later_target).model_copy(update=later) for problem in others))
    url = start_server(db=Path("results.db").resolve()).url

    for name in ("hipblaslt-override", "tunableop", "aiter", "migraphx"):
        like = like_for(name)
        Path("earlier").write_text(exported(name, faulty, like=like).text)
        command = (
            "export",
            "--format",
            name,
            "--merge",
            "earlier",
            "--target",
            MI300X.id,
            "--allow-unconfirmed",
        )
        with Api(url) as api:
            served = api.export(name, MI300X.id, merge=Path("earlier").read_bytes(), allow_unconfirmed=True)
        merged = [cli(*command).stdout, cli(*command, "--server", url).stdout, served]
        assert merged == [exported(name, sound, like=like).text] * 3


def test_the_commands_work_through_a_service(cli, stored, server):
    target = amd_target(revision="exports")
    stored(won(target=target, calls=3))
    backup = cli("export", "--format", "jsonl").stdout
    cli("import", "-", "--server", server.url, stdin=backup)
    remote = ("export", "--server", server.url, "--format")
    assert cli(*remote, "jsonl", "--target", target.id).stdout.startswith(backup)
    assert "--allow-unconfirmed" in cli(*remote, "aiter", "--target", target.id, status=1).stderr
    assert ",hipblaslt,7," in cli(*remote, "aiter", "--target", target.id, "--allow-unconfirmed").stdout
    with Api(server.url) as api, pytest.raises(GemmtuneError, match="allow_unconfirmed"):
        api.export("aiter", target.id)
    assert "no GPU" in cli(*remote, "aiter", status=1).stderr
