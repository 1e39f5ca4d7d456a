import itertools

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import workbench as wb
from support.cli import invoke, report_of
from support.graphs import BRANCHES, long_chain, noise, open_function, open_proto, open_text, parse, run
from support.stacks import Layer


def blocks_in(block):
    return [block, *(inner for child in block.children for inner in blocks_in(child))]


def assert_is_shared_out(root, names):
    assert sorted(root.nodes) == sorted(names)
    blocks = blocks_in(root)
    assert len({block.name for block in blocks}) == len(blocks)
    for block in blocks:
        assert len(block.children) <= 40
        inside = [node for child in block.children for node in child.nodes]
        assert sorted(inside) == sorted(block.nodes) if block.children else len(block.nodes) <= 1


def checked_outline(graph):
    assert_is_shared_out(root := graph.outline(), [node.name for node in graph.nodes])
    return root


def named_chain(names, ops=("Sin",)):
    nodes = [
        onnx.helper.make_node(op, [f"t{at}"], [f"t{at + 1}"], name)
        for at, (name, op) in enumerate(zip(names, itertools.cycle(ops)))
    ]
    model = long_chain(len(nodes))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return open_proto(model)


def without_names(graph):
    model = onnx.load(graph.save("anonymous.onnx"))
    for at, node in enumerate(model.graph.node):
        node.name = f"n{at}"
        node.ClearField("metadata_props")
    return open_proto(model)


def test_modules_have_the_figures_that_pytorch_gives(stack, stack_graph):
    trace = wb.trace(stack)
    assert_is_shared_out(trace.outline(), [node.name for node in trace.nodes])
    for root in (checked_outline(stack_graph), trace.outline()):
        assert [item.name for item in (*root.inputs, *root.outputs)] == ["image", "output"]
        assert root.flops == trace.flops
        for module in trace.modules[1:]:
            block = root.block(module.path)
            assert (block.parameters, block.flops) == (module.parameters, module.flops)
        layer = root.block("layers.2")
        assert (layer.type, [item.shape for item in (*layer.inputs, *layer.outputs)]) == ("Layer", [(1, 16, 8)] * 2)


def test_repeats_are_shown_once_with_the_one_that_differs(stack_graph):
    layers = stack_graph.outline().block("layers")
    assert (layers.label, layers.repeats, layers.note) == ("layers × 6", 6, "layers.3 differs")
    assert [child.note for child in layers.children] == [*[""] * 3, "differs: it has Tanh in place of Relu", "", ""]
    for text in (str(stack_graph.outline()), stack_graph._repr_html_()):
        assert [number for number in range(6) if f"layers.{number} (Layer)" in text] == [0, 3]


def test_a_changed_attribute_is_pointed_out(stack_graph):
    (norm,) = stack_graph.outline().block("layers.1.norm").nodes
    edited = stack_graph.apply(wb.edits.SetAttribute(norm, "epsilon", 0.5))
    assert "epsilon=0.5" in edited.outline().block("layers.1").note


def test_layers_are_found_by_structure_alone():
    model = nn.Sequential(nn.Linear(4, 8), *(Layer() for _ in range(9)), nn.Linear(8, 2))
    named = wb.export(wb.load(model.eval(), example="1x3x4"))
    (layers,) = [block for block in checked_outline(without_names(named)).children if block.repeats > 1]
    assert [(len(unit.inputs), len(unit.outputs), unit.parameters) for unit in layers.children] == [(1, 1, 296)] * 9


def test_lists_that_take_turns_become_layers_and_a_shared_mask_is_no_difference():
    lines = ["[mask] m = Sigmoid(t0)"]
    for at in range(4):
        lines += [f"[a{at}] a{at} = Mul(t{at}, m) [b{at}] b{at} = Sin(a{at}) [c{at}] t{at + 1} = Cos(b{at})"]
    model = parse(f"(float[4] t0) => (float[4] t4) {{ {' '.join(lines)} }}")
    for node in model.graph.node:
        module = {"m": "attn.0", "c": f"ffn.{node.name[1]}"}.get(node.name[0], f"attn.{node.name[1]}")
        node.name = f"/enc/{module}/{node.op_type}"
    (layers,) = checked_outline(open_proto(model)).block("enc").children
    assert (layers.label, layers.note) == ("layer × 4", "")
    assert [child.name for child in layers.children[2].children] == ["enc.attn.2", "enc.ffn.2"]


