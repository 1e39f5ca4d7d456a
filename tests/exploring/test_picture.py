import onnx
import pytest

import workbench as wb
from support import stacks
from support.graphs import noise, open_proto, open_text, parse
from workbench import exploring
from workbench.exploring import Code, Folding, GraphMap, Marks

RESHAPING = """(float[n, 4] x) => (float[n, 4] y) {
    [bend] a = Sin(x) [size] shape = Shape(x) [twice] double = Add(shape, shape) [half] same = Sub(double, shape)
    [back] y = Reshape(a, same) }"""


def edges_of(folding):
    graph = onnx.load_from_string(exploring.picture_of(folding, [[]] * len(folding.boxes)).model).graph
    makers = {tensor: node.name for node in graph.node for tensor in node.output} | {
        x.name: x.name for x in graph.input
    }
    return {(makers[tensor], node.name) for node in graph.node for tensor in node.input if tensor in makers}


def test_a_large_graph_opens_folded_and_unfolds_in_place(stack_graph):
    first = Folding.first(GraphMap(stack_graph))
    assert {("Transpose", "block:layers"), ("block:layers", "ReduceMean")} < edges_of(first)
    deep = first.reveal(("node", "layers.4.up/MatMul"))
    assert [block.label for block in deep.trail[1:]] == ["layers × 6", "layers.4", "up"]
    assert {("block:layers.3", "layers.4.up/MatMul"), ("block:layers.3", "layers.4/Add")} < edges_of(deep)
    assert edges_of(deep.back_to("layers")) == edges_of(first.unfold("layers"))
    assert edges_of(deep.fold("layers")) == edges_of(deep.back_to(deep.trail[0].name)) == edges_of(first)


def test_every_node_and_tensor_can_be_brought_into_view(stack_graph):
    first = Folding.first(graph_map := GraphMap(stack_graph))
    for node in stack_graph.nodes:
        assert exploring.highlight_of(first.reveal(("node", node.name)), ("node", node.name))["boxes"] == [node.name]
    for name in graph_map.flow.tensors:
        folding = first.reveal(("tensor", name))
        graph = onnx.load_from_string(exploring.picture_of(folding, [[]] * len(folding.boxes)).model).graph
        assert any(name in (*node.input, *node.output) for node in graph.node)


def test_shape_arithmetic_is_hidden_until_it_is_selected():
    hidden = Folding.first(GraphMap(open_text(RESHAPING))).with_shapes(False)
    assert edges_of(hidden) == {("x", "bend"), ("bend", "back")}
    assert ("twice", "half") in edges_of(hidden.reveal(("node", "twice")))


def test_a_folded_block_shows_its_total_and_its_worst(stack_graph):
    folding = Folding.first(graph_map := GraphMap(stack_graph))
    at = [box.block.name for box in folding.boxes].index("layers")
    bad, good = exploring.Tint("bad", "red", "2 2"), exploring.Tint("good", "blue")
    marks = Marks({bad: ["layers.5/Relu"], good: ["layers.0/Relu", "layers.1/Relu"]})
    painting = exploring.paint(folding, marks, exploring.by_flops(graph_map))
    assert painting.texts[at] == ["49.2 k FLOPs", "bad: 1, good: 2"]
    looks = [(group["label"], group["fills"]) for group in painting.groups if "block:layers" in group["names"]]
    assert looks == [("30 k FLOPs or more", True), ("bad", False)]
    half = GraphMap(stack_graph.apply(wb.edits.ConvertPrecision(keep="module:layers.1")))
    (paint,), _ = exploring.by_precision(half).paint([half.blocks["layers"].nodes])
    assert paint.tint.label == "fp16"
    assert "fp32" in paint.text


def test_flops_that_depend_on_the_data_are_measured():
    body = "same = Equal(x, x) rows = ReduceMax<keepdims = 0>(same, axis) kept = Compress<axis = 0>(x, rows)"
    text = f"(float[3, 4] x) => (float[n, 4] y) <int64[1] axis = {{1}}> {{ {body} [mix] y = MatMul(kept, w) }}"
    assert exploring.by_flops(GraphMap(open_text(text, w=noise(4, 4), opset=20))).total(["mix"]) == 2 * 3 * 4 * 4


def test_a_line_leads_to_its_nodes_in_both_graphs_and_back(stack, stack_graph):
    traced, exported = GraphMap(wb.trace(stack)), GraphMap(stack_graph)
    place = traced.place_of(("node", traced.blocks["layers.2.up"].nodes[0]))
    assert exported.nodes(exported.selection_at(place)) == ["layers.2.up/MatMul", "layers.2.up/Add"]
    assert exploring.what_it_became(place, [traced, exported]).endswith("trace: linear\nin ONNX: MatMul, Add")
    call = exploring.selection_of_line(stacks.__file__, stacks.line_of("x = layer(x)"))
    for graph_map in (traced, exported):
        assert tuple(graph_map.nodes(call)) == graph_map.blocks["layers"].nodes
        marked = Code(graph_map).lines_of(("block", "layers.2"))
        assert [line.line for line in marked] == [stacks.line_of("hidden = "), stacks.line_of("return self.norm")]
        assert Code(graph_map).listing(stacks.__file__).lines[marked[0].line].endswith("self.up(x))")


@pytest.mark.parametrize(("file", "text"), [("net.py", "y = x.cos()"), ("net.txt", "y = x.sin()"), ("gone.py", "y")])
def test_only_the_recorded_lines_are_shown_of_a_file_that_is_not_the_same_python(tmp_path, file, text):
    for name in ("net.py", "net.txt"):
        (tmp_path / name).write_text("secret = 1\ny = x.sin()\n")
    model = parse("(float[2] x) => (float[2] y) { y = Sin(x) }")
    stack = f'  File "{tmp_path / file}", line 2, in forward\n    {text}'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
    code = Code(GraphMap(open_proto(model)))
    assert code.listing(code.files[0])[1:] == ({2: text}, [2], False)


def test_a_selection_does_not_pass_to_another_node_of_the_same_name():
    def made_by(line):
        model = parse("(float[2] x) => (float[2] y) { [Mul] y = Mul(x, x) }")
        stack = f'  File "net.py", line 2, in forward\n    {line}'
        model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
        return GraphMap(open_proto(model))

    selection = "node", "Mul"
    assert made_by("y = x * x").successor_of(selection, made_by("y = x * x")) == selection
    assert made_by("z = x * x").successor_of(selection, made_by("y = x * x")) == ()
