"""The fix dense, held to the graph with NonZero when some, all and none of the elements are selected."""

import numpy as np
import pytest

import workbench as wb
from support.graphs import noise, open_text, ops, parse
from support.lowering import assert_lowered

CONSTANTS = {
    **{name: np.array([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "all": -1}.items()},
    "first": np.array(0),
    "step": np.array(1),
    "nought": np.array(0, np.float32),
    "w": noise(4, 4),
    "pairs": np.array([-1, 2]),
    "table": noise(3, 4),
    "overlap": np.array([0.3], np.float32),
    "most": np.array([100]),
}
# `rows` are the rows of x whose first element is positive, and `at` says where they are.
SELECTION = """
    column = Gather<axis=1>(x, first)  mask = Greater(column, nought)
    [bad] places = NonZero(mask)  at = Transpose(places)  rows = GatherND(x, at)
"""
BODIES = {
    "written back": "a = MatMul(rows, w)  b = Softmax(a)  y = ScatterND(x, at, b)",
    "added": 'y = ScatterND<reduction="add">(x, at, rows)',
    "no nan from the padding": "a = Gather<axis=1>(rows, zero) b = Log(a) c = ReduceSum(b)  y = Add(x, c)",
    "reductions": "a = ReduceMax(rows, zero)  b = ReduceMin(rows)  c = Max(x, a)  y = Min(c, b)",
    "attention among them": "t = Transpose(rows) s = MatMul(rows, t) p = Softmax(s) a = MatMul(p, rows) "
    "y = ScatterND(x, at, a)",
    "count": "n = Size(rows)  f = Cast<to=1>(n)  y = Add(x, f)",
    "positions": "s = Shape(rows) n = Gather(s, first) r = Range(first, n, step) f = Cast<to=1>(r) "
    "u = Unsqueeze(f, one) a = Add(rows, u)  y = ScatterND(x, at, a)",
    "reshaped": "a = Reshape(rows, pairs) b = CumSum(a, first) s = Shape(rows) c = Reshape<allowzero=1>(b, s) "
    "y = ScatterND(x, at, c)",
    "joined": "a = Concat<axis=0>(rows, table, rows) b = Gather(a, all) c = Slice(a, zero, two, zero) "
    "d = ReduceSum(c, zero) y = Sum(x, b, d)",
    "sorted": "n = Shape<end=1>(rows)  a, i = TopK<axis=0>(rows, n)  y = ScatterND(x, at, a)",
    "selected again": "m = Greater(rows, nought) p = NonZero(m) q = Transpose(p) v = GatherND(rows, q) n = Neg(v) "
    "a = ScatterND(rows, q, n)  y = ScatterND(x, at, a)",
    "compressed": "a = Compress<axis=0>(x, mask)  s = Shape(a)  i = Expand(at, s)  b = Neg(a) "
    "y = ScatterElements(x, i, b)",
    "suppressed": "b = Unsqueeze(rows, zero) c = Gather<axis=2>(b, one) s = Transpose<perm=[0,2,1]>(c) "
    "k = NonMaxSuppression(b, s, most, overlap) i = Gather<axis=1>(k, two) v = GatherND(rows, i) "
    "t = ReduceSum(v, zero) y = Add(x, t)",
}
X = noise(7, 4)


def graph_text(body, output="float[N,4] y"):
    return f"(float[N,4] x) => ({output}) {{ {SELECTION} {body} }}"


@pytest.mark.parametrize("name", BODIES)
def test_the_padded_graph_computes_the_same(name):
    feeds = [{"x": x} for x in (X, abs(X), -abs(X), noise(20, 4, seed=1), abs(X[:1]))]
    model = parse(graph_text(BODIES[name]), **CONSTANTS)
    dense = assert_lowered("dense", model, *feeds, builds=name in ("written back", "joined"))
    assert {"NonZero", "Compress"}.isdisjoint(ops(dense))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Relu(rows)", "whose length depends on the data"),
        ("a = Slice(rows, one, two)  y = ReduceSum(a, zero)", "padding would change"),
        ("a = Transpose(rows) b = Reshape(a, pairs) c = ReduceSum(b, zero) y = Tile(c, pairs)", "padding would change"),
    ],
)
def test_what_padding_would_change_is_refused(body, reason):
    with pytest.raises(wb.EditError, match=reason):
        open_text(graph_text(body, "float[M,4] y"), **CONSTANTS).apply(wb.edits.ApplyFix("dense"))


def test_a_selection_among_thousands_of_rows_is_made_dense_too():
    text = graph_text("n = Neg(rows)  y = ScatterND(x, at, n)").replace("[N,4]", "[3000,4]")
    assert "NonZero" not in ops(assert_lowered("dense", parse(text, **CONSTANTS), {"x": noise(3000, 4)}))
