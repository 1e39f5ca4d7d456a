from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import noise, open_proto, open_text, parse, run, run_file


@pytest.fixture
def weights_everywhere():
    """Weights as an initializer, in a Constant, and inside a branch."""
    model = parse(
        """(float[512] x, bool flag) => (float[512] y) {
            constant = Constant <value = float[1] {0}> ()
            a = Add(x, outer)
            b = Add(a, constant)
            y = If(flag) <
                then_branch = yes () => (float[512] c) { c = Add(b, inner) },
                else_branch = no () => (float[512] d) { d = Neg(b) }
            >
        }""",
        outer=noise(512, seed=1),
    )
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(noise(512, seed=2)))
    model.graph.node[3].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(noise(512, seed=3), "inner"))
    return open_proto(model)


@pytest.mark.parametrize("external_data", [False, True])
def test_saving_keeps_every_weight(weights_everywhere, external_data):
    path = weights_everywhere.save("new/model.onnx", external_data=external_data)
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"][: 1 + external_data]
    inputs = {"x": noise(512), "flag": np.array(True)}
    expected = sum(noise(512, seed=seed) for seed in range(4))
    np.testing.assert_allclose(run_file(path, **inputs)["y"], expected, atol=1e-6)
    np.testing.assert_allclose(run(wb.load(path), **inputs)["y"], expected, atol=1e-6)


def test_saving_over_the_opened_files_leaves_the_older_graph_right():
    text = "(float[512] x) => (float[512] y) { [one] a = Add(x, first) [two] y = Add(a, second) }"
    open_text(text, first=noise(512, seed=1), second=noise(512, seed=2)).save("model.onnx", external_data=True)
    older = wb.load("model.onnx")
    older.apply(wb.edits.RemoveNode("one")).save("model.onnx")
    zeros = np.zeros(512, np.float32)
    np.testing.assert_array_equal(run_file("model.onnx", x=zeros)["y"], noise(512, seed=2))
    np.testing.assert_array_equal(run(older, x=zeros)["y"], noise(512, seed=1) + noise(512, seed=2))


def test_saving_to_an_impossible_place_says_why(chain):
    Path("file").touch()
    with pytest.raises(wb.InputError, match="file is a file"):
        chain.save("file/model.onnx")
    with pytest.raises(wb.InputError, match="is a folder"):
        chain.save(Path.cwd())


def test_the_preview_has_shapes_and_no_weights(weights_everywhere):
    preview = weights_everywhere.preview()
    assert not any(noise(512, seed=seed)[:2].tobytes() in preview for seed in (1, 2, 3))
    assert len(preview) < 1024
    assert list(onnx.load_model_from_string(preview).graph.initializer[0].dims) == [512]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("relu", ["Relu", "block/Relu", "block/Relu_1"]),
        ("block.conv?", ["block.conv1/Conv", "block.conv2/Conv"]),
        ("head", ["head/Gemm"]),
        ("nothing", []),
    ],
)
def test_find(classifier_graph, query, names):
    assert [node.name for node in classifier_graph.find(query)] == names


def test_find_by_parent_module_and_source_line(classifier_graph):
    assert len(classifier_graph.find("block")) == 6
    line = classifier_graph.node("block/Add").source
    assert [node.op_type for node in classifier_graph.find(str(line))] == ["Add", "Relu"]


def test_names_stay_text_in_a_notebook():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "<img src=x>"
    html = open_proto(model)._repr_html_()
    assert "<img" not in html
    assert "&lt;img" in html
