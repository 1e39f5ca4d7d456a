"""The widget offers free names, shows what it will write, and asks before it replaces what it did not write."""

from pathlib import Path

import pytest
import torch

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text, ops
from support.widgets import fill, find, press, show, text_of
from workbench.edits import RemoveNode, RenameNode, SetWeight
from workbench_widgets import FolderPanel, Workbench


@pytest.fixture
def session(chain):
    session = wb.Session(chain)
    session.apply(RenameNode("flip", "negate"))
    session.apply(RemoveNode("clip"))
    return session


def test_it_offers_a_free_name_and_saves_there_again_unasked(session, chain):
    chain.save("edited.onnx")
    panel = show(Workbench(session), "edit")
    assert find(panel, "Graph").value == "edited-2.onnx"
    press(panel, "Save ONNX")
    session.undo()
    press(panel, "Save ONNX")
    assert ("Replace?" in text_of(panel), ops(wb.load("edited-2.onnx"))) == (False, ["Mul", "Relu", "Neg"])


def test_it_asks_before_it_replaces_a_file_of_the_same_kind(session, chain):
    before = chain.save("theirs.onnx").read_bytes()
    panel = show(Workbench(session), "edit")
    fill(panel, Graph="theirs.onnx")
    press(panel, "Save ONNX")
    assert "theirs.onnx is there already" in text_of(panel)
    press(panel, "Don't replace")
    assert ("Replace?" in text_of(panel), Path("theirs.onnx").read_bytes()) == (False, before)
    press(panel, "Save ONNX")
    press(panel, "Replace")
    assert ops(wb.load("theirs.onnx")) == ["Mul", "Neg"]
    chain.save("theirs.onnx")  # now it is no longer the widget's
    press(panel, "Save ONNX")
    assert "Replace?" in text_of(panel)
    fill(panel, Graph="other.onnx")
    assert "Replace?" not in text_of(panel)


def test_it_names_the_side_files():
    graph = open_text("(float[2,32] x) => (float[2,32] y) { y = MatMul(x, w) }", w=noise(32, 32))
    session = wb.Session(graph.save("a.onnx", external_data=True))
    session.apply(SetWeight("w", noise(32, 32) * 2))
    Path("net.py").write_text("import torch")
    bench = Workbench(session)
    panel = show(bench, "edit")
    fill(panel, Recipe="net.json")
    for name in ("edited.onnx.data", "net.py and net.npz", "my-work/original.onnx.data"):
        assert name in text_of(bench)
    press(panel, "Save script")
    assert ("net.py is there already" in text_of(panel), Path("net.py").read_text()) == (True, "import torch")


@pytest.mark.parametrize("button", ["Save work", "Save recipe"])
def test_it_asks_before_it_saves_fewer_steps_over_more(session, button):
    session.apply(RenameNode("scale", "gain"))
    bench = Workbench(session)
    show(bench, "edit")
    press(bench, button)
    session.undo()
    session.undo()
    session.apply(RenameNode("clip", "relu"))
    press(bench, button)
    assert "holds 3 steps, and this would save only 2" in text_of(bench)
    press(bench, "Replace")
    assert len(wb.Recipe.open("my-work/steps.json" if button == "Save work" else "recipe.json").steps) == 2


def test_replay_reads_the_recipe_that_is_there(session, chain):
    session.recipe.save("recipe.json")
    fresh = wb.Session(chain)
    panel = show(Workbench(fresh), "edit")
    assert (find(panel, "Recipe").value, "Replay reads recipe.json" in text_of(panel)) == ("recipe-2.json", True)
    press(panel, "Replay")
    assert len(fresh.history) == 3


def test_torchscript_does_not_replace_the_checkpoint():
    torch.save(torch.nn.Linear(3, 2).state_dict(), "model.pt")
    panel = show(Workbench(wb.Session(torch.nn.Linear(3, 2), weights="model.pt", example="1x3")), "export")
    fill(panel, Format="TorchScript")
    assert find(panel, "File").value == "model-2.pt"
    fill(panel, File="model.pt")
    press(panel, "Export to TorchScript")
    assert "model.pt is the checkpoint" in text_of(panel)
    assert list(torch.load("model.pt")) == ["weight", "bias"]


@needs_tensorrt
def test_a_folder_build_asks_too(chain):
    chain.save("in/a.onnx")
    Path("engines").mkdir()
    Path("engines/a_fp32.engine").write_text("mine")
    panel = FolderPanel("in")
    press(panel, "Build all")
    assert Path("engines/a_fp32.engine").read_text() == "mine"
    press(panel, "Replace")
    assert panel.result.models[0].status == "built"
