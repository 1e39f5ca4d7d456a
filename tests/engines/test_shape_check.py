import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text
from workbench.graphs.graph import ir_of
from workbench.graphs.shapes.exact import exact_shape, may_drop_a_window
from workbench.graphs.shapes.rules import TensorFacts

PADDED = "<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>"
POOL = f"(float[1,2,SIZE] x) => (float[1,2,1] y) {{ [pool] p = MaxPool{PADDED}(x) y = GlobalAveragePool(p) }}"


def lengths(*sizes):
    return {"x": tuple((1, 2, size) for size in sizes)}


def refusal(graph, **options):
    with pytest.raises(wb.BuildError) as caught:
        wb.build(graph, "a.engine", **options)
    assert caught.value.findings[0].code == "shape-differs"
    return caught.value.findings[0]


def test_pooled_sizes_are_those_of_pytorch():
    for kernel, stride, pad, dilation in itertools.product((1, 2, 3), (1, 2, 3), (0, 1), (1, 2)):
        if 2 * pad > kernel:
            continue
        window = f"kernel_shape=[{kernel}], strides=[{stride}], pads=[{pad},{pad}], dilations=[{dilation}]"
        model = ir_of(
            open_text(f"(float[1,1,L] x) => (float[1,1,?] y) {{ y = MaxPool<{window}, ceil_mode=1>(x) }}")
        ).model
        drops = False
        for size in range(5, 9):
            true = torch.max_pool1d(torch.zeros(1, 1, size), kernel, stride, pad, dilation, ceil_mode=True).shape
            assert exact_shape(model, model.graph[0], [TensorFacts(shape=(1, 1, size))]) == list(true)
            drops |= true[2] <= np.ceil((size + 2 * pad - dilation * (kernel - 1) - 1) / stride)
        assert may_drop_a_window(model.graph[0]) == drops


@needs_tensorrt
def test_an_extra_window_behind_a_mean_fails_the_build_and_is_a_blocker():
    class Stem(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = nn.MaxPool2d(2, stride=2, padding=1, ceil_mode=True)

        def forward(self, image):
            return self.pool(image).mean((2, 3))

    graph = wb.export(wb.load(Stem().eval(), example=torch.randn(1, 2, 7, 7)))
    finding = refusal(graph)
    assert (finding.op_type, finding.module, finding.source.file) == ("MaxPool", "pool", __file__)
    assert "[1, 2, 5, 5], but in the graph it has [1, 2, 4, 4]" in finding.message
    assert not list(Path().glob("*engine*"))
    assert [(item.code, item.node) for item in wb.diagnose(graph).findings] == [("shape-differs", finding.node)]


@needs_tensorrt
@pytest.mark.parametrize(("sizes", "at"), [((3, 8, 8), 3), ((4, 8, 9), 9), ((4, 8, 16), 9)])
def test_a_size_at_an_end_or_inside_of_the_profile_is_found(sizes, at):
    assert f"when x is [1, 2, {at}]" in refusal(open_text(POOL), shapes=lengths(*sizes)).message


@needs_tensorrt
def test_sizes_that_the_graph_does_not_take_are_passed_over():
    even_only = POOL.replace("{ [pool]", "<int64[4] s = {1,2,-1,2}> { r = Reshape(x, s) [pool]")
    graph = open_text(even_only.replace("y) <", "y, float[1,2,?,2] r) <"))
    assert wb.build(graph, "a.engine", shapes=lengths(4, 8, 16)).path.exists()


@needs_tensorrt
def test_a_stale_annotation_neither_fails_a_build_nor_hides_a_difference():
    text = POOL.replace("{ [pool]", "<float[1,2,5] a, float[1,2,5] p> { a = Relu(x) [pool]").replace("1>(x)", "1>(a)")
    assert refusal(open_text(text.replace("SIZE", "7"))).node == "pool"
    assert wb.build(open_text(text.replace("SIZE", "12")), "a.engine").path.exists()


@needs_tensorrt
@pytest.mark.parametrize(
    "body",
    [
        # The parser refuses the MatMul, for the pooling's fault.
        f"{{ [bad] p = AveragePool{PADDED[:-1]}, count_include_pad=1>(x) f = Flatten(p) y = MatMul(f, w) }}",
        f"""{{ y = If(c) <then_branch = t () => (float[] u) {{ [bad] p = MaxPool{PADDED}(x) u = GlobalMaxPool(p) }},
                          else_branch = e () => (float[] v) {{ v = GlobalMaxPool(x) }}> }}""",
        "<int64[0] axes = {}> { [bad] y = Squeeze(x, axes) }",
    ],
)
def test_other_nodes_and_places_are_named(body):
    weights = {"w": noise(8, 3)} if "MatMul" in body else {}
    assert refusal(open_text(f"(float[1,2,7] x, bool c) => (float[] y) {body}", **weights)).node == "bad"


@needs_tensorrt
def test_an_engine_whose_shapes_were_never_compared_is_built_again_if_they_may_differ():
    def is_reused_without_the_mark(text):
        graph, record = open_text(text.replace("SIZE", "8")), Path("a.engine.json")
        wb.build(graph, "a.engine")
        fields = json.loads(record.read_text())
        assert fields.pop("shapes_compared")
        record.write_text(json.dumps(fields))
        return wb.build(graph, "a.engine").reused

    assert not is_reused_without_the_mark(POOL)
    assert wb.build(open_text(POOL.replace("SIZE", "8")), "a.engine").reused
    assert is_reused_without_the_mark(POOL.replace("pads=[1,1], ", ""))