def test_modules_are_read_from_names_and_a_stray_node_joins_its_neighbours():
    names = ["/dec/ups.0/Conv", "stray", "/dec/ups.0/Relu", "/layer1/layer1.0/conv/Conv", "net/dense/MatMul;net/b/Add"]
    root = checked_outline(named_chain(names))
    assert root.block("dec.ups.0").nodes == tuple(names[:3])
    assert [root.block(name).nodes for name in ("layer1.0.conv", "net.dense")] == [(name,) for name in names[3:]]
    with pytest.raises(wb.InputError, match=r"Did you mean 'dec\.ups\.0'"):
        root.block("dec.ups0")


@given(
    st.lists(st.tuples(st.text("ab/.01", max_size=7), st.integers(1, 60)), min_size=1, max_size=8),
    st.lists(st.sampled_from(["Sin", "Cos", "Neg"]), min_size=1, max_size=50),
)
def test_any_names_are_shared_out(folders, ops):
    names = [folder.replace("1", str(at)) for folder, times in folders for at in range(times)]
    checked_outline(named_chain([f"{name}n{at}" for at, name in enumerate(names)], ops))


@pytest.mark.parametrize(
    "make",
    [
        lambda: open_text(BRANCHES),
        open_function,
        lambda: open_proto(long_chain(1700)),
        lambda: named_chain(["/a" * 3000 + "/x", "a"]),
        lambda: named_chain([f"n{at}" for at in range(900)], np.random.default_rng(0).choice(["Sin", "Cos"], 900)),
        lambda: open_text("(float[2] x) => (float[2] x) {}"),
    ],
)
def test_bodies_and_long_graphs_are_shared_out(make):
    graph = make()
    root = checked_outline(graph)
    assert all(set(root.block(name).nodes) >= {node.name for node in nodes} for name, nodes in graph.bodies.items())


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.grouped, self.up = nn.Conv2d(4, 6, 3, 2, groups=2), nn.ConvTranspose2d(6, 4, 2, 2, groups=2)
        self.lstm = nn.LSTM(36, 5, bidirectional=True)

    def forward(self, x):
        x = self.lstm(self.up(self.grouped(x)).flatten(2))[0]
        attended = nn.functional.scaled_dot_product_attention(x[None], x[None], x[None])[0]
        return torch.einsum("bik,bjk->bij", attended, x)


@pytest.mark.parametrize("options", [{"exporter": "legacy"}, {"exporter": "legacy", "dynamic": "x:0=n"}, {"opset": 23}])
def test_the_flops_of_each_kind_of_product_are_those_of_the_trace(options):
    model = wb.load(Products().eval(), example="2x4x8x8")
    root = wb.export(model, **options).outline()
    assert root.flops == wb.trace(model).flops
    assert ("FLOPs are for x 2×4×8×8" in str(root)) == ("dynamic" in options)


def test_flops_that_depend_on_the_data_are_said_to_be_unknown():
    body = "a = MatMul(x, w) kept = Compress<axis = 0>(a, keep) y = MatMul(kept, w)"
    root = open_text(f"(float[3, 4] x, bool[3] keep) => (float[n, 4] y) {{ {body} }}", w=noise(4, 4)).outline()
    assert (root.flops, root.parameters) == (96, 16)
    assert "over 96 FLOPs" in str(root)
    assert "leave out 1 of 2 products" in str(root)


