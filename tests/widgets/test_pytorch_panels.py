from pathlib import Path

import ipywidgets as ui
import torch

import workbench as wb
from support.models import load_function, write_net
from support.widgets import drawn, explorers, find, parts, press, show, text_of
from workbench_widgets import Workbench
from workbench_widgets.graph_view.netron_view import NetronView


def test_options_reach_load_and_show_in_the_code():
    torch.save(write_net(width=8).state_dict(), "last.pt")
    bench = Workbench()
    panel = show(bench, "load")
    find(panel, "Model").value = "net.py:Net"
    press(panel, "Load")
    assert "needs example inputs" in text_of(panel)
    for label, text in (("Example inputs", " 2x3 "), ("Weights", "last.pt"), ("Arguments", "width=8")):
        find(panel, label).value = text
    press(panel, "Load")
    assert "Loaded 11 of 11" in text_of(panel)
    assert "wb.load('net.py:Net', example='2x3', weights='last.pt', config='width=8')" in text_of(panel)


def test_trust_is_a_tick_box_for_one_source():
    torch.save(torch.nn.Linear(3, 2), "whole.pt")
    bench = Workbench("whole.pt", example="1x3")
    panel = show(bench, "load")
    assert bench.session is None
    find(panel, "Trust it to run code").value = True
    press(panel, "Load")
    assert bench.session.model.outputs[0].shape == (1, 2)
    find(panel, "Model").value = "other.pt"
    assert not find(panel, "Trust it to run code").value


def test_a_failed_capture_leaves_the_other_views():
    panel = show(Workbench("demo:multiview"), "trace")
    assert "Full log" in text_of(panel)
    views = next(part for part in parts(panel) if isinstance(part, ui.ToggleButtons))
    assert "block:within_frame" in drawn(explorers(panel)[0])
    views.value = "gemms"
    assert any(isinstance(part, ui.Image) for part in parts(panel))
    press(panel, "Save CSV")
    assert Path("trace.csv").read_text().startswith("kind,M,K,N")


def test_a_wrong_export_is_shown_and_not_kept():
    bench = Workbench(wb.Session(load_function(lambda self, x: x / float(x.max()))))
    panel = show(bench, "export")
    find(panel, "Exporter").value = "legacy"
    press(panel, "Export to ONNX")
    assert "doesn't compute" in text_of(panel)
    assert any(isinstance(part, NetronView) for part in parts(panel))
    assert bench.session.history == ()


def test_torchscript_from_the_panel(classifier):
    panel = show(Workbench(classifier), "export")
    find(panel, "Format").value = "TorchScript"
    find(panel, "Dynamic axes").value = "auto"
    press(panel, "Export to TorchScript")
    assert "wb.export_torchscript(model, 'model.pt', dynamic='auto')" in text_of(panel)
    assert "✓ match" in text_of(panel)
    assert Path("model.pt").exists()
