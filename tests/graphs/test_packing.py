"""Older graphs of a long history are kept as bytes, and nobody can tell."""

import gc
import weakref

import pytest

import workbench as wb
from support.graphs import BRANCHES, FUNCTION, noise, open_text
from workbench.edits import ConvertPrecision, RenameTensor, ScaleWeight, Simplify
from workbench.graphs import frozen_model
from workbench.graphs.graph import ir_of

PRODUCT = "(float[n,32] x) => (float[n,32] y) { a = MatMul(x, w) y = Add(a, b) }"


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(frozen_model, "_MOST_UNPACKED_NODES", 0)


def crowd_out(graph):
    later = [graph.apply(RenameTensor("y", "z"))]
    for _ in range(4):
        later.append(later[-1].apply(Simplify()))
    gc.collect()


@pytest.mark.parametrize("text", [BRANCHES, FUNCTION, PRODUCT], ids=["if", "function", "weights"])
def test_a_packed_graph_is_freed_and_comes_back_the_same(text):
    weights = {"w": noise(32, 32), "b": noise(32)} if text is PRODUCT else {}
    graph = open_text(text, imports=', "local": 1', **weights).apply(ConvertPrecision())
    nodes, saved = graph.nodes, graph.save("before.onnx").read_bytes()
    model = weakref.ref(ir_of(graph).model)
    crowd_out(graph)
    assert model() is None
    assert graph.save("packed.onnx").read_bytes() == saved
    assert graph.nodes == nodes
    assert graph.save("unpacked.onnx").read_bytes() == saved
    assert wb.compare("before.onnx", graph.apply(Simplify())).verdict == "match"


def test_a_model_that_is_still_in_use_keeps_its_identity(chain):
    graph = chain.apply(ScaleWeight("gain", 2))
    model = ir_of(graph).model
    crowd_out(graph)
    assert ir_of(graph).nodes["clip"].graph is model.graph


def test_undo_goes_back_through_packed_steps(chain):
    session = wb.Session(chain)
    for _ in range(8):
        session.apply(ScaleWeight("gain", 2), check=False)
    for times in reversed(range(8)):
        session.undo()
        assert (session.graph.tensor("gain").values == chain.tensor("gain").values * 2**times).all()
