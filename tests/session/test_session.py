import pytest

import workbench as wb
from support.graphs import needs_tensorrt, ops
from workbench.edits import RemoveNode, RewireInput


def test_each_edit_gets_a_verdict_and_can_be_undone(classifier):
    session = wb.Session(classifier)
    original = session.graph
    assert session.apply(RemoveNode("Relu")).verdict == "mismatch"
    edited = session.graph
    session.undo()
    assert (session.graph, session.compare().verdict) == (original, "match")
    session.redo()
    assert session.graph is edited
    with pytest.raises(wb.EditError, match="nothing to redo"):
        session.redo()


def test_an_onnx_file_is_held_against_itself_as_loaded(chain):
    session = wb.Session(chain)
    assert session.compare().verdict == "inconclusive"
    assert session.apply(RewireInput("flip", 0, "positive")).verdict == "match"
    assert session.apply(RemoveNode("clip")).verdict == "mismatch"


def test_a_refused_edit_changes_nothing_and_tells_nobody(chain):
    session, events = wb.Session(chain), []
    session.observe(lambda: events.append(len(session.history)))
    with pytest.raises(wb.EditError):
        session.apply(RemoveNode("clip"), RemoveNode("ghost"))
    assert (session.graph, events) == (chain, [])
    session.apply(RemoveNode("clip"), check=False)
    assert events == [2]


def test_exporting_again_keeps_the_edits(classifier):
    session = wb.Session(classifier)
    session.apply(RemoveNode("block/Relu"))
    session.export(dynamic=True)
    assert session.graph.inputs[0].shape[0] == "batch"
    assert ops(session.graph).count("Relu") == 2


@needs_tensorrt
def test_the_code_reproduces_the_workflow():
    session = wb.Session("demo:classifier")
    verdict = session.apply(RemoveNode("block/Relu"), RewireInput("block/Add", 0, "norm/BatchNormalization_out"))
    session.build("it's.engine").path.unlink()
    names = {}
    exec(session.code(), names)
    assert names["graph"].preview() == session.graph.preview()
    assert str(names["result"]) == str(verdict)
    assert names["engine"].path.name == "it's.engine"


@needs_tensorrt
def test_an_engine_belongs_to_the_graph_that_it_was_built_from(chain):
    session = wb.Session(chain)
    session.build("model.engine")
    session.apply(RemoveNode("clip"))
    assert [bool(step.engine) for step in session.history] == [True, False]
    session.build("model.engine")
    assert [bool(step.engine) for step in session.history] == [False, True]
