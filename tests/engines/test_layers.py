import json

import numpy as np
import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, open_text
from workbench import exploring
from workbench.engines.layers import inspected_layers

QUANTIZED = """(float[1,32,8,8] x) => (float[1,32,8,8] y) <float s = {0.1}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z)
    d = DequantizeLinear(q, s, z)
    k = DequantizeLinear(w, s, z)
    [conv] y = Conv<pads = [1, 1, 1, 1]>(d, k)
}"""


@needs_tensorrt
def test_layers_lead_to_nodes_and_lines_and_are_kept_in_the_record(classifier_graph):
    engine = wb.build(classifier_graph, "model.engine")
    fused = next(layer for layer in engine.layers if "block/Relu" in layer.nodes)
    assert [classifier_graph.node(name).op_type for name in fused.nodes][-1] == "Relu"
    assert classifier_graph.node(fused.nodes[0]).module == "block.conv1"
    assert {layer.precision for layer in engine.layers} == {"fp32"}
    assert {node.name for node in classifier_graph.find("Conv")} < {
        name for item in engine.layers for name in item.nodes
    }
    assert 10_000 < engine.weight_memory < 100_000
    assert engine.activation_memory > 0
    assert wb.Engine.open("model.engine").layers == engine.layers
    assert "before the last compilation" in engine._repr_html_()
    assert report_of("inspect model.engine")["layers"][0]["name"] == engine.layers[0].name
    assert any("classifier.py" in row["line"] for row in exploring.layer_rows(classifier_graph, engine.layers))


@needs_tensorrt
def test_what_stays_in_fp32_and_where_it_is_converted(chain):
    graph = chain.apply(wb.edits.ConvertPrecision(keep=["clip"]))
    (layer,) = wb.build(graph, "model.engine").layers
    assert layer.precision == "fp32 and fp16"
    text = "(float[8,64] x) => (float16[8,64] y) { h = Cast<to = 10>(x) \n [product] y = MatMul(h, w) }"
    graph = open_text(text, w=noise(64, 64).astype(np.float16))
    layers = wb.build(graph, "model.engine").layers
    assert [layer.precision for layer in layers if "product" in layer.nodes] == ["fp16"]
    assert "fp32 to fp16" in [layer.converts for layer in layers]
    assert {tint.label for tint in exploring.engine_marks(graph, layers)["Precision"].kinds} >= {"fp16"}


@needs_tensorrt
def test_a_convolution_that_really_gets_int8_shows_it():
    graph = open_text(QUANTIZED, w=np.ones((32, 32, 3, 3), np.int8))
    assert "int8" in [layer.precision for layer in wb.build(graph, "model.engine").layers if "conv" in layer.nodes]
    text = QUANTIZED.replace("DequantizeLinear(w, s, z)", "Identity(w)").replace("Conv<pads = [1, 1, 1, 1]>", "MatMul")
    layers = wb.build(open_text(text, w=noise(8, 8)), "model.engine").layers
    assert {layer.precision for layer in layers if "conv" in layer.nodes} == {"fp32"}


@needs_tensorrt
def test_several_profiles_list_each_layer_once_and_any_name_comes_back():
    graph = open_text("(float[n,4] x) => (float[n,4] y) { [a] y = Relu(x) }")
    name = "a[0], Outputs: <b>"
    engine = wb.build(graph.apply(wb.edits.RenameNode("a", name)), "model.engine", shapes=["x:1x4", "x:2x4"])
    assert [layer.nodes for layer in engine.layers] == [(name,)]
    assert "<b>" not in engine._repr_html_()


@pytest.mark.parametrize(
    ("taken", "given", "precision", "converts"),
    [
        ("Row major linear FP32", "Channel major FP16 format", "fp32", "fp32 to fp16, row major to channels last"),
        ("Four wide channel vectorized Int8", "Float", "int8", "int8 to fp32, vectorized to row major"),
        ("BFloat16", "BFloat16", "bf16", ""),
        ("Int64", "Bool", "int64 and bool", ""),
    ],
)  # fmt: skip
def test_the_inspector_of_classic_tensorrt_is_read(taken, given, precision, converts):
    fused = {
        "Name": "fused",
        "LayerType": "kgen",
        "Inputs": [{"Format/Datatype": taken}],
        "Outputs": [{"Format/Datatype": given}],
        "Metadata": "[ONNX Layer: a[0]]\x1f[ONNX Layer: b]\x1e[ONNX Layer: b]",
    }
    first, bare = inspected_layers(json.dumps({"Layers": [fused, "bare", {"Name": "fused [profile 1]"}]}), {})
    assert (first.nodes, first.precision, first.converts) == (("a[0]", "b"), precision, converts)
    assert (bare.name, bare.nodes) == ("bare", ())
