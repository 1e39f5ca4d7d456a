"""Tracing and exporting leave the user's model as it was."""

import functools

import pytest
import torch
from torch import nn

import workbench as wb

SHARED = {}


@functools.cache
def memoized(size):
    return torch.arange(size) + 1.0


class Caching(nn.Module):
    def __init__(self, fails):
        super().__init__()
        self.norm, self.frozen, self.dropout = nn.BatchNorm1d(4), nn.Dropout().eval(), nn.Dropout()
        self.register_buffer("calls", torch.zeros(()))
        self.tables, self.last, self.fails = {}, None, fails

    def forward(self, x):
        key = type(x).__name__  # a capture finds no entry, and adds one
        self.tables.setdefault(key, torch.arange(4.0))
        SHARED.setdefault(key, torch.arange(4.0))
        self.last = x
        self.calls += 1
        y = self.dropout(self.norm(x)) + self.tables[key] + SHARED[key]
        return y / float(y.detach().max()) if self.fails else y


def outcome(action, model):
    try:
        result = action(model)
    except wb.ExportError:
        return "failed"
    return "failed" if isinstance(result, wb.Trace) and not result.nodes else "captured"


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(
    "action",
    [wb.trace, wb.export, functools.partial(wb.export, exporter="legacy"), lambda model: wb.export_pt2(model, "a.pt2")],
)
def test_nothing_is_left_behind(action, fails):
    module = Caching(fails)
    SHARED.clear()
    assert outcome(action, wb.load(module, example="3x4")) == ("failed" if fails else "captured")
    assert (module.training, module.dropout.training, module.frozen.training) == (True, True, False)
    assert (module.tables, module.last, module.calls, module.norm.running_mean.abs().sum()) == ({}, None, 0, 0)
    assert all(type(value) is torch.Tensor for value in SHARED.values())
    assert type(module(torch.randn(3, 4))) is torch.Tensor


def test_an_lru_cache_keeps_no_fake_tensor():
    class Net(nn.Module):
        def forward(self, x):
            return x * memoized(4 if type(x) is torch.Tensor else 1)

    memoized.cache_clear()
    assert wb.trace(wb.load(Net(), example="2x4")).nodes
    assert type(memoized(1)) is torch.Tensor


def test_a_model_in_training_mode_is_exported_without_dropout():
    graph = wb.export(wb.load(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.9)), example="2x4"))
    assert graph.comparison.verdict == "match"
    assert not graph.find("Dropout")


def test_a_lazy_module_works_afterwards():
    net = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    assert wb.export(wb.load(net, example="2x4")).comparison.verdict == "match"
    assert net(torch.randn(2, 4)).shape == (2, 3)
