import inspect
import shlex
import sys
from pathlib import Path

import pytest
import torch

import workbench as wb
from support.cli import invoke, report_of
from support.graphs import needs_tensorrt, noise, open_text, run_file
from support.models import write_net
from workbench.cli.convert import convert as convert_command


def convert(*arguments):
    return report_of(shlex.join(["convert", *arguments, "-o", "out"]))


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
    assert "TensorRT is not installed" in report["skipped"][0]
    assert sorted(file.name for file in Path("out").iterdir()) == ["model.onnx", "recipe.json", "report.html"]


def test_bad_input_is_one_line_and_status_2():
    result = invoke(["convert", "missing.onnx", "-o", "out"])
    assert result.exit_code == 2
    assert result.stderr == f"Error: There is no file {Path('missing.onnx').absolute()}.\n"
    assert not Path("out").exists()


@needs_tensorrt
def test_a_blocker_is_status_1_and_names_the_node():
    open_text("(float[40, 40] x) => (float y) { [volume] y = Det(x) }").save("det.onnx")
    report = convert("det.onnx")
    assert (report["status"], report["findings"][0]["node"]) == (1, "volume")


@pytest.mark.usefixtures("_no_tensorrt")
def test_the_options_of_load_and_export_are_flags():
    torch.save({"model": write_net(width=8).state_dict()}, "last.ckpt")
    loading = ["--weights", "last.ckpt", "--config", "width=8", "--config", "scale=2", "--example", "x=[2, 3]"]
    exporting = ["--dynamic", "x:0=batch", "--opset", "17", "--output-names", "scores"]
    assert convert("net.py:Net", *loading, *exporting)["verdict"] == "match"
    assert run_file("out/model.onnx", x=noise(5, 3))["scores"].shape == (5, 2)
    assert convert("out/model.onnx", "--opset", "17")["status"] == 2


def test_every_option_has_a_flag():
    flags = inspect.signature(convert_command).parameters
    for function in (wb.load, wb.export):
        assert set(list(inspect.signature(function).parameters)[1:]) <= set(flags)
