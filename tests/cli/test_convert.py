import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.graphs import needs_tensorrt, noise, open_text, run_file
from workbench.cli import app


def convert(*arguments):
    result = CliRunner().invoke(app, ["convert", *arguments, "-o", "out", "--json"], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert report["status"] == result.exit_code
    return report


@pytest.fixture
def _no_tensorrt(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)


@needs_tensorrt
@pytest.mark.hub
def test_resnet_becomes_an_engine():
    report = convert("timm:resnet18.a1_in1k")
    assert (report["status"], report["verdict"], report["engine_was_run"]) == (0, "match", False)
    assert Path("out/model.engine").stat().st_size > 40e6
    assert run_file("out/model.onnx", x=noise(1, 3, 224, 224))["output"].shape == (1, 1000)


@pytest.mark.usefixtures("_no_tensorrt")
def test_without_tensorrt_everything_else_works():
    report = convert("demo:classifier")
    assert (report["status"], report["verdict"], report["engine"]) == (0, "match", None)
    assert "TensorRT is not installed" in report["skipped"]
    assert sorted(file.name for file in Path("out").iterdir()) == ["differences.png", "model.onnx"]


def test_bad_input_is_one_line_and_status_2():
    result = CliRunner().invoke(app, ["convert", "missing.onnx", "-o", "out"])
    assert result.exit_code == 2
    assert result.stderr == f"Error: There is no file {Path('missing.onnx').absolute()}.\n"
    assert not Path("out").exists()


@needs_tensorrt
def test_a_blocker_is_status_1_and_names_the_node():
    open_text("(float[2, 2] x) => (float y) { [volume] y = Det(x) }").save("det.onnx")
    report = convert("det.onnx")
    assert (report["status"], report["findings"][0]["node"]) == (1, "volume")
