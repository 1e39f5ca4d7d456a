import onnx
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import assert_same, noise, open_proto, open_text, ops, run
from support.models import module_of
from workbench.edits import SimplifyAttention


def block(graph):
    return [node.op_type for node in graph.find("module:*attentions.0")]


@pytest.mark.xdist_group("decoder")
@pytest.mark.parametrize(("exporter", "least_before"), [("legacy", 101), ("default", 46)])
def test_diffusers_decoder_beats_the_hand_edit(exporter, least_before, exported_decoder):
    _, graph = exported_decoder(exporter)
    edited = graph.apply(SimplifyAttention())
    assert len(block(graph)) >= least_before
    assert len(block(edited)) <= 30
    assert (block(edited).count("Transpose"), "Sqrt" in block(edited)) == (2, False)
    assert all(node.source for node in edited.nodes)
    for z in (noise(1, 4, 8, 8), noise(3, 4, 5, 11)):
        assert_same(run(graph, z=z), run(edited, z=z), atol=2e-5)


def test_names_play_no_part():
    graph = wb.export(wb.load("demo:vae"), exporter="legacy", dynamic="latent:0=n,2=h,3=w")
    proto = onnx.load(graph.save("named.onnx"))
    for node in proto.graph.node:
        node.ClearField("name")
        node.ClearField("metadata_props")
    edited = graph.apply(SimplifyAttention())
    assert ops(open_proto(proto).apply(SimplifyAttention())) == ops(edited)
    assert ops(edited).count("Transpose") < ops(graph).count("Transpose")


def attend(self, x, mask):
    query, key, value = (part(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.parts)
    scores = query @ key.transpose(-1, -2) / 3
    weights = (scores + mask if self.masked else scores).softmax(self.axis)
    result = {"y": (weights @ value).transpose(1, 2).flatten(2)}
    return result | {name: item for name, item in (("weights", weights), ("query", query)) if name == self.also}


@pytest.mark.parametrize("exporter", ["legacy", "default"])
@pytest.mark.parametrize(
    "variant",
    [{}, {"heads": 2}, {"masked": True}, {"axis": 2}, {"also": "weights"}, {"also": "query"}, {"tied": True}],
    ids=str,
)
def test_every_variant_keeps_its_results_and_loses_its_scale(variant, exporter):
    parts = nn.ModuleList([nn.Linear(8, 8)] * 3 if "tied" in variant else [nn.Linear(8, 8) for _ in range(3)])
    settings = {"heads": 1, "masked": False, "axis": -1, "also": None} | variant
    model = wb.load(module_of(attend, parts=parts, **settings), example=(torch.randn(2, 5, 8), torch.randn(1, 1, 1, 1)))
    graph = wb.export(model, exporter=exporter, dynamic="x:0=n,1=length")
    edited = graph.apply(SimplifyAttention())
    assert wb.compare(model, edited).verdict == "match"
    assert "Div" not in ops(edited)
    assert "Only dead" not in str(edited.findings)
    if not variant:
        assert "Reshape" not in ops(edited)


def test_a_graph_without_attention_is_left_alone():
    graph = open_text("(float[2] x) => (float[2] y) { a = Identity(x) y = Softmax(a) }")
    edited = graph.apply(SimplifyAttention())
    assert (bool(wb.diff(graph, edited)), "No attention" in str(edited.findings)) == (False, True)
