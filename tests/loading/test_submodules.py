"""`method` names a submodule, and its example is what it receives in a run of the whole model."""

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from support.cli import report_of
from support.graphs import run
from support.models import names


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(5, 2)])

    def forward(self, hidden, *, scale=1.0):
        return self.score(hidden) * scale

    def score(self, hidden):
        return self.layers[0](hidden)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.unused = nn.Linear(3, 5), Head(), nn.Linear(7, 7)

    def forward(self, x):
        return self.head(self.body(x).tanh(), scale=3.0)


def test_a_submodule_is_exported_alone():
    net, x = Net(), torch.randn(2, 3)
    model = wb.load(net, method="head", example=(x,))  # the example is for the whole model
    hidden = net.body(x).tanh().detach()
    np.testing.assert_allclose(model.example["hidden"], hidden)
    graph = wb.export(model)
    np.testing.assert_allclose(run(graph, hidden=hidden.numpy())["output"], net(x).detach(), atol=1e-5)
    assert {node.module for node in graph.nodes} == {"head", "head.layers.0"}
    assert wb.trace(model).flops == 2 * 2 * 5 * 2
    assert not net.head._forward_pre_hooks


@pytest.mark.parametrize("example", ["2x5", "2x3"], ids=["its own", "the whole model's"])
@pytest.mark.parametrize("method", ["head.score", "head.layers.0"])
def test_either_example_serves(method, example):
    net = Net()
    model = wb.load(net, method=method, example=example)
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((2, 5), (2, 2))
    assert "score" not in vars(net.head)


@pytest.mark.parametrize(
    ("method", "advice"),
    [
        ("layers", "Did you mean 'head.layers'"),
        ("head.scroe", "Did you mean 'head.score'"),
        ("head.layers", "Choose from head.layers.0"),
        ("head.score.x", "no method or submodule"),
        ("unused", "unused.input. was given"),
    ],
)
def test_mistakes_are_named(method, advice):
    with pytest.raises(wb.LoadError, match=advice):
        wb.load(Net(), method=method, example="2x3")


def test_the_halves_of_an_encoder_and_decoder_need_no_example():
    from transformers import BartConfig, BartForConditionalGeneration

    sizes = {f"{half}_{name}": 2 for half in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    BartForConditionalGeneration(BartConfig(vocab_size=50, d_model=8, **sizes)).save_pretrained("bart")
    assert names(wb.load("bart", method="model.encoder").inputs) == ["input_ids", "attention_mask"]
    assert report_of("inspect bart --method model.encoder")["status"] == 0
    graph = wb.export(wb.load("bart", method="model.decoder"), dynamic=True)
    assert {item.name: item.shape for item in graph.inputs} == {
        "input_ids": ("batch", "decoded"),
        "encoder_hidden_states": ("batch", "sequence", 8),
        "encoder_attention_mask": ("batch", "sequence"),
    }
