import csv

import pytest
import torch
from torch import nn
from torch.nn import functional

import workbench as wb
from support.models import line_of, load_function


def grid(size):
    return torch.cartesian_prod(torch.arange(size), torch.arange(size))


@pytest.mark.parametrize(
    "spelling", ["aten::cartesian_prod", "aten.cartesian_prod.default", "cartesian_prod", " Torch.Cartesian_Prod() "]
)
def test_an_op_is_found_by_any_spelling_at_its_line_in_a_helper(spelling):
    (found,) = wb.trace(load_function(lambda self, x: x.sum() * grid(x.shape[0]))).find(spelling)
    assert (found.level, str(found.source)) == ("graph", line_of(grid, "cartesian_prod"))
    assert "torch.cartesian_prod(" in str(found)


def test_a_failed_capture_is_one_finding_and_the_log_still_works(capfd):
    trace = wb.trace(wb.load("demo:multiview"))
    (finding,) = trace.findings
    assert (trace.nodes, "int(positions.max())" in finding.source.text) == ((), True)
    assert len(str(finding)) < 400 < len(finding.details)
    assert trace.find("aten::cartesian_prod")[0].module == ""
    assert trace.flops > 0
    assert capfd.readouterr() == ("", "")


def test_the_op_log_has_both_levels_and_arguments_on_request():
    model = load_function(lambda self, x: functional.softmax(self.layer(x), dim=1), layer=nn.Linear(4, 3))
    calls = wb.trace(model, arguments=True).calls
    linear, addmm = (next(call for call in calls if word in call.op) for word in ("linear", "addmm"))
    assert (linear.level, addmm.level, linear.module, addmm.module) == ("function", "aten", "layer", "layer")
    assert (linear.outputs[0].shape, linear.outputs[0].dtype) == ((2, 3), "float32")
    assert any("dim=1" in call.arguments for call in calls)
    assert wb.trace(model).calls[0].arguments is None


def test_the_code_and_the_module_tree(classifier):
    trace = wb.trace(classifier)
    compile(trace.code, "trace", "exec")
    assert trace.code.count("aten.conv2d") == len(trace.find("conv2d")) > 0
    root = trace.modules[0]
    assert (root.parameters, root.flops) == (sum(p.numel() for p in classifier.module.parameters()), trace.flops)
    assert sum(module.own_flops for module in trace.modules) == trace.flops
    assert f"{trace.flops:,}" in wb.plot_flops(trace).get_suptitle()


def products(model):
    return [(gemm.kind, gemm.m, gemm.k, gemm.n, gemm.count) for gemm in wb.trace(model).gemms]


def test_vit_b_16_to_the_flop():
    trace = wb.trace(wb.load("torchvision:vit_b_16", weights="random"))
    assert trace.flops == 35_127_656_448
    assert [(gemm.m, gemm.k, gemm.n, gemm.count) for gemm in trace.gemms] == [
        (196, 768, 768, 1),
        (197, 768, 2304, 12),
        (197, 64, 197, 144),
        (197, 197, 64, 144),
        (197, 768, 768, 12),
        (197, 768, 3072, 12),
        (197, 3072, 768, 12),
        (1, 768, 1000, 1),
    ]


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda x: functional.linear(x.transpose(0, 1), weight=torch.ones(7, 5)), "2x3x5", ("linear", 6, 5, 7, 1)),
        (lambda x: x @ x.mT, "2x3x5", ("matmul", 3, 5, 3, 2)),
        (lambda x: torch.einsum("bij,bik->bjk", x, x), "2x3x5", ("einsum", 5, 3, 5, 2)),
        (lambda x: functional.conv2d(x, torch.ones(6, 2, 3, 3), groups=2), "1x4x5x5", ("convolution", 9, 18, 3, 2)),
        (lambda x: functional.conv_transpose1d(x, torch.ones(4, 6, 3)), "1x4x5", ("convolution", 5, 4, 18, 1)),
    ],
)
def test_each_kind_of_product(function, shape, expected):
    assert products(load_function(lambda self, x: function(x), shape)) == [expected]


def test_gpt2s_conv1d_counts():
    from transformers.pytorch_utils import Conv1D

    assert products(wb.load(Conv1D(12, 4), example="2x5x4")) == [("linear", 10, 4, 12, 1)]


def test_csv_keeps_a_models_text_from_becoming_a_formula():
    net = nn.Sequential()
    net.add_module("=1+1", nn.Linear(4, 3))
    with wb.trace(wb.load(net, example="2x4")).save_csv("gemms.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["kind", "M", "K", "N", "count", "FLOPs", "modules"],
            ["linear", "2", "4", "3", "1", "48", "'=1+1"],
        ]
