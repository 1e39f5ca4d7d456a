import numpy as np
import pytest

import workbench as wb
from support.graphs import noise, open_proto, open_text, parse
from support.runners import compare_arrays


def test_the_plot_names_what_ran(classifier, classifier_graph):
    result = wb.compare(classifier, classifier_graph.apply(wb.edits.RemoveNode("Relu")))
    values, _ = wb.plot_differences(result, kind="lines").axes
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


@pytest.mark.parametrize(
    ("name", "shape", "kind"),
    [
        ("image", (2, 3, 20, 30), "image"),
        ("depth", (1, 40, 40), "image"),
        ("picture", (1, 20, 30, 3), "image"),
        ("logits", (4, 1000), "top-k"),
        ("logits", (2, 9, 500), "top-k"),
        ("audio", (1, 16000), "lines"),
        ("y", (1, 2, 48000), "lines"),
        ("y", (), "lines"),
    ],
)
def test_each_tensor_gets_its_picture_and_every_other_that_fits(name, shape, kind):
    reference = np.asarray(np.random.default_rng(0).normal(size=shape), np.float32)
    broken = np.array(reference * 1.1)
    broken.flat[0] = np.nan
    for candidate in (reference, broken):
        result = compare_arrays(reference, candidate, name)
        view = wb.plot_differences(result).view
        assert view.kind == kind
        for other in view.kinds:
            assert wb.plot_differences(result, kind=other)._repr_png_()


def test_an_image_opens_at_the_worst_channel_and_takes_any_other():
    reference = noise(3, 8, 600, 10)
    candidate = reference.copy()
    candidate[2, 5, 301, 4] += 7
    result = compare_arrays(reference, candidate)
    figure = wb.plot_differences(result)
    assert (figure.view.batch, figure.view.channel) == (2, 5)
    assert figure.axes[2].images[0].get_array().max() == pytest.approx(7)
    np.testing.assert_array_equal(
        wb.plot_differences(result, batch=1, channel=0).axes[0].images[0].get_array(), reference[1, 0]
    )
    with pytest.raises(wb.InputError, match="0 to 7"):
        wb.plot_differences(result, channel=8)
