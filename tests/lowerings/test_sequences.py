import onnx
import pytest
import torch

import workbench as wb
from support.graphs import noise, open_proto, ops, parse
from support.lowering import assert_lowered
from workbench.edits import ApplyFix

CONSTANTS = "<int64 zero = {0}, int64 two = {2}, int64 last = {-1}, int64[2] cuts = {1, 3}, bool yes = {1}>"
APPENDING = """sizes = Shape(x) count = Gather(sizes, zero) first = Gather(x, zero) start = {start}
    list, end = Loop(count, yes, start, first) <body = step (int64 i, bool go, seq(float[4]) old, float[4] state)
        => (bool more, seq(float[4]) new, float[4] next) {{
            more = Identity(go) row = Gather(x, i) sum = Add(row, state) next = Tanh(sum) {appends} }}>"""
ONCE = APPENDING.format(start="SequenceEmpty()", appends="new = SequenceInsert(old, next)")
TWICE = APPENDING.format(
    start="SequenceConstruct(first)", appends="a = SequenceInsert(old, row) new = SequenceInsert(a, next)"
)
BODIES = {
    "edited": """a = Neg(x) s = SequenceConstruct(x, a) b = Sin(x) t = SequenceInsert(s, b, zero)
        u = SequenceErase(t) [bad] y = ConcatFromSequence<axis = -1>(u)""",
    "last chunk": "s = SplitToSequence(x, two) [bad] y = SequenceAt(s, last)",
    "uneven chunks": "s = SplitToSequence<axis = 1>(x, cuts) [bad] y = SequenceAt(s, last)",
    "rows": "s = SplitToSequence<keepdims = 0>(x) [bad] y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
    "rows side by side": "s = SplitToSequence(x) [bad] y = ConcatFromSequence<axis = 1>(s)",
    "length": "s = SplitToSequence(x, two) [bad] n = SequenceLength(s) f = Cast<to = 1>(n) y = Mul(x, f)",
    "mapped": """a = Neg(x) s = SequenceConstruct(x, a)
        [bad] t = SequenceMap(s, x) <body = each (float[N,4] p, float[N,4] q) => (float[N,4] r) { r = Max(p, q) }>
        y = ConcatFromSequence<axis = 0>(t)""",
    "appended": f"{ONCE} [bad] y = ConcatFromSequence<axis = 0, new_axis = 1>(list)",
    "appended twice": f"{TWICE} [bad] t = ConcatFromSequence<axis = 0, new_axis = 1>(list) y = Add(t, end)",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_sequence_becomes_plain_tensors(name):
    model = parse(f"(float[N,4] x) => (float[?,?] y) {CONSTANTS} {{ {BODIES[name]} }}")
    feeds = [{"x": noise(rows, 4)} for rows in (5, 1, 8)]
    lowered = assert_lowered("sequences", model, *feeds, builds=name in ("last chunk", "appended twice"))
    assert not [op for op in ops(lowered) if "Sequence" in op]


def test_a_sequence_that_is_an_output_is_refused():
    graph = open_proto(parse("(float[4] x) => (seq(float[4]) y) { y = SequenceConstruct(x, x) }"))
    with pytest.raises(wb.EditError, match="has to stay"):
        graph.apply(ApplyFix("sequences"))


def test_lists_that_nested_loops_fill_in_torchscript():
    def table(x):
        rows = []
        for at in range(x.size(0)):
            row = x[at]
            cells = [row[:1]]
            for column in range(row.size(0)):
                cells.append(row[column : column + 1] * column)
            rows.append(torch.cat(cells))
        return torch.stack(rows)

    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}, "opset_version": 13, "dynamo": False}
    torch.onnx.export(torch.jit.script(table), (torch.ones(3, 4),), "table.onnx", **options)
    lowered = assert_lowered("sequences", onnx.load("table.onnx"), {"x": noise(5, 4)}, {"x": noise(1, 4)})
    assert not [op for op in ops(lowered) if "Sequence" in op]
