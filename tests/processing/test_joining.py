"""Prepend and Append, with modules and with graphs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import noise, open_text, run
from workbench.edits import Append, Prepend

WEIGHT = noise(300, 300)
MAIN = "(float[N,300] x) => (float[N,300] y) { [product] y = MatMul(x, w) }"


class Best(nn.Module):
    def forward(self, y):
        return {"best": y.amax(1), "y": y.tanh()}


class FromBytes(nn.Module):
    def forward(self, raw):
        return raw.float().flatten(1) / 255


@pytest.fixture
def main():
    return open_text(MAIN, w=WEIGHT)


def test_modules_go_on_both_sides_and_the_batch_stays_free(main):
    session = wb.Session(main)
    before = wb.load(FromBytes(), example=(torch.randint(256, (2, 100, 3), dtype=torch.uint8),))
    assert session.apply(Prepend(before)).verdict == "match"
    assert session.apply(Append(Best())).verdict == "match"
    raw = np.random.default_rng(0).integers(0, 256, (5, 100, 3), np.uint8)
    result = run(session.graph, raw=raw)
    assert list(result) == ["best", "y"]
    np.testing.assert_allclose(result["best"], (raw.reshape(5, -1) / 255 @ WEIGHT).max(1), atol=1e-3)
    assert [tensor.shape for tensor in session.graph.outputs] == [("N",), ("N", 300)]
    assert session.build("model.engine").path.stat().st_size


def test_a_wrong_change_inside_the_part_is_a_mismatch(main):
    session = wb.Session(main)
    session.apply(Prepend(nn.Tanh()))
    assert session.graph.inputs == main.inputs
    assert session.apply(wb.edits.ChangeOp("op:Tanh", "Softsign")).verdict == "mismatch"


@pytest.mark.parametrize("edit", [Append, Prepend])
def test_graphs_with_the_same_names_and_other_opsets_are_joined(main, edit):
    other = noise(300, 300, seed=1)
    open_text(MAIN.replace("N,", "rows,"), w=other, opset=11).save("other.onnx", external_data=True)
    session = wb.Session(main)
    assert session.apply(edit("other.onnx")).verdict == "match"
    Path("other.onnx.data").unlink()
    session.graph.save("joined.onnx")
    x = noise(3, 300)
    expected = x @ WEIGHT @ other if edit is Append else x @ other @ WEIGHT
    np.testing.assert_allclose(run(wb.load("joined.onnx"), x=x)["y"], expected, atol=1e-2)


def test_a_module_is_stored_as_it_was_and_opens_without_trust(main):
    layer, session = nn.Linear(300, 4), wb.Session(main)
    session.apply(Append(layer))
    x = noise(2, 300)
    expected = list(run(session.graph, x=x).values())
    nn.init.zeros_(layer.weight)
    session.recipe.save("recipe.json")
    session.recipe.save_script("join.py")
    session.save("work")
    main.save("main.onnx")
    subprocess.run([sys.executable, "join.py", "main.onnx", "out.onnx"], check=True)
    reopened = wb.Session.open("work")
    for graph in (wb.Recipe.open("recipe.json").replay(main), wb.load("out.onnx"), reopened.graph):
        np.testing.assert_array_equal(list(run(graph, x=x).values()), expected)
    assert reopened.compare().verdict == session.compare(tolerance=1e-3).verdict == "match"


def test_a_recipe_that_names_code_needs_trust():
    steps = [{"edits": [{"edit": "Append", "part": "mine.py:make"}]}]
    Path("recipe.json").write_text(json.dumps({"format": "onnx-workbench recipe", "version": 1, "steps": steps}))
    with pytest.raises(wb.LoadError, match="runs Python code"):
        wb.Recipe.open("recipe.json")


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("(float[N,7] a) => (float[N,7] b) { b = Neg(a) }", "doesn't fit the output y"),
        ("(float[2,300] a) => (float[2,300] b) { b = Neg(a) }", "takes only a"),
        ("(float[N,300] a, float[N,300] c) => (float[N,300] b) { b = Add(a, c) }", "for each of these"),
        (nn.Linear(7, 7), "doesn't run on y"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(main, part, message):
    with pytest.raises(wb.EditError, match=message):
        main.apply(Append(open_text(part) if isinstance(part, str) else part))
