from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

import workbench as wb
from support import lab
from support.graphs import noise, open_text, parse
from support.widgets import fill, find, press, show, text_of
from workbench_widgets import Workbench

MAPS = "(float[2,4,8,8] x) => (float[2,4,8,8] y) { [first] a = Neg(x) [bend] b = Tanh(a) [last] y = Mul(b, gain) }"


@pytest.fixture
def panel():
    session = wb.Session(open_text(MAPS, gain=noise(8)))
    session.apply(wb.edits.ChangeOp("bend", "Sin"))
    return show(Workbench(session), "compare")


def test_a_tolerance_changes_the_verdict_and_a_bad_one_is_explained(panel):
    fill(panel, Tolerance="50")
    assert "✓ match" in text_of(panel)
    assert "tolerance='50'" in text_of(panel)
    fill(panel, Tolerance="wide")
    assert "OUTPUT=NUMBER" in text_of(panel)


def test_pickers_redraw_the_picture(panel):
    pictures = set()
    for choice in ({"Batch": "0", "Channel": "1"}, {"Channel": "2"}, {"Batch": "1"}, {"Picture": "scatter"}):
        fill(panel, **choice)
        pictures.add(bytes(panel._view._plot.value))
    assert len(pictures) == 4


def test_layers_timings_and_files(panel):
    for label in ("Compare layers", "Plot its values", "Save reproducer", "Time both", "Time by module", "Save report"):
        press(panel, label)
        assert not panel.activity.failed
    assert find(panel, "Layer").value == "b"
    assert Path("reproducer/part.onnx").is_file()
    assert "First divergence" in Path("report.html").read_text()


@pytest.mark.browser
def test_a_layer_is_selected_in_the_list_and_in_netron_alike(notebook):
    onnx.save(parse(MAPS, gain=noise(8)), notebook.folder / "maps.onnx")
    notebook.create(
        "import workbench as wb\nfrom workbench_widgets import Workbench\nsession = wb.Session('maps.onnx')\n"
        "session.apply(wb.edits.ChangeOp('bend', 'Sin'))\nWorkbench(session)"
    )
    notebook.run_first_code_cell()
    lab.press(panel := notebook.step("Compare"), "Compare layers")
    expect(panel.locator(".wb-layer")).to_have_attribute("data-node", "bend")
    expect(notebook.netron_node("bend").locator("path")).to_have_css("fill", "rgb(198, 40, 40)")
    notebook.netron_node("last").click()
    expect(panel.get_by_label("Layer", exact=True)).to_have_value("2: · last")
    panel.get_by_label("Layer", exact=True).select_option("0: first")
    expect(notebook.netron().locator(".select[id='node-name-first']")).to_be_visible()
