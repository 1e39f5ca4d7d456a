"""What each call that writes may replace."""

import json
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text
from workbench.edits import RemoveNode, ScaleWeight, SetWeight

PRODUCT = "(float[2,32] x) => (float[2,32] y) { [mix] a = MatMul(x, w) [clip] y = Relu(a) }"
THEIRS = {
    "text": b"import torch\n",
    "table": b"name,label\ncat,1\n",
    "page": b"<!doctype html><title>Mine</title>",
    "notebook": b'{"cells": [], "nbformat": 4}',
}


def product(scale=1):
    return open_text(PRODUCT, w=noise(32, 32) * scale)


def linear():
    return wb.load(torch.nn.Linear(3, 2), example="1x3")


def recipe_with_arrays():
    session = wb.Session(product())
    session.apply(SetWeight("w", noise(32, 32) * 2), check=False)
    return session.recipe


def comparison():
    return wb.compare(product(), product(2), layers=True)


WRITERS = {
    "a.onnx": lambda path, **options: product().save(path, **options),
    "a.json": lambda path, **options: wb.Session(product()).recipe.save(path, **options),
    "a.py": lambda path, **options: recipe_with_arrays().save_script(path, **options),
    "a.html": lambda path, **options: wb.save_report(wb.compare(product(), product()), path, **options),
    "a.csv": lambda path, **options: comparison().save_csv(path, **options),
    "trace.csv": lambda path, **options: wb.trace(linear()).save_csv(path, **options),
    "a.npz": lambda path, **options: wb.save_outputs(product(), path, **options),
    "a.pt": lambda path, **options: wb.export_torchscript(linear(), path, **options),
    "a.pt2": lambda path, **options: wb.export_pt2(linear(), path, **options),
    "a.engine": lambda path, **options: wb.build(product(), path, rebuild=True, **options),
}


def files():
    theirs = [path for path in Path().rglob("*") if not path.parts[0].startswith("tmp")]  # open_text makes those
    return {str(path): path.read_bytes() for path in theirs if path.is_file()}


def refuses(call, name):
    """Assert that a call names a file, and changes none. Returns the error's text."""
    before = files()
    with pytest.raises(wb.InputError, match=name) as caught:
        call()
    assert {finding.code for finding in caught.value.findings} == {"would-overwrite"}
    assert files() == before
    return str(caught.value)


@pytest.mark.parametrize("name", [*list(WRITERS)[:-1], pytest.param("a.engine", marks=needs_tensorrt)])
def test_a_call_replaces_its_own_kind_and_others_only_when_told(name):
    write = WRITERS[name]
    others = dict(THEIRS)
    if name != "a.onnx":
        others["model"] = product().save("other.onnx").read_bytes()
    for content in others.values():
        Path(name).write_bytes(content)
        assert "overwrite=True" in refuses(lambda: write(name), name)
    write(name, overwrite=True)
    assert Path(name).read_bytes() != content
    first = Path(name).stat().st_ino, Path(name).stat().st_mtime_ns
    write(name)
    assert (Path(name).stat().st_ino, Path(name).stat().st_mtime_ns) != first


def test_every_table_is_known_as_ours():
    trace = wb.trace(linear(), arguments=True)
    for table in ("nodes", "functions", "aten", "gemms", "modules"):
        trace.save_csv("a.csv", table=table)
    comparison().save_csv("a.csv", layers=True)
    assert comparison().save_csv("a.csv").read_text().startswith("name,verdict")


def test_an_empty_file_is_replaced_and_a_pipe_is_not():
    Path("a.onnx").touch()
    assert wb.load(product().save("a.onnx")).nodes
    os.mkfifo("pipe")
    with pytest.raises(wb.InputError, match="pipe"):
        product().save("pipe", overwrite=True)


def test_the_files_that_a_model_came_from_stay():
    torch.save(torch.nn.Linear(3, 2).state_dict(), "model.pt")
    model = wb.load(torch.nn.Linear(3, 2), weights="model.pt", example="1x3")
    assert "the checkpoint" in refuses(lambda: wb.export_torchscript(model, "model.pt"), "model.pt")
    wb.export_torchscript(model, "traced.pt")
    os.link("traced.pt", "alias.pt")
    traced = wb.load("traced.pt", trust=True, example="1x3")
    assert "loaded from" in refuses(lambda: wb.export_torchscript(traced, "alias.pt"), "alias.pt")


