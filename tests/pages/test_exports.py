"""Backups, exports and their previews."""

import pytest

from tests.factories import H100, LAYER, MI300X, make_result
from tests.pages.helpers import alert_in, hidden_fields, text_of
from tests.pages.samples import square

OF_MI300X = {"target": MI300X.id}
TUNABLEOP = (
    b"Validator,PT_VERSION,2.6.0\nValidator,ROCM_VERSION,6.4.0\nValidator,HIPBLASLT_VERSION,100200-abc123\n"
    b"Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-\nValidator,ROCBLAS_VERSION,4.4.0\n"
)


@pytest.fixture(autouse=True)
def _results_of_two_targets(database):
    kept_default = make_result(square(64), is_default=True, time_us=50)
    database.backup.restore([make_result(), kept_default, make_result(target=H100)])


def test_the_backups_preview_counts_and_downloads_all_targets(site):
    preview = site.get("/exports/jsonl/preview")
    assert "3 current results of all targets" in text_of(preview)
    assert "its first 3 lines" in text_of(preview)
    assert len(site.post("/exports/jsonl", data=hidden_fields(preview)).text.splitlines()) == 3


def test_each_target_and_label_has_a_file_name_of_its_own(site, database):
    database.labels.add(MI300X.id, 'Llama/3 "8B" 羊', [LAYER])
    forms = ({}, {"target": H100.id}, OF_MI300X | {"label": 'Llama/3 "8B" 羊'})
    assert [site.post("/exports/jsonl", data=form).headers["content-disposition"] for form in forms] == [
        f'attachment; filename="{start}-gemmtune.jsonl"'
        for start in (
            "all-targets",
            f"nvidia-h100-80gb-hbm3-{H100.id[:9]}",
            f"amd-instinct-mi300x-{MI300X.id[:9]}-llama-3-8b",
        )
    ]


def test_a_preview_has_an_address_and_says_what_is_left_out(site):
    preview = site.post("/exports/hipblaslt-override/preview", data=OF_MI300X)
    text = text_of(site.get(preview.url))
    assert "1 row for AMD Instinct MI300X" in text
    assert "f16 NN 64x64x64" in text.partition("Left out")[2]


def test_a_label_narrows_a_preview_and_its_download(site, database):
    database.results.add(make_result(square(512)))
    database.labels.add(MI300X.id, "small", [square(512)])
    for name in ("jsonl", "hipblaslt-override"):
        preview = site.post(f"/exports/{name}/preview", data=OF_MI300X | {"label": "small"})
        for response in (preview, site.post(f"/exports/{name}", data=hidden_fields(preview))):
            assert "512" in response.text
            assert "6144" not in response.text


def test_a_download_of_unconfirmed_rows_needs_the_checkbox_and_a_preview_warns(site):
    assert alert_in(site.post("/exports/aiter", data=OF_MI300X)).endswith("ticking “Allow unconfirmed rows”")
    # The file is for another format of the same form.
    sent = {"data": OF_MI300X | {"allow_unconfirmed": "on"}, "files": {"file": ("tuned0.csv", TUNABLEOP)}}
    assert ",hipblaslt," in site.post("/exports/aiter", **sent).text
    assert "no GPU to confirm" in text_of(site.post("/exports/aiter/preview", data=OF_MI300X))


def test_a_preview_hands_its_file_on_to_the_download(site):
    assert 'type="file"' in site.get("/exports/tunableop/preview", params=OF_MI300X).text
    assert "supply a results file" in alert_in(site.post("/exports/tunableop", data=OF_MI300X))
    preview = site.post(
        "/exports/tunableop/preview", data=OF_MI300X, files={"file": ("tuned0.csv", TUNABLEOP)}
    )
    assert "1 row for" in text_of(preview)
    download = site.post("/exports/tunableop", data=hidden_fields(preview) | {"allow_unconfirmed": "on"})
    assert download.text.startswith("Validator,PT_VERSION,2.6.0")
    assert "tn_6144_128_4096" in download.text
