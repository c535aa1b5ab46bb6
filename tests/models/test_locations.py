"""A model's folder or id as a source."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from gemmtune.formats.readers import Unreadable, read_workload
from gemmtune.formats.readers.models.locations import is_model_id
from tests.formats.samples import read
from tests.formats.test_model_configs import model
from tests.models.configs import LLAMA
from tests.support import lacking


class OneModel(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.add(self.path.rpartition("/")[2])
        found = self.path.startswith("/acme/tiny/") and self.path.endswith("/config.json")
        body = json.dumps(LLAMA).encode() if found else b""
        self.send_response(200 if found else 404)
        self.send_header("X-Error-Code", "EntryNotFound" if "/tiny/" in self.path else "RepoNotFound")
        for name, value in (("ETag", '"e"'), ("X-Repo-Commit", "c" * 40), ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    if not find_spec("huggingface_hub"):
        lacking("models", "the extra `models` is not installed")
    from huggingface_hub import constants

    with HTTPServer(("127.0.0.1", 0), OneModel) as server:
        server.asked, url = set(), f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_an_id_fetches_only_configs_and_then_works_offline(hub, monkeypatch, capfd):
    assert read_workload("acme/tiny").demands == model(LLAMA).demands
    assert hub.asked == {"config.json", "hf_quant_config.json"}
    assert capfd.readouterr() == ("", "")
    hub.asked.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert read_workload("acme/tiny").demands == model(LLAMA).demands
    assert not hub.asked


def test_an_unknown_id_says_that_it_is_no_file_either(hub):
    with pytest.raises(Unreadable, match=r"no such file or cached model, and .* shows no such model"):
        read_workload("acme/missing")


def test_a_path_or_a_stream_is_never_an_id(hub):
    with pytest.raises(Unreadable, match="no such file"):
        read_workload(Path("acme/tiny"))
    with pytest.raises(Unreadable, match="not understood"):
        read("acme/tiny")
    assert not hub.asked


def test_a_mistyped_file_is_no_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    names = ["logs/run1", "lgos/run.log", "model/config.json", "config", "./a", "a/b/c", "acme/Big-3.1-8B"]
    assert list(filter(is_model_id, names)) == ["acme/Big-3.1-8B"]


def test_a_folder_can_say_in_a_file_of_its_own_how_it_is_quantised(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert [each.kind for each in read_workload(tmp_path).untunable] == ["NVFP4 products"]


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("config.json", "{", "config.json is not valid JSON"),
        ("config.json", '{"port": 80}', "of no model"),
        ("model_index.json", '{"unet": ["diffusers", "UNet2DModel"]}', "lacks unet/config.json"),
        ("model_index.json", '{"../unet": ["diffusers", "UNet2DModel"]}', "no transformer or unet"),
    ],
)
def test_a_folder_with_no_model_says_what_is_wrong(tmp_path, name, text, why):
    (tmp_path / name).write_text(text)
    with pytest.raises(Unreadable, match=why):
        read_workload(tmp_path)
