import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

import workbench as wb
from support import lab
from support.graphs import open_text, ops
from support.widgets import fill, press, settle, show, text_of
from workbench.session.session import store_of
from workbench_widgets import Workbench
from workbench_widgets.steps.load_panel import LoadPanel

CHAIN = "(float[4] x) => (float[4] y) { [clip] a = Relu(x) [flip] y = Neg(a) }"


@pytest.mark.parametrize("step", ["load", "trace", "export", "doctor", "edit", "precision", "build", "compare"])
def test_each_step_works_alone(step, classifier, classifier_graph):
    bench = Workbench(classifier if step in ("load", "trace", "export", "edit") else classifier_graph, step=step)
    # The step's panel is made when the load ends, and starts work of its own, which must not outlast this test.
    assert bench.session, text_of(bench)
    settle(bench)
    panel = bench._panels[bench._tabs.selected_index]
    assert (panel.step, panel.activity.busy, panel.activity.failed) == (step, False, False), text_of(panel)
    assert "first, in step" not in text_of(panel)


def test_two_workbenches_keep_apart_and_closing_leaves_no_thread(chain):
    threads = threading.active_count()
    first, second = Workbench(chain), Workbench(chain)
    panels = show(first, "edit"), show(second, "edit")
    first.session.apply(wb.edits.RemoveNode("clip"))
    settle(first)
    assert ["Remove clip" in text_of(panel) for panel in panels] == [True, False]
    session = first.session
    first.close()
    second.close()
    for thread in threading.enumerate():
        if thread.name == "workbench-job":
            thread.join(30)
    assert (store_of(session).listeners, threading.active_count() <= threads) == ([], True)


def test_a_load_that_ends_after_closing_is_dropped(chain, monkeypatch):
    session, may_end = wb.Session(chain), threading.Event()
    monkeypatch.setattr(LoadPanel, "_open", lambda *_: may_end.wait(30) and session)
    bench = Workbench(chain)
    bench.close()
    may_end.set()
    assert (bench.session, store_of(session).listeners) == (None, [])


def test_saved_work_loads_as_a_model_and_has_a_summary_for_readers(chain):
    bench = Workbench(chain)
    bench.session.apply(wb.edits.RenameNode("clip", "<b>"))
    fill(bench._footer, Work_folder="work")
    press(bench._footer, "Save work")
    again = Workbench("work")
    assert again.session.graph.nodes[1].name == "<b>"
    assert "&lt;b&gt;" in again._repr_mimebundle_()["text/html"]


@pytest.mark.browser
def test_edits_outlive_a_rerun_and_a_reload_and_the_copied_script_repeats_them(notebook):
    open_text(CHAIN).save(notebook.folder / "chain.onnx")
    notebook.context.grant_permissions(["clipboard-read", "clipboard-write"])
    notebook.create("from workbench_widgets import Workbench\nbench = Workbench('chain.onnx', step='edit')\nbench")
    notebook.run_first_code_cell()
    page, panel = notebook.page, notebook.page.locator(".wb-step-edit")
    notebook.netron_node("clip").click()
    expect(panel.locator(".wb-node")).to_have_attribute("data-node", "clip")
    lab.press(panel, "Apply")
    lab.expect_verdict(panel, "mismatch")
    notebook.python("0", setup="old = bench")

    notebook.run_first_code_cell()
    expect(page.get_by_text("goes on with the work")).to_be_visible()
    assert notebook.python("old.comm, len(bench.session.history)") == "(None, 2)"

    notebook.command("docmanager:save")
    page.reload()
    lab.expect_drawn(panel, 1)
    lab.expect_verdict(panel, "mismatch")

    lab.press(page, "Copy as code")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    script = page.evaluate("navigator.clipboard.readText()") + "\ngraph.save('again.onnx')"
    subprocess.run([sys.executable, "-c", script], cwd=notebook.folder, check=True)
    assert ops(wb.load(notebook.folder / "again.onnx")) == ["Neg"]
