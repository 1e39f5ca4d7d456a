"""Quantizing from the command line, a build config and the widget."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text, ops
from support.widgets import choose, fill, find, press, show, text_of
from workbench_widgets import Workbench

TEXT = "(float[64,64] x) => (float[64,64] y) { [first] a = MatMul(x, w1) b = Relu(a) [last] y = MatMul(b, w2) }"


@pytest.fixture(autouse=True)
def graph():
    graph = open_text(TEXT, w1=noise(64, 64, seed=1) / 8, w2=noise(64, 64, seed=2) / 8)
    graph.save("onnx/net.onnx")
    Path("data").mkdir()
    for seed in range(8):
        np.savez(f"data/{seed}.npz", x=noise(64, 64, seed=10 + seed))
    return graph


@needs_tensorrt
def test_convert_quantizes_and_its_recipe_replays(graph):
    report = report_of("convert onnx/net.onnx --int8 --fp16 --inputs data --keep last -o out")
    assert (report["status"], report["verdict"], report["quantization"]["share"]) == (0, "match", 0.5)
    assert ops(wb.Recipe.open("out/recipe.json").replay(graph)) == ops(wb.load("out/model.onnx"))


def test_the_command_line_fails_on_a_metric(graph):
    wb.quantize(graph, "data", dtype="int4", tolerance=0.5).graph.save("rough.onnx")
    line = "compare onnx/net.onnx rough.onnx --inputs data --metric top1 --tolerance"
    strict, lenient = report_of(f"{line} 0.005"), report_of(f"{line} 0.5")
    assert (strict["status"], lenient["status"], strict["metric"]["samples"]) == (1, 0, 512)


@pytest.mark.parametrize(
    ("flags", "status"), [("--int8 --tolerance 1e-6", 1), ("--int8 --fp8", 2), ("--metric top1", 2)]
)
def test_convert_refuses(flags, status):
    assert report_of(f"convert onnx/net.onnx {flags} --inputs data -o out")["status"] == status


@needs_tensorrt
def test_a_config_quantizes_once():
    Path("build.toml").write_text('[defaults]\nprecision = "INT8"\ninputs = "data"\nmetric = "cosine"')
    first, again = (wb.build_folder("onnx", "engines", config="build.toml").models[0] for _ in range(2))
    assert (first.status, first.verdict, again.status) == ("built", "match", "up to date")
    assert "int8" in {layer.precision for layer in wb.Engine.open("engines/net_int8.engine").layers}


def test_the_widget_quantizes_pins_and_shows_the_code(graph):
    bench = Workbench(wb.Session(graph))
    fill(panel := show(bench, "precision"), Inputs="data", Type="int8")
    assert find(panel, "Tolerance").value == "0.05"
    press(panel, "Find precision")
    assert "100.0% of the multiply-adds" in text_of(panel)
    choose(panel, "name:last")
    press(panel, "Pin to fp32")
    assert "50.0% of the multiply-adds" in text_of(panel)
    scope = {"wb": wb, "graph": graph}
    exec(panel._python(panel.desk.state), scope)
    assert scope["quantized"].pinned == ("last",)
    press(panel, "Apply")
    assert ops(bench.session.graph).count("QuantizeLinear") == 1
    fill(panel, Type="float16")
    assert "of the multiply-adds" not in text_of(panel)


def test_stored_scales_of_version_1_replay(graph):
    replayed = wb.Recipe.open(Path(__file__).parents[1] / "samples/recipe-1-quantized.json").replay(graph)
    assert (ops(replayed).count("QuantizeLinear"), replayed.findings) == (2, ())
    assert wb.compare(graph, replayed, inputs="data").verdict == "match"
