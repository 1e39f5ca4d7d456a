"""A graph shares tensors, types and attributes with those made from it, and no edit may write into them."""

import onnx_ir as ir
import pytest

import workbench as wb
from support.graphs import BRANCHES, FUNCTION, open_text
from workbench import edits
from workbench.graphs.graph import ir_of

SEQUENCE = "(float[2] x) => (float[4] y) { list = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 0>(list) }"


def scribble(model: ir.Model):
    model.opset_imports["plugins"] = 1
    model.metadata_props["note"] = model.graph.metadata_props["note"] = "changed"
    for function in model.functions.values():
        function.opset_imports["plugins"] = 1
    for value in model.graph.inputs[:1]:
        value.shape[0] = "any"
        value.dtype = ir.DataType.FLOAT16
    for node in model.graph.all_nodes():
        node.metadata_props["note"] = "changed"
        for value in node.outputs:
            value.dtype = ir.DataType.FLOAT16
    raise RuntimeError("done")


def snapshot(graph):
    return ir_of(graph).skeleton().SerializeToString()


@pytest.fixture(params=[BRANCHES, FUNCTION, SEQUENCE], ids=["if", "function", "sequence"])
def graph(request):
    return open_text(request.param, imports=', "local": 1')


@pytest.mark.parametrize(
    "edit",
    [
        edits.Simplify(),
        edits.RepairShapes(),
        edits.ConvertOpset(20),
        edits.ConvertPrecision(keep_io_types=False),
        edits.SetDimension("x", 0, "batch"),
        edits.SetInputType("x", "float16"),
        edits.RenameTensor("y", "z"),
        edits.InsertNode("y", "Plugin", domain="plugins"),
        edits.Extract(outputs=["y"]),
    ],
    ids=str,
)
def test_an_edit_leaves_the_earlier_graph_as_it_was(graph, edit):
    before = snapshot(graph)
    edited = graph.apply(edit)
    wb.diff(graph, edited)
    edited.save("edited.onnx")
    assert snapshot(graph) == before


def test_own_code_leaves_the_earlier_graph_as_it_was(graph):
    before = snapshot(graph)
    with pytest.raises(wb.EditError, match="done"):
        graph.apply(edits.Transform(scribble))
    assert snapshot(graph) == before
