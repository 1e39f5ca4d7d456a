"""Forms show the real options and keep typed ones, and messages name their fields."""

from pathlib import Path

import pytest
import torch

import workbench as wb
from support.graphs import needs_tensorrt, open_text
from support.models import load_function, write_net
from support.widgets import fill, find, marks, press, settle, show, text_of
from workbench_widgets import Workbench
from workbench_widgets.path_box import completions


def test_options_that_are_no_text_survive_a_press_of_load():
    write_net()
    example = (torch.ones(5, 3),)
    bench = Workbench("net.py:Net", config={"width": 8}, example=example)
    panel = show(bench, "load")
    assert (find(panel, "Arguments").value, find(panel, "Example inputs").value) == (
        "width=8",
        "(given in Python: tuple)",
    )
    first = bench.session.model
    press(panel, "Load")
    again = bench.session.model
    assert (again is first, again.inputs, str(again.module)) == (False, first.inputs, str(first.module))


def test_the_options_of_load_go_with_their_model_and_those_of_export_stay():
    torch.save(write_net().state_dict(), "last.pt")
    bench = Workbench("net.py:Net", weights="last.pt", example="2x3")
    fill(show(bench, "export"), Dynamic_axes="auto")
    press(panel := show(bench, "load"), "Load")
    assert find(show(bench, "export"), "Dynamic axes").value == "auto"
    fill(panel, Model="net.py:Ne")
    fill(panel, Model="net.py:Net")
    assert find(panel, "Weights").value == "last.pt"
    fill(panel, Model="demo:classifier")
    press(panel, "Load")
    assert (bench.session.model.name, find(show(bench, "export"), "Dynamic axes").value) == ("demo:classifier", "")


def test_an_export_from_python_fills_the_form_and_the_table():
    bench = Workbench(load_function(lambda self, x: x.neg()))
    panel = show(bench, "export")
    bench.session.export(dynamic={"x": {1: "2*n[2..8]"}}, ranges={"x": (-9, None)}, opset=19)
    settle(bench)
    texts = [find(panel, label).value for label in ("Dynamic axes", "Valid values", "Opset")]
    assert (texts, "earlier" in text_of(panel)) == (["x:1=2*n[2..8]", "x=-9..", 19], False)
    panel._axes.values = {**panel._axes.values, "Axis 0 of x may vary": True}
    assert find(panel, "Dynamic axes").value == "x:0=batch,1=2*n[2..8]"
    assert "The earlier export is kept" in text_of(panel)
    press(panel, "Export to ONNX")
    press(panel, "Save ONNX")
    assert wb.load("model.onnx").inputs[0].shape == ("batch", "2*n")


@needs_tensorrt
def test_a_range_from_the_table_reaches_every_input_that_has_the_axis():
    graph = open_text("(float[N,3] a, float[N,?] b) => (float[N,?] y) { y = Concat<axis=1>(a, b) }")
    bench = Workbench(graph)
    panel = show(bench, "build")
    panel._ranges.values = {**panel._ranges.values, "largest N": "32"}
    press(panel, "Build engine")
    assert [shapes[2][0] for shapes in bench.session.history[0].engine.shapes[0].values()] == [32, 32]


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        ("net.py:Net", {}, "in the field “Example inputs”"),
        ("net.py:Net", {"example": "2x3"}, "the field “Weights”"),
        ("whole.pt", {}, "the box “Trust it to run code”"),
        ("demo:classifier", {"config": "a=1"}, "The field “Arguments”"),
    ],
)
def test_advice_names_the_field_and_not_the_keyword(source, options, advice):
    torch.save(torch.nn.Linear(3, 2), "whole.pt")
    write_net()
    text = text_of(show(Workbench(source, **options), "load")).partition("The same in Python")[0]
    assert advice in text
    assert [word for word in ("example=", "weights=", "trust=") if word in text] == []


@needs_tensorrt
def test_one_button_takes_a_model_to_an_engine_and_fills_in_the_steps():
    bench = Workbench("demo:inpaint")
    fill(show(bench, "export"), Dynamic_axes="auto")
    press(bench, "Take it to an engine")
    assert "built, not run here" in text_of(bench._header)
    assert marks(bench) == dict.fromkeys(("load", "export", "doctor", "edit", "build", "compare"), "✓")
    assert wb.Engine.open("converted/model.engine").shapes
    assert {file.name for file in Path("converted").iterdir()} >= {"model.onnx", "recipe.json", "report.html"}
    press(bench, "Take it to an engine")
    assert "up to date" in text_of(bench._header)


def test_the_code_has_an_export_to_torchscript(classifier):
    bench = Workbench(classifier)
    fill(panel := show(bench, "export"), Format="TorchScript")
    press(panel, "Export to TorchScript")
    assert "logits: float32 [1, 10]" in text_of(panel)
    assert "wb.export_torchscript(model, 'model.pt')" in bench.session.code()


def test_the_folder_panel_needs_no_model():
    assert find(show(Workbench(), "build"), "Build all")


def test_paths_and_definitions_are_completed():
    write_net()
    Path("data/.hidden").mkdir(parents=True)
    Path("data/a.npy").touch()
    assert {"data/", "net.py"} <= set(completions("ne"))
    assert completions("x=1x3; mask=data/") == ["x=1x3; mask=data/a.npy"]
    assert "net.py:Net" in completions("net.py:")
    assert completions("gone/") == []


def test_a_choice_that_goes_back_to_its_default_is_not_blank():
    panel = show(Workbench(load_function(lambda self, x: x.neg())), "export")
    fill(panel, Exporter="legacy")
    find(panel, "Exporter").index = 0
    assert find(panel, "Exporter").label == "automatic"


def test_the_table_takes_a_name_with_a_space():
    bench = Workbench(load_function(lambda self, x: x["meta data"].neg(), {"meta data": torch.ones(2, 3)}))
    panel = show(bench, "export")
    panel._axes.values = {**panel._axes.values, "Axis 0 of meta data may vary": True}
    press(panel, "Export to ONNX")
    assert bench.session.graph.inputs[0].shape == ("batch", 3)
