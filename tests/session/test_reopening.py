"""Reopened work has the graph that was saved, or says that it hasn't."""

import json
from pathlib import Path

import onnx_ir as ir
import pytest

import workbench as wb
from support.graphs import BRANCHES, FUNCTION, open_text, ops
from workbench.edits import ConvertPrecision, RenameNode, ScaleWeight, Simplify, Transform

SLOPE = 0.25
CODE = """def change(model):
    for node in model.graph:
        if node.op_type == "Neg":
            node.op_type = "{}"
"""


def leaky(model):
    for node in model.graph:
        if node.op_type == "Relu":
            node.op_type = "LeakyRelu"
            node.attributes["alpha"] = ir.AttrFloat32("alpha", SLOPE)


def codes(session):
    return [finding.code for finding in session.graph.findings]


@pytest.fixture
def session(chain):
    Path("fixes.py").write_text(CODE.format("Abs"))
    session = wb.Session(chain)
    for edit in (RenameNode("clip", "relu"), Transform("fixes.py:change"), ScaleWeight("gain", 1)):
        session.apply(edit, check=False)
    session.save("work")
    return session


def test_a_function_is_stored_with_the_constants_that_it_ran_with(chain, monkeypatch):
    session = wb.Session(chain)
    session.apply(Transform(leaky), check=False)
    monkeypatch.setitem(globals(), "SLOPE", 0.5)
    again = wb.Session.open(session.save("work"), trust=True)
    assert (again.graph.node("clip").attributes["alpha"], codes(again)) == (0.25, [])


def test_a_step_that_now_does_something_else_is_reported(session):
    assert codes(wb.Session.open("work", trust=True)) == []
    Path("fixes.py").write_text(CODE.format("Tanh"))
    with pytest.warns(UserWarning, match=r"not the graph that was saved. Step 2"):
        again = wb.Session.open("work", trust=True)
    assert (ops(again.graph), codes(again)) == (["Mul", "Relu", "Tanh"], ["work-differs"])


def test_a_changed_first_graph_is_reported(session, chain):
    chain.apply(ScaleWeight("gain", 2)).save("work/original.onnx")
    with pytest.warns(UserWarning, match="original.onnx has been changed"):
        assert codes(wb.Session.open("work", trust=True)) == ["work-differs"]


@pytest.mark.parametrize("fault", ["missing file", "unknown edit"])
def test_a_step_that_fails_costs_itself_and_the_later_ones(session, fault):
    if fault == "missing file":
        Path("fixes.py").unlink()
    else:
        steps = Path("work/steps.json")
        steps.write_text(steps.read_text().replace('"Transform"', '"Teleport"'))
    with pytest.warns(UserWarning, match="2 saved steps of 3"):
        again = wb.Session.open("work", trust=True)
    assert ([node.name for node in again.graph.nodes], codes(again)) == (["scale", "relu", "flip"], ["steps-lost"])
    assert again.compare().verdict == "match"
    again.save("work")
    assert len(json.loads(Path("work/earlier-steps.json").read_text())["steps"]) == 3


def test_a_step_that_cannot_be_stored_stops_a_save_until_it_is_undone(session):
    session.apply(Transform(lambda model: None), check=False)
    with pytest.raises(wb.EditError, match="can't be stored"):
        session.save("work")
    session.undo()
    assert len(wb.Session.open(session.save("work"), trust=True).history) == 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [BRANCHES, FUNCTION], ids=["if", "function"])
def test_unchanged_work_is_not_reported(text):
    session = wb.Session(open_text(text, imports=', "local": 1'))
    session.apply(Simplify(), check=False)
    session.apply(ConvertPrecision(), check=False)
    assert not wb.diff(wb.Session.open(session.save("work")).graph, session.graph)
