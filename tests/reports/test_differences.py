import numpy as np

import workbench as wb
from support.graphs import noise, open_proto, open_text, parse


def test_the_plot_names_what_ran(classifier, classifier_graph):
    result = wb.compare(classifier, classifier_graph.apply(wb.edits.RemoveNode("Relu")))
    values, _ = wb.plot_differences(result).axes
    assert [text.get_text().split()[0] for text in values.get_legend().get_texts()] == ["PyTorch", "ONNX"]
    np.testing.assert_array_equal(values.lines[1].get_ydata(), result.output("logits").candidate.ravel())


def test_a_single_outlier_in_a_long_tensor_is_drawn():
    spike = np.zeros(100_000, np.float32)
    spike[54_321] = 7
    text = "(float[100000] x) => (float[100000] y) { y = Add(x, k) }"
    result = wb.compare(open_text(text, k=spike * 0), open_text(text, k=spike), inputs={"x": noise(100_000)})
    segments = wb.plot_differences(result).axes[1].collections[0].get_segments()
    np.testing.assert_allclose(max(segments, key=lambda segment: segment[1][1])[1], [54_321, 7], rtol=1e-6)


def test_odd_names_and_values_still_draw():
    sides = [parse(f"(float[8] x) => (float[8] y) {{ y = {op}(x) }}") for op in ("Abs", "Sqrt", "Flatten")]
    for model in sides:
        model.graph.output[0].name = model.graph.node[0].output[0] = r"$\frac$"
    for candidate in sides[1:]:
        figure = wb.plot_differences(wb.compare(open_proto(sides[0]), open_proto(candidate)))
        assert figure._repr_png_().startswith(b"\x89PNG")
