from pathlib import Path

import onnx
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text, ops, parse
from support.models import load_function
from workbench.edits import RemoveNode, RenameNode
from workbench.session.session import state_of

NET = """
import torch, helper

class Net(torch.nn.Module):
    def forward(self, x):
        return helper.bend(x).neg()
"""


def write_helper(body):
    Path("helper.py").write_text(f"def bend(x):\n    return {body}\n")


@pytest.fixture
def session():
    Path("net.py").write_text(NET)
    write_helper("x.relu().sin()")
    return wb.Session("net.py:Net", example="2x4")


def test_reload_keeps_the_options_and_the_edits_and_returns_what_changed(session):
    session.export(dynamic="x:0=batch")
    session.apply(RenameNode("Neg", "flip"))
    write_helper("x.tanh().sin()")
    assert [file.name for file in state_of(session).origin.changed_files()] == ["helper.py"]
    assert "Tanh" in str(session.reload())
    assert (session.graph.inputs[0].shape, session.graph.nodes[-1].name) == (("batch", 4), "flip")
    assert (session.compare().verdict, state_of(session).origin.changed_files()) == ("match", [])


@pytest.mark.parametrize(
    ("body", "error"), [("x.sin(", wb.LoadError), ("x * x.numpy().max()", wb.ExportError), ("x.sin()", wb.EditError)]
)
def test_a_reload_that_fails_changes_nothing(session, body, error):
    session.apply(RemoveNode("Relu"))
    before = state_of(session)
    write_helper(body)
    with pytest.raises(error):
        session.reload()
    assert state_of(session) is before


def test_reload_tries_again_the_export_that_failed(session):
    write_helper("x * x.numpy().max()")
    assert session.reload() is None
    with pytest.raises(wb.ExportError):
        session.export(dynamic="x:0=batch")
    write_helper("x * x.max()")
    session.reload()
    assert session.history[0].graph.inputs[0].shape == ("batch", 4)


def test_an_onnx_file_that_was_overwritten_in_place_is_reloaded():
    text = "(float[2,200] x) => (float[2,200] y) { [mix] a = MatMul(x, w) [clip] y = Relu(a) }"
    onnx.save(parse(text, w=noise(200, 200)), "model.onnx")
    session = wb.Session("model.onnx")
    session.apply(RenameNode("clip", "relu"), check=False)
    onnx.save(parse(text, w=noise(200, 200, seed=1)), "model.onnx")
    assert [change.after.name for change in session.reload().changed] == ["mix"]
    assert session.compare().verdict == "match"


@needs_tensorrt
def test_a_conversion_with_other_axes_keeps_the_persons_edits_after_the_new_fixes():
    session = wb.Session(load_function(lambda self, x: x.cumprod(1).sin().neg()))
    session.repair()
    session.apply(RenameNode("Neg", "flip"))
    assert session.convert("out", dynamic="x:0=batch", optimization_level=0).remaining == ()
    graph = wb.load("out/model.onnx")
    assert (graph.inputs[0].shape, graph.nodes[-1].name) == (("batch", 4), "flip")
    assert session.history[-1].engine.path == Path("out/model.engine")


@needs_tensorrt
def test_a_conversion_with_a_blocker_writes_no_engine():
    session = wb.Session(open_text("(float[4] x) => (int64[1,?] y) { y = NonZero(x) }"))
    assert len(session.convert("out").remaining) == 1
    assert (ops(wb.load("out/model.onnx")), Path("out/model.engine").exists()) == (["NonZero"], False)


def test_an_edit_survives_a_change_to_its_own_line(session):
    session.apply(RemoveNode("Relu"))
    write_helper("(x.relu().sin() * 3)")
    session.export(dynamic="x:0=batch")
    assert session.graph.node("Sin").source.text == "return x.relu().sin()", "the code that runs is still the old"
    session.reload()
    assert ops(session.graph) == ["Sin", "Mul", "Neg"]


def test_saving_work_that_was_opened_without_its_model_keeps_the_way_to_it(session):
    session.export()
    with pytest.warns(UserWarning, match="not loaded"):
        wb.Session.open(session.save("work")).save("work")
    assert wb.Session.open("work", trust=True).model.inputs == session.model.inputs
