import numpy as np
import pytest
import torch

import workbench as wb
from support.cli import report_of
from support.graphs import BRANCHES, open_text


def test_a_feature_map_is_that_of_pytorch_on_the_example(stack, stack_graph):
    image = wb.tensor_values(stack_graph, "image")
    result = wb.tensor_values(stack_graph, stack_graph.outline().block("stem").outputs[0])
    expected = stack.module.stem(torch.tensor(image.values)).detach().numpy()
    np.testing.assert_allclose(result.values, expected, atol=1e-5)
    assert result.statistics["max"] == pytest.approx(expected.max(), abs=1e-5)
    assert result.origin.endswith("on the example")
    (picture,) = [image for axes in wb.plot_values(result).axes for image in axes.images]
    np.testing.assert_allclose(picture.get_array()[:4, 5:9], expected[0, 1], atol=1e-5)


def test_given_inputs_are_used_and_half_precision_is_called_simulated():
    graph = open_text("(float[3] x) => (float[3] y) { a = Exp(x) y = Neg(a) }").apply(wb.edits.ConvertPrecision())
    result = wb.tensor_values(graph, "a", inputs={"x": np.array([0, 0, 12], np.float32)})
    assert (result.statistics["non-finite"], result.statistics["mean"]) == (1, 1)
    assert "simulated" in result.origin


@pytest.mark.parametrize(
    "shape", [(5,), (2, 5), (1, 1, 9), (1, 4, 9), (1, 6, 6, 3), (1, 9, 1, 1), (1, 9, 1, 4), (1, 2, 3, 4, 5)]
)
def test_any_shape_is_plotted(shape):
    sizes = ", ".join(map(str, shape))
    result = wb.tensor_values(open_text(f"(float[{sizes}] x) => (float[{sizes}] y) {{ y = Log(x) }}"), "y")
    has_picture = any(axes.images for axes in wb.plot_values(result).axes)
    assert has_picture == (sum(size > 1 for size in shape[1:]) > 1)


def test_a_tensor_in_a_branch_is_refused():
    graph = open_text(BRANCHES)
    with pytest.raises(wb.InputError, match="no single value"):
        wb.tensor_values(graph, graph.node("clip").outputs[0])


def test_inspect_describes_the_values():
    open_text("(float[50] x) => (float[50] y) { a = Relu(x) y = Neg(a) }").save("model.onnx")
    values = report_of("inspect model.onnx --values a")["values"]
    assert (values["shape"], values["min"]) == ([50], 0)
    assert values["max"] > 0
