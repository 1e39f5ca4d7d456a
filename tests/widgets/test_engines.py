import subprocess
import sys

import ipywidgets as ui

import workbench as wb
from support.graphs import needs_tensorrt
from support.widgets import drawn, explorers, fill, parts, press, settle, show, text_of
from workbench_widgets import Workbench
from workbench_widgets.views.data_table import DataTable
from workbench_widgets.views.machine_view import MachineView


def tints(panel, way):
    next(
        part for part in parts(panel) if isinstance(part, ui.ToggleButtons) and way in part._options_values
    ).value = way
    settle(panel)
    return {name: look["tints"] for name, look in drawn(explorers(panel)[-1]).items() if look["tints"]}


@needs_tensorrt
def test_the_build_step_shows_the_layers_until_the_graph_changes(chain):
    bench = Workbench(chain.apply(wb.edits.ConvertPrecision(keep=["clip"])))
    panel = show(bench, "build")
    press(panel, "Build engine")
    assert "plan before the last compilation" in text_of(panel)
    assert tints(panel, "Fusion")["clip"] == ["fused with others"]
    assert tints(panel, "Precision")["clip"] == ["fp32 and fp16"]
    (table,) = (part for part in parts(panel) if isinstance(part, DataTable))
    table.children[0].selected_rows = [0]
    assert "Nodes</dt><dd>" in text_of(panel)
    press(panel, "Time the layers")
    assert "can't run here" in text_of(panel)
    bench.session.apply(wb.edits.RemoveNode("clip"))
    settle(bench)
    assert not explorers(panel)


def test_with_a_gpu_the_layers_get_their_times(chain, stand_ins):
    """The GPU is a stub, and TensorRT a stand-in."""
    stand_ins.gpu()
    stand_ins.classic()
    panel = show(Workbench(chain), "build")
    press(panel, "Build engine")
    press(panel, "Time the layers")
    assert "Timed in TensorRT 10.0.stand-in, Stub GPU" in text_of(panel)
    assert tints(panel, "Time")["flip"] == ["10.0% or more"]


def test_a_kit_is_written_and_its_result_opened(chain):
    bench = Workbench(chain)
    panel = show(bench, "build")
    fill(panel, Shapes="x:5x4")
    press(panel, "Write kit")
    assert "wb.bundle(graph, 'kit', shapes=" in text_of(panel)
    subprocess.run([sys.executable, "kit/check.py", "--runtime", "onnxruntime"], check=True)
    panel = show(bench, "compare")
    fill(panel, Result_file="kit/result.npz")
    press(panel, "Open result")
    assert "saved in result.npz" in text_of(panel)
    assert "A call took" in text_of(panel)
    assert tints(panel, "Time").keys() == {"scale", "clip", "flip"}
    fill(panel, Result_file="kit/inputs.npz")
    press(panel, "Open result")
    assert "holds no saved outputs" in text_of(panel)
    assert "saved in result.npz" not in text_of(panel)


def test_the_machine_is_described_before_any_model_is_loaded():
    panel = show(Workbench(), "build")
    next(part for part in parts(panel) if isinstance(part, MachineView)).selected_index = 0
    settle(panel)
    assert "✓ Export PyTorch models" in text_of(panel)
