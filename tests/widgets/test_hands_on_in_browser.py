"""What only a real page shows: the keyboard, double clicks, the theme, a small window, and a kernel's restart."""

import json
import re

import onnx
import pytest
from playwright.sync_api import expect

from support.graphs import long_chain, parse
from support.lab import expect_drawn, expect_verdict, press

pytestmark = pytest.mark.browser

CHAIN = "(float[4] x) => (float[4] y) { [clip] a = Relu(x) [bend] b = Tanh(a) [flip] y = Neg(b) }"
NET = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x.relu().neg() * {}\n"


def start(notebook, arguments):
    notebook.create(f"from workbench_widgets import Workbench\nbench = Workbench({arguments})\nbench", "1")
    notebook.run_first_code_cell()
    return notebook.page


def test_the_keyboard_loads_finds_and_edits_and_no_key_reaches_jupyterlab(notebook):
    onnx.save(parse(CHAIN), notebook.folder / "keys.onnx")
    page = start(notebook, "")
    keys = page.keyboard
    page.get_by_label("Model", exact=True).fill("")
    keys.type("keys.onnx\n")
    expect(page.locator(".wb-name")).to_have_text("keys")
    notebook.step("Trace")
    for key in ["d", "d", *["ArrowRight"] * 3, "Enter"]:
        keys.press(key)
    (panel := page.locator(".wb-step-edit")).get_by_label("Find").focus()
    keys.type("ben")
    expect(panel.locator(".wb-explorer .widget-select option")).to_have_text(["bend (Tanh)"])
    keys.press("ArrowDown")
    keys.press("ArrowDown")
    expect(panel.locator(".wb-node")).to_have_attribute("data-node", "bend")
    panel.get_by_label("Edit", exact=True).focus()
    keys.type("ch")
    (operator := panel.get_by_role("combobox", name="Operator")).focus()
    keys.type("ex")  # to JupyterLab, x means: cut the cell
    expect(operator).to_have_value("Exp")
    panel.get_by_role("button", name="Apply", exact=True).press("Enter")
    expect(panel.locator(".wb-history")).to_contain_text("Exp")
    expect(panel.get_by_role("button", name="Apply", exact=True)).to_be_focused()
    keys.type("dda")
    expect(page.locator(".jp-CodeCell")).to_have_count(2)


def test_a_double_click_is_one_click_and_the_header_stays_in_a_small_dark_window(notebook):
    onnx.save(parse(CHAIN), notebook.folder / "twice.onnx")
    notebook.page.set_viewport_size({"width": 800, "height": 720})
    page = start(notebook, "'twice.onnx'")
    expect_drawn(panel := notebook.step("Edit"), 3)
    for name, nodes in (("clip", 2), ("bend", 1)):
        panel.get_by_label("Find").fill(name)
        expect(panel.locator(".wb-node")).to_have_attribute("data-node", name)
        panel.get_by_role("button", name="Apply", exact=True).dblclick(delay=150)
        expect_drawn(panel, nodes)
    page.get_by_role("button", name="Undo").dblclick(delay=200)
    expect_drawn(panel, 2)
    assert notebook.python("len(bench.session.history)") == "2"

    panel.get_by_label("Recipe").fill("gone.json")
    press(panel, "Replay")
    expect(panel.get_by_role("alert")).to_be_in_viewport()
    for part in (page.get_by_role("button", name="Undo"), page.locator("[data-standing]")):
        expect(part).to_be_in_viewport(ratio=1)
    labels = page.locator(".wb-root .lm-TabBar-tabLabel")
    assert labels.evaluate_all("labels => labels.filter(label => label.scrollWidth > label.clientWidth)") == []

    canvas = notebook.netron().locator("body")
    light = canvas.evaluate("body => getComputedStyle(body).backgroundColor")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    try:
        expect(canvas).not_to_have_css("background-color", light)
        picture = notebook.step("Compare").locator("img")
        corner = """image => {
            const context = new OffscreenCanvas(1, 1).getContext("2d");
            context.drawImage(image, 0, 0);
            return context.getImageData(0, 0, 1, 1).data[0];
        }"""
        expect(picture).to_have_js_property("naturalWidth", 1500)
        assert picture.evaluate(corner) == 17
        expect(page.get_by_role("button", name="Reload")).to_be_in_viewport(ratio=1)
    finally:
        notebook.command("apputils:change-theme", theme="JupyterLab Light")


def test_each_found_node_of_a_large_graph_comes_into_view(notebook):
    onnx.save(long_chain(2000), notebook.folder / "long.onnx")
    panel = start(notebook, "'long.onnx', step='edit'").locator(".wb-step-edit")
    expect(notebook.netron().locator(".graph-node").first).to_be_visible()
    for name in ("n70", "n100", "n150", "n1900", "n1850"):
        panel.get_by_label("Find").fill(name)
        expect(notebook.netron().locator(f".select[id={json.dumps('node-name-' + name)}]")).to_be_in_viewport()


def test_changed_code_is_noticed_and_reloaded_and_saved_work_outlives_the_kernel(notebook):
    (file := notebook.folder / "walked.py").write_text(NET.format(2))
    page = start(notebook, "'walked.py:Net', example='2x4'")
    (panel := notebook.step("Export")).get_by_label("Axis 0 of x may vary").check()
    expect(panel).to_contain_text("set: Dynamic axes")
    press(panel, "Export to ONNX")
    expect_verdict(panel, "match")
    (panel := notebook.step("Edit")).get_by_label("Find").fill("Relu")
    expect(panel.locator(".wb-node")).to_have_attribute("data-node", "Relu")
    press(panel, "Apply")
    expect_verdict(panel, "mismatch")

    file.write_text(NET.format(3))
    expect(header := page.locator(".wb-header")).to_contain_text("walked.py changed")
    press(header, "Reload")
    expect(header).to_contain_text("1 node changed")
    file.write_text(NET.format(4))
    notebook.run_first_code_cell()
    expect(header).to_contain_text(re.compile(r"walked.py had changed.*is 4", re.S))
    page.get_by_label("Work folder").fill("before-the-restart")
    page.keyboard.press("Enter")
    expect(page.get_by_text("To go on later")).to_be_visible()

    notebook.restart_kernel()
    assert notebook.python("'bench' in globals()") == "False"
    notebook.run_first_code_cell()
    expect(header).to_contain_text("not exported yet")
    (panel := notebook.step("Load")).get_by_label("Model", exact=True).fill("before-the-restart")
    expect(panel).not_to_contain_text("set: Example inputs")
    panel.get_by_label("Trust it to run code").check()
    press(panel, "Load")
    expect(header.locator("[data-standing]")).to_have_attribute("data-standing", "mismatch")
    press(header, "Undo")
    expect(header).to_contain_text(re.compile(r"✓ match.*\[batch, 4\]", re.S))
