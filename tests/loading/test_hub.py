"""Sources on the hub, fetched by the real client from a small server that serves a folder."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import noise, parse, run
from support.widgets import find, press, show
from workbench_widgets import Workbench

COMMIT = "a" * 40
WEIGHT, X = noise(40, 40), noise(1, 40)


class Mirror(BaseHTTPRequestHandler):
    """Serves the folder `served` as the repository acme/net. Like many mirrors, it gives no reason for a 404."""

    def do_HEAD(self):
        content = self.content()
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", len(content or b""))
        if content is not None:
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content() or b"")

    def content(self):
        files = {file.relative_to("served").as_posix(): file for file in Path("served").rglob("*") if file.is_file()}
        if self.path.startswith("/api/models/acme/net/tree/"):
            return json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]).encode()
        name = self.path.split("/", 5)[-1]
        return files[name].read_bytes() if self.path.startswith("/acme/net/resolve/") and name in files else None

    def log_message(self, *arguments):
        pass


@pytest.fixture
def served(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
    Path("served/onnx").mkdir(parents=True)
    model = parse("(float[1, 40] x) => (float[1, 40] y) { y = MatMul(x, weight) }", weight=WEIGHT)
    onnx.save(model, "served/onnx/model.onnx", save_as_external_data=True, location="model.onnx_data")
    yield Path("served")
    server.shutdown()
    server.server_close()


def error_of(source, **options):
    with pytest.raises(wb.LoadError) as caught:
        wb.load(source, **options)
    return caught.value.findings[0].code, str(caught.value)


def test_an_onnx_file_comes_with_its_weights_and_then_loads_offline(served, monkeypatch):
    np.testing.assert_allclose(run(wb.load("hf:acme/net/onnx/model.onnx"), x=X)["y"], X @ WEIGHT, atol=1e-4)
    # The client may keep a large file in a store that all repositories share, far from the model's own blob.
    (blob,) = (file.resolve() for file in Path("cache").rglob("model.onnx_data"))
    blob.symlink_to(blob.rename("cache/shared").absolute())
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_allclose(run(wb.load("hf:acme/net/onnx/model.onnx"), x=X)["y"], X @ WEIGHT, atol=1e-4)


def test_the_command_line_and_the_widget_take_an_onnx_file_on_the_hub(served):
    assert report_of("inspect hf:acme/net/onnx/model.onnx")["status"] == 0
    bench = Workbench()
    panel = show(bench, "load")
    find(panel, "Model").value = "hf:acme/net/onnx/model.onnx"
    press(panel, "Load")
    assert [node.op_type for node in bench.session.graph.nodes] == ["MatMul"]


@pytest.mark.parametrize(
    ("source", "options", "code", "advice"),
    [
        ("hf:acme/net/model.onnx", {}, "missing-file", "Did you mean 'onnx/model.onnx'?"),
        ("hf:acme/net", {}, "unsupported-source", "as in hf:acme/net/onnx/model.onnx"),
        ("hf:acme/net/vae", {}, "unsupported-source", "write hf:acme/net with subfolder='vae'"),
        ("hf:acme/net/onnx/model.onnx", {"method": "decode"}, "inapplicable-option", "method can't apply"),
        ("hf:acme/other/model.onnx", {}, "download-failed", "Check the name"),
        ("https://hf.co/acme/net/blob/main/onnx/a.onnx", {}, "unsupported-source", "write hf:acme/net/onnx/a.onnx"),
    ],
)
def test_mistakes_are_named(served, source, options, code, advice):
    found, message = error_of(source, **options)
    assert (found, advice in message) == (code, True), message


@pytest.mark.parametrize(("location", "code"), [("gone", "missing-file"), ("../../secret", "unsafe-path")])
def test_weights_have_to_be_in_the_repository(served, location, code):
    model = onnx.load(served / "onnx/model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (served / "onnx/model.onnx").write_bytes(model.SerializeToString())
    assert error_of("hf:acme/net/onnx/model.onnx")[0] == code


def test_a_subfolder_that_is_a_submodule_leads_to_method(served):
    (served / "model.safetensors").touch()
    (served / "config.json").write_text('{"model_type": "bart", "architectures": ["BartForConditionalGeneration"]}')
    assert "load it with method='model.encoder'" in error_of("hf:acme/net", subfolder="encoder")[1]
    assert error_of("hf:acme/net", subfolder="vae")[0] == "unsupported-source"


@pytest.mark.hub
def test_a_real_onnx_file_on_the_hub_opens():
    graph = wb.load("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    assert graph.outputs[0].shape[-1] == 384