class Uncapturable(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Layer(), Layer()

    def forward(self, x):
        y = torch.zeros_like(x)
        y[0] = self.first(x)[0]
        return self.second(y) if y.abs().sum().item() > 0 else y


def test_a_failed_capture_gives_the_outline_of_the_real_run():
    trace = wb.trace(wb.load(Uncapturable(), example="2x8"))
    root = trace.outline()
    assert not trace.nodes
    assert [item.name for item in root.block("second").inputs] == ["setitem"]
    assert (root.block("first").flops, root.flops) == (2 * 2 * 2 * 8 * 16, trace.flops)


def test_the_inside_of_no_grad_and_of_cond_is_wired_up():
    class Blocks(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                low, high = x.sin().chunk(2)
            return torch.cond(low.sum() > 0, torch.cos, torch.neg, (high,))

    root = wb.trace(wb.load(Blocks(), example="4")).outline()
    assert [item.name for item in (*root.inputs, *root.outputs)] == ["x", "output"]
    assert [item.name for item in root.block("cos").inputs] == ["chunk[1]"]


def test_a_block_is_extracted_kept_in_fp32_and_compared(stack, stack_graph):
    block = stack_graph.outline().block("layers.2")
    part = stack_graph.apply(wb.edits.Extract(inputs=block.inputs, outputs=block.outputs))
    (result,) = run(part, **{block.inputs[0].name: (x := noise(1, 16, 8))}).values()
    np.testing.assert_allclose(result, stack.module.layers[2](torch.from_numpy(x)).detach(), atol=1e-5)

    half = stack_graph.apply(wb.edits.ConvertPrecision(keep=block))
    assert {node.module for node in half.find("op:MatMul") if node.outputs[0].dtype == "float32"} == {
        "layers.2.up",
        "layers.2.down",
    }
    assert set(wb.find_precision(stack_graph).pin(block).pinned) >= set(block.nodes)

    wrong = stack_graph.apply(wb.edits.ChangeOp("layers.2/Relu", "Sigmoid"))
    compared, root = wb.compare(stack_graph, wrong, layers=True), wrong.outline()
    statuses = [compared.layer(root.block(f"layers.{number}")).status for number in (1, 2, 3)]
    assert statuses == ["match", "introduced", "inherited"]


def test_names_stay_text_in_html():
    assert "<img" not in named_chain(["/<img src=x>/a", "/<img src=x>/b"])._repr_html_()


def test_inspect_prints_the_outline_of_a_file_and_of_a_model(stack_graph):
    stack_graph.save("stack.onnx")
    assert (
        "layers × 6 (Layer)  42 nodes, 1,776 parameters, 49.2 k FLOPs" in invoke("inspect stack.onnx --outline").stdout
    )
    outline = report_of("inspect stack.onnx --outline")["outline"]
    assert [child["name"] for child in outline["children"]] == [child.name for child in stack_graph.outline().children]
    report = report_of("inspect demo:classifier --outline")
    assert (report["outline"]["flops"], report["outline"]["parameters"]) == (report["flops"], report["parameters"])
    assert "outline" not in report_of("inspect stack.onnx")


def test_the_products_of_one_line_each_have_their_own_flops():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    root = wb.trace(wb.load(layer, example="1x10x16")).outline()
    flops = [child.flops for child in root.block("self_attn").children if child.flops]
    assert flops == [2 * 10 * 16 * 48, 2 * 2 * 10 * 10 * 16, 2 * 10 * 16 * 16]


class Scaled(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.mix, self.gain = nn.Linear(4, 4), gain

    def forward(self, x):
        return self.mix(x) * self.gain


def test_another_scalar_is_pointed_out():
    model = wb.load(nn.Sequential(nn.Sequential(*map(Scaled, (1.5, 1.5, 3.0, 1.5))), nn.Tanh()), example="1x4")
    for root in (wb.trace(model).outline(), wb.export(model).outline()):
        assert root.block("0").note == "0.2 differs"


def test_a_module_that_is_called_again_has_its_weights_once():
    again = Layer()
    model = wb.load(nn.Sequential(again, again, again), example="1x3x8")
    assert wb.export(model).outline().parameters == 296


def test_a_list_that_takes_turns_can_be_asked_for():
    root = named_chain([f"/{name}.{at}/Sin" for at in range(2) for name in ("down", "pool")]).outline()
    assert root.block("down").nodes == ("/down.0/Sin", "/down.1/Sin")


def test_a_loop_is_a_block_that_can_be_cut_out():
    body = "b (int64 i, bool go, float[2] v) => (bool on, float[2] w) { on = Identity(go) w = Add(v, a) }"
    nodes = f'a = Sin(x) [rounds] s = Loop<body = {body}>(n, "", a) y = Neg(s)'
    graph = open_text(f"(float[2] x) => (float[2] y) <int64 n = {{3}}, float[2] s> {{ {nodes} }}")
    root, loop = checked_outline(graph), graph.outline().block("rounds")
    assert [[item.name for item in ends] for ends in (root.inputs, loop.inputs, loop.outputs)] == [["x"], ["a"], ["s"]]
    part = graph.apply(wb.edits.Extract(inputs=loop.inputs, outputs=loop.outputs))
    assert run(part, a=np.ones(2, np.float32))["s"].tolist() == [4, 4]
