import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import noise, open_text, parse, run

MATMUL = "(float[2, 32] x) => (float[2, 32] y) { [product] y = MatMul(x, weight) }"


def save_with_weights_file(path, weight):
    onnx.save(parse(MATMUL, weight=weight), path, save_as_external_data=True, location="weights.bin")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"hello\n", "is a text file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(20), "is a PNG image"),
        (b"\n<!DOCTYPE html><html>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (bytes(range(255, 0, -1)), "unknown kind"),
        (b"PK\x03\x04" + bytes(50), "cut short"),
    ],
)
def test_the_wrong_kind_of_file_gets_one_sentence_with_the_cause(content, cause):
    Path("model.onnx").write_bytes(content)
    with pytest.raises(wb.LoadError, match=cause) as caught:
        wb.load("model.onnx")
    assert str(caught.value).startswith("model.onnx ")
    assert "\n" not in str(caught.value)


def test_a_file_cut_at_any_byte_is_refused():
    whole = parse("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }").SerializeToString()
    for length in range(1, len(whole)):
        Path("cut.onnx").write_bytes(whole[:length])
        with pytest.raises(wb.LoadError, match="cut short"):
            wb.load("cut.onnx")


def test_a_missing_file_suggests_its_neighbour(chain):
    chain.save("encoder.onnx")
    with pytest.raises(wb.LoadError, match=r"no file .*encodr.onnx; did you mean 'encoder.onnx'"):
        wb.load("encodr.onnx")


@pytest.mark.parametrize("typed", ["Model.ONNX", " Model.ONNX\n", '"Model.ONNX"', "~/Model.ONNX"])
def test_paths_work_as_people_paste_them(typed, chain, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    chain.save("Model.ONNX")
    assert len(wb.load(typed).nodes) == 3


def test_unnamed_and_duplicate_nodes_get_names_of_their_own():
    graph = open_text("(float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) [layer] c = Abs(b) [layer] y = Neg(c) }")
    assert [node.name for node in graph.nodes] == ["Neg", "Neg_1", "layer", "layer_1"]
    assert "layer to layer_1" in graph.findings[0].message
    assert run(graph, x=np.float32([1, -2]))["y"].tolist() == [-1, -2]


def test_unsorted_nodes_are_sorted_and_shapes_filled_in():
    graph = open_text("(float[3] x) => (float[3] y) { [last] y = Neg(a) [first] a = Abs(x) }")
    assert [node.name for node in graph.nodes] == ["first", "last"]
    assert graph.node("first").outputs[0].shape == (3,)


@pytest.mark.parametrize(
    ("body", "cause"),
    [("y = Add(x, ghost)", "nothing defines"), ("a = Add(x, y) y = Neg(a)", "cycle"), ("a = Neg(x)", "its output 'y'")],
)
def test_a_broken_graph_is_refused(body, cause):
    with pytest.raises(wb.LoadError, match=cause):
        open_text(f"(float[2] x) => (float[2] y) {{ {body} }}")


def test_a_weights_file_is_found_after_a_change_of_folder(tmp_path, monkeypatch):
    save_with_weights_file("model.onnx", noise(32, 32))
    graph = wb.load("model.onnx")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    np.testing.assert_allclose(run(graph, x=noise(2, 32))["y"], noise(2, 32) @ noise(32, 32), atol=1e-5)


def test_a_missing_or_short_weights_file_is_named():
    save_with_weights_file("model.onnx", noise(32, 32))
    os.truncate("weights.bin", 100)
    with pytest.raises(wb.LoadError, match=r"weights.bin.* is cut short"):
        wb.load("model.onnx")
    Path("weights.bin").unlink()
    with pytest.raises(wb.LoadError, match=r"weights.bin, which is missing"):
        wb.load("model.onnx")


def test_weights_outside_the_folder_are_refused():
    Path("inner").mkdir()
    save_with_weights_file("inner/model.onnx", noise(32, 32))
    Path("inner/weights.bin").rename("outside.bin")
    Path("inner/weights.bin").symlink_to("../outside.bin")
    with pytest.raises(wb.LoadError, match="outside its own folder"):
        wb.load("inner/model.onnx")
