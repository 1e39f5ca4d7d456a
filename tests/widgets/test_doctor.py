import pytest
from playwright.sync_api import expect

import workbench as wb
from support import lab
from support.graphs import needs_tensorrt, open_text, ops
from support.widgets import find, press, show, text_of
from workbench_widgets import Workbench

pytestmark = needs_tensorrt

TWO = """(float[N,3,3] x, float[4] m) => (float[N] y, int64[1,?] d) { [det] y = Det(x) [find] d = NonZero(m) }"""


def test_a_fix_is_previewed_and_changes_nothing_until_it_is_kept():
    bench = Workbench(wb.Session(open_text(TWO.replace("N,3,3", "N,N,N"))))
    press(panel := show(bench, "doctor"), "Diagnose")
    press(panel, "Fix")
    assert "0 fixes applied" in text_of(panel)
    find(panel, "Allow fixes that narrow what the model accepts").value = True
    press(panel, "Fix")
    assert ("✓ match" in text_of(panel), "removed det" in text_of(panel)) == (True, True)
    assert len(bench.session.history) == 1
    press(panel, "Keep")
    assert "Det" not in ops(bench.session.graph)
    assert "“100” in the field “Max items”" in text_of(panel)
    find(panel, "Max items").value = "3"
    press(panel, "Fix")
    press(panel, "Keep")
    assert ("No blocker found" in text_of(panel), bench.session.graph.outputs[1].shape) == (True, (1, 3))


def test_a_blocker_without_a_fix_says_so():
    bench = Workbench(wb.Session(open_text("(float[40,40] x) => (float y) { y = Det(x) }")))
    press(panel := show(bench, "doctor"), "Diagnose")
    assert "No fix is known" in text_of(panel)
    assert find(panel, "Fix").disabled


def test_a_model_that_doesnt_export_gets_a_graph():
    bench = Workbench("demo:multiview")
    for label in ("Diagnose", "Fix all", "Keep"):
        press(panel := show(bench, "doctor"), label)
    assert "No blocker found" in text_of(panel)
    assert "workarounds=['freeze_sizes']" in bench.session.code()


@pytest.mark.browser
def test_choosing_a_finding_shows_its_node(notebook):
    open_text(TWO).save(notebook.folder / "two.onnx")
    notebook.create("from workbench_widgets import Workbench\nWorkbench('two.onnx')")
    notebook.run_first_code_cell()
    lab.press(panel := notebook.step("Doctor"), "Diagnose")
    expect(notebook.netron().locator(".select[id='node-name-det']")).to_be_visible()
    panel.locator(".wb-blockers select").select_option(index=1)
    expect(notebook.netron().locator(".select[id='node-name-find']")).to_be_visible()
