import re

import pytest
from playwright.sync_api import expect

import workbench as wb
from support import lab, stacks
from support.graphs import open_text
from support.widgets import choose, drawn, explorers, fill, find, press, settle, show, text_of
from workbench_widgets import SideBySide, Workbench


@pytest.fixture
def bench(stack_graph):
    return Workbench(wb.Session(stack_graph))


def test_the_trace_and_the_graph_share_one_selection(stack):
    bench = Workbench(wb.Session(stack))
    choose(trace := show(bench, "trace"), "layers.4.down")
    assert "aten.linear" in text_of(trace)
    press(show(bench, "export"), "Export to ONNX")
    edit = show(bench, "edit")
    assert "layers.4.down/MatMul, layers.4.down/Add" in text_of(edit)
    choose(edit, "op:Tanh")
    assert explorers(show(bench, "trace"))[0].selected == ("node", "tanh")
    assert "tanh" in drawn(explorers(trace)[0])


def test_the_first_wrong_layer_shows_through_and_colours_follow_an_undo(bench):
    bench.session.apply(wb.edits.ChangeOp("layers.2/Relu", "Sigmoid"))
    fill(panel := show(bench, "edit"), Colour_by="Error")
    layers = drawn(explorers(panel)[0])["block:layers"]
    assert layers["tints"] == ["introduces an error", "first wrong layer"]
    choose(panel, "layers.1")
    press(panel, "Compare")
    assert "Agrees." in text_of(panel)
    choose(panel, "layers.2")
    assert "Agrees." not in text_of(panel)
    press(panel, "Compare")
    assert "First divergence." in text_of(panel)
    fill(compare := show(bench, "compare"), Tolerance="1000")
    press(compare, "Compare layers")
    assert drawn(explorers(show(bench, "edit"))[0])["block:layers.3"]["tints"] == ["agrees"]
    fill(show(bench, "compare"), Tolerance="")
    show(bench, "edit")
    press(bench, "Undo")
    assert drawn(explorers(panel)[0])["block:layers.2"]["tints"] == ["agrees"]


def test_a_block_is_kept_in_fp32_and_cut_out(bench):
    choose(panel := show(bench, "edit"), "layers.2")
    fill(panel, Edit="Keep in fp32, convert the rest")
    press(panel, "Apply")
    assert bench.session.history[-1].edits[0].keep == ("module:layers.2",)
    press(bench, "Undo")
    fill(panel, Edit="Cut out this block")
    press(panel, "Apply")
    assert {node.module.rpartition(".")[0] for node in bench.session.graph.nodes} == {"layers", "layers.2"}
    assert len(bench.session.graph.nodes) == 7


def test_a_block_is_pinned_and_its_worst_layer_is_chosen(bench):
    press(panel := show(bench, "precision"), "Find precision")
    choose(panel, "layers.2")
    press(panel, "Pin to fp32")
    assert "layers.2.up/MatMul" in panel.desk.state.outcome("precision").result.pinned
    bench.session.apply(wb.edits.ChangeOp("layers.2/Relu", "Sigmoid"))
    press(panel := show(bench, "compare"), "Compare layers")
    choose(panel, "layers.4")
    assert find(panel, "Layer").value.startswith("layers.4")


def test_values_belong_to_the_selected_tensor_of_the_current_graph():
    graph = open_text("(float[20] x) => (float[20] y) { [clip] a = Relu(x) y = Neg(a) }")
    bench = Workbench(wb.Session(graph))
    fill(panel := show(bench, "edit"), Find="a")
    assert "min 0," in text_of(panel)
    fill(panel, Find="y")
    assert re.search(r"max -?0,", text_of(panel))
    bench.session.apply(wb.edits.RemoveNode("clip"))
    settle(bench)
    assert re.search(r"max [1-9]", text_of(panel))


def test_two_steps_or_files_are_shown_side_by_side(bench, stack_graph):
    bench.session.apply(wb.edits.RemoveNode("layers.4/Relu"))
    press(panel := show(bench, "edit"), "Side by side")
    _, before, after = explorers(panel)
    assert drawn(before)["layers.4/Relu"]["tints"] == ["removed"]
    assert drawn(after)["block:layers.4.down"]["tints"] == ["changed"]
    choose(before, "layers.0/Relu")
    assert after.selected == ("node", "layers.0/Relu")
    fill(panel, Step_or_file="7")
    press(panel, "Side by side")
    assert "There is no step 7" in text_of(panel)
    fill(panel, Step_or_file=str(bench.session.graph.save("edited.onnx")), against="step 0")
    press(panel, "Side by side")
    assert drawn(after)["layers.4/Relu"]["tints"] == ["added"]
    press(bench, "Undo")
    assert len(explorers(panel)) == 1

    assert "1 node added" in text_of(SideBySide("edited.onnx", stack_graph))
    with pytest.raises(wb.InputError, match="export it first"):
        SideBySide("demo:classifier", stack_graph)


@pytest.mark.browser
def test_blocks_unfold_and_lines_select_in_a_real_page(notebook, stack_graph):
    stack_graph.save(notebook.folder / "stack.onnx", keep_paths=True)
    notebook.create("from workbench_widgets import Workbench\nWorkbench('stack.onnx', step='edit')")
    notebook.run_first_code_cell()
    page, netron = notebook.page, notebook.netron()
    canvas = page.locator(".wb-netron")
    lab.expect_drawn(page, 6)
    assert canvas.bounding_box()["width"] > 0.95 * page.locator(".wb-root").bounding_box()["width"]
    expect(layers := netron.locator("[data-block='layers']")).to_contain_text("layers × 6")
    expect(netron.locator(".edge-label", has_text="1×16×8")).to_have_count(2)

    layers.dblclick()
    lab.expect_drawn(page, 11)
    expect(netron.locator("[data-block='layers.3']")).to_contain_text("it has Tanh")
    netron.locator("[data-block='layers.1']").dblclick()
    expect(page.locator(".wb-bar nav")).to_have_text("stack›layers × 6›layers.1")
    netron.locator(".cluster[data-block='layers.1'] text").dblclick()
    lab.expect_drawn(page, 11)
    lab.press(page, "stack")
    lab.expect_drawn(page, 6)

    page.get_by_label("Code", exact=True).check()
    page.get_by_label("Find").fill("layers.5/Relu")
    expect(netron.locator(".select[id='node-name-layers.5/Relu']")).to_be_in_viewport()
    expect(page.locator(".wb-line[aria-current]")).to_have_attribute("data-line", str(stacks.line_of("hidden = ")))
    page.locator("button.wb-line", has_text="self.stem(image)").click()
    expect(netron.locator(".graph-node.select")).to_have_count(3)
    expect(page.locator(".wb-became")).to_contain_text("Conv, Reshape, Transpose")

    page.get_by_label("Colour by").select_option("Parameters")
    expect(netron.locator("[data-block='layers.0'] .node-item-type path")).to_have_css("fill", "rgb(165, 15, 21)")
    with page.expect_download() as download:
        lab.press(page, "Save SVG")
    svg = download.value.path().read_text()
    assert "layers × 6" in svg
    assert "fill: rgb(165, 15, 21)" in svg

    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + box["height"] - 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + box["height"] - 105)
    page.mouse.up()
    assert canvas.bounding_box()["height"] == pytest.approx(box["height"] - 100, abs=2)
    lab.press(page, "Full screen")
    expect(page.locator(".wb-explorer:fullscreen")).to_be_visible()
    assert canvas.bounding_box()["height"] > 0.8 * page.evaluate("innerHeight")
