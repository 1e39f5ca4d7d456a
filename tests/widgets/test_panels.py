"""The widgets' Python side, with no browser."""

import sys

import pytest

import workbench as wb
from support.widgets import find, press, settle, show, text_of
from workbench_widgets import Workbench
from workbench_widgets.graph_view import netron_files


@pytest.fixture
def bench(chain):
    bench = Workbench(wb.Session(chain))
    yield bench
    bench.close()


def test_steps_say_what_must_come_first():
    bench = Workbench()
    assert "Load a model first" in text_of(show(bench, "edit"))
    assert "Export the model first" in text_of(show(Workbench("demo:classifier"), "build"))


def test_an_unexpected_exception_in_a_callback_is_shown(bench, monkeypatch):
    panel = show(bench, "edit")
    monkeypatch.setattr(wb.Graph, "save", lambda *_: 1 / 0)
    press(panel, "Save ONNX")
    assert "Unexpected ZeroDivisionError" in text_of(panel)
    monkeypatch.setattr(wb.Session, "_verdict", lambda *_: {}["gone"])
    bench.session.apply(wb.edits.RemoveNode("clip"), check=False)
    settle(bench)
    assert "Unexpected KeyError" in text_of(bench)


def test_without_tensorrt_the_build_step_says_so(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    assert "TensorRT is not installed" in text_of(show(bench, "build"))
    bench.session.apply(wb.edits.RemoveNode("clip"))
    assert "mismatch" in text_of(show(bench, "compare"))


def test_loading_over_edits_takes_a_second_press(bench):
    session = bench.session
    session.apply(wb.edits.RemoveNode("clip"))
    panel = show(bench, "load")
    find(panel, "Model").value = str(session.graph.save("other.onnx"))
    press(panel, "Load")
    assert bench.session is session
    press(panel, "Load")
    assert bench.session.graph.name == "other"


def test_the_browser_can_ask_only_for_netrons_modules():
    assert netron_files.single_file("view.js")
    assert netron_files.single_file("../pip/__init__.py") is None
    assert netron_files.single_file("server.py") is None
