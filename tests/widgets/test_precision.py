import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from support import halves, lab
from support.widgets import choose, fill, find, press, show, text_of
from workbench_widgets import Workbench


@pytest.fixture
def bench():
    graph, inputs = halves.norm()
    np.savez("loud.npz", **inputs)
    bench = Workbench(wb.Session(graph))
    fill(panel := show(bench, "precision"), Inputs="loud.npz")
    press(panel, "Find precision")
    return bench


def test_releasing_moves_the_error_and_the_code_does_the_same(bench):
    panel = show(bench, "precision")
    assert "✓ match" in text_of(panel)
    choose(panel, "square")
    assert "overflows" in text_of(panel)
    press(panel, "Release")
    assert "✕ mismatch" in text_of(panel)
    scope = {"wb": wb, "graph": bench.session.graph}
    exec(panel._python(panel.desk.state), scope)
    assert scope["mixed"].pinned == panel.desk.state.outcome("precision").result.pinned


def test_applying_again_replaces_the_step(bench):
    press(panel := show(bench, "precision"), "Apply")
    assert find(panel, "Applied").disabled
    choose(panel, "mix")
    press(panel, "Pin to fp32")
    press(panel, "Apply")
    assert [len(step.edits[0].keep) for step in bench.session.history[1:]] == [6]


def test_a_result_goes_with_its_graph_and_bad_input_is_explained(bench):
    panel = show(bench, "precision")
    bench.session.apply(wb.edits.RemoveNode("guard"))
    assert "kept in fp32" not in text_of(panel)
    fill(panel, Tolerance="tight")
    press(panel, "Find precision")
    assert "a number such as" in text_of(panel)


@pytest.mark.browser
def test_a_node_is_released_from_netron(notebook):
    graph, inputs = halves.norm()
    graph.save(notebook.folder / "norm.onnx")
    np.savez(notebook.folder / "loud.npz", **inputs)
    notebook.create("from workbench_widgets import Workbench\nWorkbench('norm.onnx')")
    notebook.run_first_code_cell()
    (panel := notebook.step("Precision")).get_by_label("Inputs").fill("loud.npz")
    lab.press(panel, "Find precision")
    lab.expect_verdict(panel, "match")
    square = notebook.netron_node("square")
    expect(square.locator("path")).to_have_css("fill", "rgb(163, 90, 0)")
    square.click()
    expect(panel.locator(".wb-precision-of")).to_have_attribute("data-node", "square")
    lab.press(panel, "Release")
    lab.expect_verdict(panel, "mismatch")
    expect(square.locator("path")).to_have_css("fill", "rgb(23, 105, 170)")
