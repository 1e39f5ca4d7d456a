from urllib.parse import urlsplit

import onnx
import pytest
from playwright.sync_api import expect

from support.graphs import needs_tensorrt, parse
from support.lab import expect_drawn, expect_verdict, press

pytestmark = pytest.mark.browser

NEW_WORKBENCH = "from workbench_widgets import Workbench\nbench = Workbench()\nbench"
# Pauses the next child process, so that no build can end before the click on Cancel.
PAUSE_THE_CHILD = """
import threading, time, psutil

def pause():
    kernel = psutil.Process()
    while not (started := [child for child in kernel.children() if child.cmdline() not in ([], kernel.cmdline())]):
        time.sleep(0.01)
    started[0].suspend()

pausing = threading.Thread(target=pause, daemon=True)
"""


@needs_tensorrt
@pytest.mark.hub
def test_the_whole_workflow_from_the_first_notebook(notebook):
    notebook.open("01-tour.ipynb")
    notebook.run_first_code_cell()

    panel = notebook.step("Load")
    panel.get_by_label("Model").fill("timm:resnet18.a1_in1k")
    press(panel, "Load")
    expect(panel).to_contain_text("11,689,512 parameters")
    expect(panel.locator(".wb-code")).to_contain_text("wb.load('timm:resnet18.a1_in1k')")

    press(notebook.page, "Next: Trace")
    panel = notebook.page.locator(".wb-step-trace")
    press(panel, "Operations")
    panel.get_by_role("searchbox").fill("max_pool2d")
    rows = panel.locator("tbody tr:visible")
    expect(rows).to_have_count(1)
    for text in ("1×64×56×56", "maxpool", "resnet.py:"):
        expect(rows).to_contain_text(text)
    rows.click()
    expect(panel.locator(".wb-stack")).to_contain_text("self.maxpool(x)")

    panel = notebook.step("Export")
    press(panel, "Export to ONNX")
    expect_verdict(panel, "match")

    panel = notebook.step("Edit")
    expect_drawn(panel, 10)
    notebook.netron_node("act1/Relu").click()
    expect(panel.locator(".wb-node")).to_contain_text("self.act1(x)")
    press(panel, "Apply")
    expect_drawn(panel, 9)
    expect_verdict(panel, "mismatch")
    press(notebook.page, "Undo")
    expect_drawn(panel, 10)
    expect_verdict(panel, "match")
    notebook.netron_node("act1/Relu").click()
    panel.get_by_label("Edit", exact=True).select_option(label="Rewire an input")
    panel.get_by_role("combobox", name="Read from").select_option(label="conv1/Conv_out: float32 [1, 64, 112, 112]")
    press(panel, "Apply")
    expect_verdict(panel, "mismatch")
    expect(panel.locator(".wb-code")).to_contain_text("RewireInput('act1/Relu', 0, 'conv1/Conv_out')")

    panel = notebook.step("Build")
    notebook.python("pausing.start()", PAUSE_THE_CHILD)
    press(panel, "Build engine")
    expect(panel.locator(".progress:visible")).to_have_count(1)
    assert notebook.python("pausing.is_alive()", "pausing.join(120)") == "False"
    press(panel, "Cancel")
    expect(panel).to_contain_text("Cancelled.")
    assert notebook.python("psutil.Process().children()") == "[]"
    assert not list(notebook.folder.glob("*.engine")) + list(notebook.folder.glob(".*.partial"))
    press(panel, "Build engine")
    expect(panel).to_contain_text("built, not run here")
    assert (notebook.folder / "model.engine").stat().st_size > 40e6

    panel = notebook.step("Compare")
    expect(panel.locator("img")).to_have_js_property("naturalWidth", 1500)
    for text in ("ONNX Runtime", "PyTorch", "built, not run here", "wb.plot_differences"):
        expect(panel).to_contain_text(text)

    assert len({urlsplit(url).netloc for url in notebook.requests if url.startswith(("http", "ws"))}) == 1
    assert sum(map(len, notebook.received)) < 5e6, "the weights are 47 MB"


def test_bad_files_are_explained_and_the_widget_carries_on(notebook):
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) y = Neg(a) }")
    name = model.graph.node[0].name = "<img src=x onerror='window.hacked=1'>"
    onnx.save(model, notebook.folder / "good.onnx")
    (notebook.folder / "cut.onnx").write_bytes(model.SerializeToString()[:40])
    (notebook.folder / "empty.onnx").touch()
    notebook.create(NEW_WORKBENCH)
    notebook.run_first_code_cell()

    panel = notebook.step("Load")
    for file, cause in [("gone.onnx", "There is no file"), ("empty.onnx", "is empty"), ("cut.onnx", "cut short")]:
        panel.get_by_label("Model").fill(file)
        panel.get_by_label("Model").press("Enter")
        expect(panel.get_by_role("alert")).to_contain_text(cause)
    panel.get_by_label("Model").fill("good.onnx")
    press(panel, "Load")
    expect(panel).to_contain_text("2 nodes")
    expect(panel.get_by_role("alert")).to_have_count(0)

    expect(notebook.step("Trace").locator("tbody:visible")).to_contain_text(name)
    panel = notebook.step("Edit")
    notebook.netron_node(name).click()
    expect(panel.locator(".wb-node")).to_contain_text(name)
    press(panel, "Apply")
    expect_verdict(panel, "mismatch")
    expect(panel.locator(".wb-history")).to_contain_text(f"Remove {name}")
    assert notebook.page.evaluate("window.hacked") is None

    notebook.python("bench.session.undo()")
    expect_drawn(panel, 2)
    notebook.command("docmanager:save")
    notebook.page.reload()
    expect_drawn(notebook.step("Edit"), 2)