def test_a_weights_file_stays_if_it_is_not_ours_or_another_model_reads_it():
    Path("a.onnx.data").write_text("mine")
    refuses(lambda: product().save("a.onnx", external_data=True), "a.onnx.data")
    product().save("a.onnx", external_data=True, overwrite=True)
    Path("a.onnx").rename("a.backup")
    assert "a.backup" in refuses(lambda: product(2).save("a.onnx", external_data=True), "a.onnx.data")
    Path("a.backup").unlink()
    product(2).save("a.onnx", external_data=True)  # now it is a leftover of ours
    Path("latest.onnx").symlink_to("a.onnx")
    wb.load("a.onnx").apply(ScaleWeight("w", 2)).save("a.onnx")
    assert not wb.diff(product(4), "a.onnx")


def test_other_side_files_stay():
    np.savez("a.npz", x=noise(3))
    refuses(lambda: recipe_with_arrays().save_script("a.py"), "a.npz")
    product().save("cut/part.onnx")
    refuses(lambda: comparison().save_reproducer("cut"), "part.onnx")
    comparison().save_reproducer("cut", overwrite=True)
    assert comparison().save_reproducer("cut") == Path("cut")


def test_a_file_of_a_newer_version_stays():
    path = wb.Session(product()).recipe.save("a.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    assert "newer" in refuses(lambda: wb.Session(product()).recipe.save(path), "a.json")


@needs_tensorrt
def test_an_engines_record_and_converted_graph_replace_nothing_of_the_persons():
    Path("a.engine.json").write_text('{"labels": []}')
    refuses(lambda: wb.build(product(), "a.engine"), "a.engine.json")
    product().save("in/a.onnx")
    theirs = product(3).save("out/converted/b_fp16.onnx")
    for scale in (1, 2):
        product(scale).save("in/a.onnx")
        product(scale).save("in/b.onnx")
        models = wb.build_folder("in", "out", precision="fp16").models
        assert [model.status for model in models] == ["built", "failed"]
    assert not wb.diff(product(3), theirs)
    assert wb.build_folder("in", "out", precision="fp16", overwrite=True).models[1].status == "built"


def test_work_is_told_apart_by_what_it_holds():
    product().save("encoder/model.onnx")
    product(2).save("decoder/model.onnx")
    wb.Session("encoder/model.onnx").save("work")
    assert "also called model" in refuses(lambda: wb.Session("decoder/model.onnx").save("work"), "session.json")
    wb.Session(product().save("renamed.onnx")).save("work")
    wb.Session("decoder/model.onnx").save("work", overwrite=True)
    assert not wb.diff(wb.Session.open("work").graph, product(2))


def test_models_with_one_name_and_the_same_weights_are_told_apart_and_another_export_is_not():
    code = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x): return x.{}()\n"
    Path("net.py").write_text(code.format("relu"))
    first = wb.Session("net.py:Net", example="2x3")
    first.save("work")
    first.export()
    first.save("work")
    again = wb.Session("net.py:Net", example="2x3")
    again.export(output_names=["scores"])
    again.save("work")
    Path("net.py").write_text(code.format("tanh"))
    refuses(lambda: wb.Session("net.py:Net", example="2x3").save("work"), "another model")


@pytest.mark.parametrize("index", ['{"user": "me"}', '{"format": "onnx-workbench session", "version": 2}', None])
def test_foreign_folders_and_newer_work_are_never_replaced(index):
    product().save("work/original.onnx")
    if index:
        Path("work/session.json").write_text(index)
    assert "overwrite" not in refuses(lambda: wb.Session(product(2)).save("work", overwrite=True), "work")


def test_steps_that_a_save_would_lose_are_kept_as_a_recipe():
    session = wb.Session(product())
    session.apply(RemoveNode("clip"), check=False)
    session.save("work")
    wb.Session(product()).save("work")
    assert len(wb.Session.open("work").history) == 1
    assert not wb.diff(wb.Recipe.open("work/earlier-steps.json").replay(product()), session.graph)
    session.undo()
    session.apply(ScaleWeight("w", 2), check=False)
    for _ in range(2):
        session.save("work")
        wb.Session(product()).save("work")
    backups = [str(wb.Recipe.open(path).steps[0]) for path in sorted(Path("work").glob("earlier-*"), reverse=True)]
    assert backups == ["Remove clip", str(session.history[1])]


def test_where_an_open_file_cannot_be_replaced_a_graph_lets_go_of_its_weights(monkeypatch):
    """A STUB for Windows: replacing a file that this process has open is made to fail."""

    def replace(source, target, real=os.replace):
        if str(Path(target).absolute()) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(13, "Access is denied")
        real(source, target)

    weight = noise(64, 64)
    open_text("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=weight).save("a.onnx", external_data=True)
    graph = wb.load("a.onnx")
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr("workbench.saving.open_files.OPEN_FILES_STAY", True)
    graph.apply(wb.edits.SetWeight("w", 2 * weight)).save("a.onnx")
    assert (graph.tensor("w").values == weight).all()
    assert (wb.load("a.onnx").tensor("w").values == 2 * weight).all()
