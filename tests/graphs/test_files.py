"""Large files stay on disk, and what is saved is whole."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import noise, open_proto, open_text, parse, run, run_file
from workbench.edits import RenameTensor, ScaleWeight, Simplify

WEIGHT, X = noise(1500, 1500), noise(1, 1500)


def write(path="model.onnx", weight=WEIGHT, *, external=False):
    model = parse("(float[1, 1500] x) => (float[1, 1500] y) { y = MatMul(x, weight) }", weight=weight)
    Path(f"{path}.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{Path(path).name}.data")


def assert_computes(outputs, weight):
    np.testing.assert_allclose(outputs["y"], X @ weight, atol=1e-3)


def test_inline_weights_are_not_read_on_opening():
    write()
    wb.load("model.onnx")
    tracemalloc.start()
    graph = wb.load("model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < WEIGHT.nbytes / 10
    assert_computes(run(graph, x=X), WEIGHT)


@pytest.mark.parametrize("keep", [0.001, 0.5, 0.9999999])
def test_a_large_file_that_is_cut_short_is_named(keep):
    write(weight=noise(1500, 3000))
    os.truncate("model.onnx", int(Path("model.onnx").stat().st_size * keep))
    with pytest.raises(wb.LoadError, match="cut short"):
        wb.load("model.onnx")


@pytest.mark.parametrize("external", [False, True])
def test_undo_is_right_after_saving_over_the_opened_files(external):
    write(external=external)
    session = wb.Session("model.onnx")
    for factor in (2, 4):
        session.apply(ScaleWeight("weight", 2), check=False)
        session.graph.save("model.onnx")
        assert_computes(run_file("model.onnx", x=X), WEIGHT * factor)
    assert sorted(file.name for file in Path().iterdir()) == ["model.onnx", *["model.onnx.data"] * external]
    assert sum(file.stat().st_size for file in Path().iterdir()) < WEIGHT.nbytes + 1000
    session.undo()
    session.undo()
    assert_computes(run(session.graph, x=X), WEIGHT)


@pytest.mark.parametrize("failing", range(4))
def test_a_save_that_fails_at_any_point_leaves_a_model_with_its_own_weights(monkeypatch, failing):
    write(external=True)
    graph = wb.load("model.onnx")
    # The same results from other bytes, so that a model beside the wrong weights shows.
    edited = graph.apply(ScaleWeight("weight", 2), wb.edits.InsertNode("y", "Mul", inputs=[0.5]))
    replace, calls = Path.replace, iter(range(9))

    def flaky(path, target):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", flaky)
    with pytest.raises(wb.InputError, match="No space"):
        edited.save("model.onnx")
    assert_computes(run_file("model.onnx", x=X), WEIGHT)


@pytest.mark.parametrize("external", [False, True])
def test_another_programs_write_gives_an_error_or_the_old_weights(external):
    write(external=external)
    graph, file = wb.load("model.onnx"), Path("model.onnx.data" if external else "model.onnx")
    before = file.stat()
    with file.open("r+b") as stream:
        stream.write(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(wb.LoadError, match="was changed after it was opened"):
        graph.save("copy.onnx")
    assert not Path("copy.onnx").exists()
    write(external=external)
    graph = wb.load("model.onnx")
    file.unlink()
    write(weight=WEIGHT * 2, external=external)
    assert_computes(run(graph, x=X), WEIGHT)


def test_links_into_a_hub_cache_open():
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    write(external=True)
    for name in ("model.onnx", "model.onnx.data"):
        Path("snapshot", name).symlink_to(Path(name).rename(f"blobs/{len(name)}").absolute())
    assert_computes(run(wb.load("snapshot/model.onnx"), x=X), WEIGHT)


def test_sparse_tensors_stay_sparse():
    model = parse("(float[3] x) => (float[3] y) { a = Add(x, w) b = Identity(a) y = Mul(b, c) }")
    values, places = onnx.numpy_helper.from_array(np.float32([5]), "w"), onnx.numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(sparse := onnx.helper.make_sparse_tensor(values, places, [3]))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    graph = open_proto(model).apply(RenameTensor("w", "shift"))
    assert graph.tensor("shift").values.tolist() == [0, 5, 0]
    for version in (graph, graph.apply(Simplify())):
        saved = onnx.load(version.save("saved.onnx"))
        assert (len(saved.graph.initializer), "shift" in str(saved.graph.sparse_initializer)) == (0, True)
        assert run_file("saved.onnx", x=np.ones(3, np.float32))["y"].tolist() == [0, 30, 0]


def test_maps_survive_an_edit():
    text = """(float[1, 2] x) => (seq(map(int64, float)) y) {
        a = Identity(x) y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(a) }"""
    graph = open_text(text, imports=', "ai.onnx.ml": 3').apply(Simplify())
    assert ([node.op_type for node in graph.nodes], graph.outputs[0].dtype) == (["ZipMap"], "map")
    assert run(graph, x=np.float32([[1, 2]]))["y"] == [{7: 1, 9: 2}]


def test_what_cannot_be_kept_is_reported():
    model = parse("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model.training_info.add()
    assert "training_info" in str(open_proto(model).findings)


def nested(depth):
    body = "{ y0 = Neg(x) }"
    for level in range(depth):
        branches = f"then_branch = a () => (float[1] y{level}) {body}, else_branch = b () => (float[1] z{level})"
        body = f"{{ y{level + 1} = If(flag) <{branches} {{ z{level} = Abs(x) }}> }}"
    return parse(f"(float[1] x, bool flag) => (float[1] y{depth}) {body}")


def test_nesting_has_a_limit():
    assert len(open_proto(nested(12)).apply(Simplify()).nodes) == 25
    with pytest.raises(wb.LoadError, match="past the limit of 24 levels"):
        open_proto(nested(28))


@pytest.mark.parametrize(("last", "limit"), [("Neg", "250,000 nodes"), ("local.F0", "24 levels")])
def test_functions_count_at_each_call(last, limit):
    functions = "".join(
        f'<domain: "local", opset_import: ["": 18, "local": 1]> F{n} (a) => (c) {{ b = {call}(a) c = {call}(b) }}'
        for n, call in enumerate([*(f"local.F{n}" for n in range(1, 20)), last])
    )
    with pytest.raises(wb.LoadError, match=limit):
        open_text("(float[1] x) => (float[1] y) { y = local.F0(x) }" + functions, imports=', "local": 1')


def test_weights_that_an_export_keeps_on_disk_stay_as_they_were():
    import torch

    from workbench.memory import sparing_memory

    layer = torch.nn.Linear(3000, 3000)
    before = layer.weight.detach().numpy().copy()
    with sparing_memory():
        graph = wb.export(wb.load(layer, example="1x3000"))
    layer.weight.data.zero_()
    assert graph.comparison.verdict == "match"
    assert (max(graph.weights, key=lambda item: item.values.size).values == before).all()
