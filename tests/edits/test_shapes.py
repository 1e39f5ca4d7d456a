"""What edits know about shapes, where ONNX's own inference knows too little or is wrong."""

import numpy as np
import pytest

import workbench as wb
from support.graphs import assert_same, noise, open_text, run, run_file

# ONNX's inference loses the axes' names, and even the rank, behind this Reshape.
FLATTENED = """(float[batch,length,4] x) => (float[batch,length,4] y) {
    [first] a = Relu(x) size = Shape(a) wide = Cast<to = 7>(size) head = Slice(wide, zero, two)
    [target] target = Concat<axis = 0>(head, rest) [fold] b = Reshape(a, target) [last] y = Tanh(b)
}"""
LISTS = {"zero": np.array([0]), "two": np.array([2]), "rest": np.array([-1])}


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ('Einsum<equation = "ij,ij->ij">(a, b)', [(1, 3), (2, 3)]),
        ('Einsum<equation = "...j,...j->...j">(a, b)', [(1, 3), (2, 3)]),
        ("Squeeze(a, none)", [(1, 3), (2, 3)]),
    ],
)
def test_a_wrongly_inferred_shape_is_not_folded(node, shapes):
    inputs = dict(zip("ab", (noise(*shape) for shape in shapes), strict=True))
    head = f"(float{list(shapes[0])} a, float{list(shapes[1])} b) => (int64[rank] y)"
    graph = open_text(f"{head} {{ c = {node} y = Shape(c) }}", none=np.zeros(0, np.int64))
    simple = graph.apply(wb.edits.Simplify())
    assert_same(run_file(graph.save("before.onnx"), **inputs), run_file(simple.save("after.onnx"), **inputs))


@pytest.mark.parametrize("edit", [wb.edits.ChangeOp("first", "Sin"), wb.edits.RemoveNode("first")])
def test_an_output_keeps_its_axes_through_an_edit_elsewhere(edit):
    assert open_text(FLATTENED, **LISTS).apply(edit).outputs[0].shape == ("batch", "length", 4)


def test_a_name_that_only_labels_an_axis_stays():
    graph = open_text("(float[n] x) => (int64[1,found] y) { [first] a = Relu(x) y = NonZero(a) }")
    assert graph.apply(wb.edits.ChangeOp("first", "Sin")).outputs[0].shape == (1, "found")


def test_a_name_that_no_longer_holds_goes():
    graph = open_text("(float[n] x) => (float[n] y) { [last] y = Relu(x) }")
    assert graph.apply(wb.edits.ChangeOp("last", "Unique")).outputs[0].shape != ("n",)


def test_an_inner_tensor_gets_its_shape_when_it_becomes_an_output_or_an_input():
    graph, x = open_text(FLATTENED, **LISTS), noise(2, 3, 4)
    both = run(graph.apply(wb.edits.AddOutput("b")), x=x)
    part = graph.apply(wb.edits.Extract(inputs=["b"]))
    assert part.inputs[0].shape == ("batch", "length", 4)
    assert_same(run(part, b=both["b"]), {"y": both["y"]})


def test_a_reshape_that_cannot_work_is_refused():
    graph = open_text("(float[2,3] x) => (float[6] y) { [flat] y = Reshape(x, target) }", target=np.array([6]))
    with pytest.raises(wb.EditError, match=r"flat.*6 elements.*holds 7"):
        graph.apply(wb.edits.SetWeight("target", [7]))


def test_a_node_or_a_tensor_stands_for_its_name():
    graph = open_text(FLATTENED, **LISTS)
    assert graph.node(graph.nodes[0]) in graph.around(graph.nodes[0])
    assert graph.tensor(graph.inputs[0]).name == "x"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wb.edits.SetAttribute("target", "axis", {"a": 1}), "not a dict"),
        (lambda: wb.edits.SetWeight("rast", [1]), "No weight is named 'rast'.*'rest'"),
        (wb.edits.Extract, "Name the tensors"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(wb.EditError, match=message):
        open_text(FLATTENED, **LISTS).apply(make())


@pytest.mark.parametrize("size", ["1.5", "1e3", "2,5"])
def test_a_fraction_is_no_name_for_an_axis(size):
    with pytest.raises(wb.EditError, match="whole number"):
        wb.edits.SetDimension("x", 0, size)
