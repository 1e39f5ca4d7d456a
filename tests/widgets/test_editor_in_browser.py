import onnx
import pytest
from playwright.sync_api import expect

from support.graphs import noise, parse
from support.lab import expect_drawn, expect_verdict, press

pytestmark = pytest.mark.browser

LONG_NAME = "a/long/path/to/the/input"


def open_editor(notebook, model):
    onnx.save(model, notebook.folder / "edited-here.onnx")
    notebook.create("from workbench_widgets import Workbench\nbench = Workbench('edited-here.onnx')\nbench")
    notebook.run_first_code_cell()
    return notebook.step("Edit")


def expect_tensor(panel, name):
    expect(panel.locator(".wb-tensor")).to_have_attribute("data-tensor", name)


def test_clicks_select_and_an_edit_is_coloured_in_a_viewport_that_stays(notebook):
    tail = " ".join(f"t{at + 1} = Sin(t{at})" for at in range(20))  # a graph that fits the frame is centred instead
    body = f'[mix] a = MatMul("{LONG_NAME}", w) [clip] t0 = Relu(a) {tail} y = Neg(t20)'
    text = f'(float[2, 4] "{LONG_NAME}") => (float[2, 4] y) {{ {body} }}'
    panel, netron = open_editor(notebook, parse(text, w=noise(4, 4))), notebook.netron()
    expect_drawn(panel, 23)
    netron.locator(".graph-item-input").click()
    expect_tensor(panel, LONG_NAME)
    netron.locator(".graph-item-output").click()
    expect_tensor(panel, "y")
    netron.locator(".node-argument").click()
    expect_tensor(panel, "w")
    expect(panel.locator(".wb-passing img")).to_be_visible()
    edge = netron.locator("[id='edge-a']").bounding_box()
    notebook.page.mouse.click(edge["x"] + edge["width"] / 2, edge["y"] + edge["height"] / 2)
    expect_tensor(panel, "a")

    def places():
        top = panel.locator("iframe").bounding_box()["y"]
        return [notebook.netron_node(name).bounding_box()["y"] - top for name in ("mix", "clip")]

    before = places()
    panel.get_by_role("combobox", name="Operator").select_option(label="Relu")
    press(panel, "Apply")
    expect_drawn(panel, 24)
    expect_verdict(panel, "match")
    added = notebook.python("bench.session.diff().added[0].name").strip("'")
    expect(notebook.netron_node(added).locator("path")).to_have_css("fill", "rgb(0, 135, 90)")
    assert min(abs(old - new) for old, new in zip(before, places(), strict=True)) < 2
