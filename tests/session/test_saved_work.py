import json
import shutil
from pathlib import Path

import pytest
import torch

import workbench as wb
from support.graphs import needs_tensorrt, ops

SAMPLE = Path(__file__).parents[1] / "samples/session-1"
FACTORY = """import pathlib, torch
pathlib.Path("ran").touch()
def make():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
"""


def test_a_model_and_its_history_come_back():
    session = wb.Session("demo:classifier")
    session.export(dynamic={"image": {0: "batch"}}, input_names=["pixels"])
    session.apply(wb.edits.Simplify())
    session.apply(wb.edits.RemoveNode("Relu"))
    session.undo()
    again = wb.Session.open(session.save("work"))
    assert (again.model.name, again.code(), ops(again.graph)) == (
        session.model.name,
        session.code(),
        ops(session.graph),
    )
    assert (again.compare().verdict, again.compare().trials) == ("match", session.compare().trials)
    again.redo()
    assert again.compare().verdict == "mismatch"
    assert len(wb.Session.open(again.save("work")).history) == 3
    assert again.graph.nodes[0].source.text


def test_code_is_not_run_unasked_and_a_model_that_changed_is_dropped():
    Path("net.py").write_text(FACTORY)
    session = wb.Session("net.py:make", example="2x4")
    session.apply(wb.edits.RemoveNode("op:Relu"))
    session.save("work")
    Path("ran").unlink()
    for trust, cause in ((False, "trust=True"), (True, "something else")):
        again = wb.Session.open("work", trust=trust)
        assert (again.model, Path("ran").exists(), again.compare().verdict) == (None, trust, "mismatch")
        assert cause in again.history[0].graph.findings[0].message


def test_a_module_is_kept_as_its_graph():
    again = wb.Session.open(wb.Session(torch.nn.Tanh(), example=(torch.ones(2),)).save("work"))
    assert ops(again.graph) == ["Tanh"]


@needs_tensorrt
def test_an_engine_comes_back_while_its_file_is_the_same(chain):
    (session := wb.Session(chain)).build("model.engine")
    assert wb.Session.open(session.save("work")).history[0].engine.size == session.history[0].engine.size
    wb.build(chain.apply(wb.edits.RemoveNode("clip")), "model.engine")
    assert wb.Session.open("work").history[0].engine is None


def test_version_1_opens_whole_and_others_are_explained():
    session = wb.Session.open(shutil.copytree(SAMPLE, "work"))
    assert [str(step) for step in (*session.history, *session.undone)] == ["Original", "Simplify", "Remove 1/Tanh"]
    assert (session.compare().verdict, session.compare().trials[0]) == ("match", "the example")
    index = Path("work/session.json")
    for text, cause in ((json.dumps(json.loads(index.read_text()) | {"version": 2}), "newer"), ("{", "damaged")):
        index.write_text(text)
        with pytest.raises(wb.LoadError, match=cause):
            wb.Session.open("work")
    with pytest.raises(wb.LoadError, match="no saved work"):
        wb.Session.open(".")
