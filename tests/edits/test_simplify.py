"""Each of these is a way in which some simplifier changes a model's results."""

import numpy as np
import onnx
import pytest

import workbench as wb
from support.graphs import BRANCHES, FUNCTION, assert_same, noise, open_proto, open_text, ops, parse, run, run_file
from workbench.edits import FoldConstants, MergeDuplicates, RemoveDeadNodes, RepairShapes, Simplify

X = noise(2, 4)
PLAIN = "(float[2, 4] x) => (float[2, 4] y)"
FREE = "(float[N, 4] x) => (float[?, ?] y)"
MEAN = """(float[N, 4] x) => (float[4] y) <int64[1] first = {0}, float[1, 4] hidden> {
    hidden = Tanh(x) dims = Shape(hidden) rows = Gather(dims, first) count = Cast<to = 1>(rows)
    total = ReduceSum<keepdims = 0>(hidden, first) y = Div(total, count) }"""

# The model, options for parsing it, inputs, and the operators that are left.
CASES = {
    "unnamed and unsorted nodes": (PLAIN + "{ y = Neg(b) a = Tanh(x) b = Identity(a) }", {}, {"x": X}, "Tanh Neg"),
    "shared weight": (
        PLAIN + "<float[4] w = {1, 2, 3, 4}> { n = Neg(w) a = Mul(x, n) y = Add(a, w) }",
        {},
        {"x": X},
        "Mul Add",
    ),
    "typed fields": (
        PLAIN + "<float gain = {0.375}, float16[1] h = {15360}> { c = Cast<to = 1>(h) g = Add(c, gain) y = Mul(x, g) }",
        {},
        {"x": X},
        "Mul",
    ),
    "overridable default": (
        "(float[2, 4] x, float[1] t = {2}) => (float[2, 4] y) { g = Reciprocal(t) y = Mul(x, g) }",
        {},
        {"x": X, "t": np.float32([0.25])},
        "Reciprocal Mul",
    ),
    "overridable shape": (
        "(float[2, 4] x, int64[2] s = {2, 4}) => (int64[2] y) { r = Reshape(x, s) y = Shape(r) }",
        {},
        {"x": X, "s": np.int64([8, 1])},
        "Reshape Shape",
    ),
    "IR 3": (
        "(float[2, 4] x, float[3, 4] w) => (float[2, 3] y) { t = Transpose(w) y = MatMul(x, t) }",
        {"opset": 8, "ir_version": 3, "w": noise(3, 4)},
        {"x": X},
        "MatMul",
    ),
    "values read only in a branch": (BRANCHES, {}, {"x": noise(2), "flag": np.array(True)}, "Tanh If Mul Relu Neg"),
    "local function": (
        FUNCTION,
        {"imports": ', "local": 1'},
        {"x": noise(2)},
        "Shift Shift Constant Sqrt Constant Mul Add",
    ),
    "stale annotation": (MEAN, {}, {"x": noise(3, 4)}, "Tanh Shape Gather Cast ReduceSum Div"),
    "axes that only share a name": (
        "(float[N] a, float[N] b) => (int64[2] y) { p = Shape(a) q = Shape(b) y = Concat<axis = 0>(p, q) }",
        {},
        {"a": noise(2), "b": noise(3)},
        "Shape Shape Concat",
    ),
    "batch baked into a Reshape": (
        "(float[N, 2, 2] x) => (float[N, 4] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }",
        {},
        {"x": noise(1, 2, 2)},
        "Reshape",
    ),
    "two names for one result": (
        "(float[2, 4] x, float[1] idle) => (float[2, 4] y, float[2, 4] z) { y = Tanh(x) z = Tanh(x) }",
        {},
        {"x": X, "idle": noise(1)},
        "Tanh Identity",
    ),
    "quantized weights": (
        PLAIN + "<int8[4] q = {1, 2, 3, 4}, float s = {0.5}> { w = DequantizeLinear(q, s) y = Mul(x, w) }",
        {},
        {"x": X},
        "DequantizeLinear Mul",
    ),
    "tiny epsilon": (PLAIN + "<float e = {1e-10}> { a = Add(x, e) y = Log(a) }", {}, {"x": X * 0}, "Add Log"),
    "negative zero": (
        PLAIN + "<float z = {0}> { a = Add(x, z) y = Reciprocal(a) }",
        {},
        {"x": X * 0},
        "Add Reciprocal",
    ),
    "a one that broadcasts": (
        "(float[4] x) => (float[1, 4] y) <float[1, 1] one = {1}> { y = Mul(x, one) }",
        {},
        {"x": noise(4)},
        "Mul",
    ),
    "a cast that rounds": (PLAIN + "{ a = Cast<to = 7>(x) y = Cast<to = 1>(a) }", {}, {"x": X}, "Cast Cast"),
    "an old Softmax": (
        "(float[2, 2, 2] x) => (float[2, 2, 2] y) { s = Softmax<axis = 1>(w) y = Add(x, s) }",
        {"opset": 11, "w": noise(2, 2, 2)},
        {"x": noise(2, 2, 2)},
        "Add",
    ),
    "pooling that rounds up": (
        "(float[1, 1, 2] x) => (int64[3] y) {"
        "p = MaxPool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x) y = Shape(p) }",
        {},
        {"x": noise(1, 1, 2)},
        "MaxPool Shape",
    ),
    "a loop that grows its value": (
        """(float[1] x) => (float[?] y) <int64 n = {3}, bool go = {1}> { y = Loop(n, go, x) <
        body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
            d = Identity(c) s = Shape(v) f = Cast<to = 1>(s) w = Concat<axis = 0>(v, f) }> }""",
        {},
        {"x": noise(1)},
        "Loop Identity Shape Cast Concat",
    ),
    "a body that hides an outer name": (
        """(float[1] x) => (float[1] y) <int64 n = {2}, bool go = {1}> { alias = Identity(x) y = Loop(n, go, x) <
        body = b (int64 i, bool c, float[1] x) => (bool d, float[1] w) { d = Identity(c) w = Add(x, alias) }> }""",
        {},
        {"x": noise(1)},
        "Loop Identity Add",
    ),
    "division by zero in a branch that never runs": (
        """(int64[1] x, bool flag) => (int64[1] y) <int64[1] one = {1}> { y = If(flag) <
        then_branch = a () => (int64[1] p) { p = Neg(x) },
        else_branch = b () => (int64[1] q) { zero = Sub(one, one) r = Mod(one, zero) q = Add(x, r) }> }""",
        {},
        {"x": np.int64([3]), "flag": np.array(True)},
        "If Neg Sub Mod Add",
    ),
    "strings and sequences": (
        """(int64[1] x) => (string[1] y, float[1] z) <string[2] names = {"a", "b"}, float[1] w = {2}, int64 at = {0}> {
        same = Identity(names) y = Gather(same, x) s = SequenceConstruct(w, w) z = SequenceAt(s, at) }""",
        {},
        {"x": np.int64([1])},
        "Gather SequenceConstruct SequenceAt",
    ),
    "operators that only ONNX Runtime has": (
        PLAIN
        + """<float[4] w = {1, 2, 3, 4}> { g = com.microsoft.Gelu(w) a = Identity(x)
        y = SimplifiedLayerNormalization(a, g) }""",
        {"imports": ', "com.microsoft": 1'},
        {"x": X},
        "Gelu SimplifiedLayerNormalization",
    ),
    "a branch that always runs": (
        FREE
        + """<int64 one = {1}, int64 four = {4}> { s = Shape(x) w = Gather(s, one) c = Equal(w, four) y = If(c) <
        then_branch = a () => (float[?, ?] p) <float k = {3}> { p = Mul(x, k) },
        else_branch = b () => (float[?, ?] q) { q = Neg(x) }> }""",
        {},
        {"x": X},
        "Mul",
    ),
    "a computed target that only copies": (
        """(float[N, L, 4] x) => (float[N, L, 2, 2] y) <int64[2] tail = {2, 2}> {
        s = Shape<end = 2>(x) t = Concat<axis = 0>(s, tail) y = Reshape<allowzero = 1>(x, t) }""",
        {},
        {"x": noise(3, 0, 4)},
        "Reshape",
    ),
    "transposes that cancel": (
        PLAIN + "{ a = Transpose<perm = [1, 0]>(x) b = Transpose<perm = [1, 0]>(a) d = Dropout(b) y = Abs(d) }",
        {},
        {"x": X},
        "Abs",
    ),
}


def interface(model):
    listed = [value for value in model.graph.input if model.ir_version >= 4 or value.name == "x"]
    return [(value.name, value.type.tensor_type.elem_type) for value in (*listed, *model.graph.output)]


@pytest.mark.parametrize("case", CASES)
def test_results_and_interface_stay_bit_for_bit(case):
    text, options, inputs, left = CASES[case]
    model = parse(text, **options)
    onnx.helper.set_model_props(model, {"labels": "north,south"})
    onnx.save(model, "original.onnx")
    graph, expected = wb.load("original.onnx"), run_file("original.onnx", **inputs)
    for edit in (RemoveDeadNodes(), FoldConstants(), MergeDuplicates(), RepairShapes(), Simplify()):
        edited = graph.apply(edit)
        saved = onnx.load(edited.save("edited.onnx"))
        assert_same(expected, run_file("edited.onnx", **inputs))
        assert (interface(saved), saved.metadata_props[0].value) == (interface(model), "north,south")
        assert edited.findings == ()
    assert ops(edited) == left.split()
    if "Runtime" not in case:
        onnx.checker.check_model(saved, full_check=True)


def test_duplicate_names_are_no_obstacle():
    graph = open_text(PLAIN + "{ [layer] a = Tanh(x) [layer] y = Neg(a) }").apply(Simplify())
    np.testing.assert_allclose(run(graph, x=X)["y"], -np.tanh(X), rtol=1e-6)


def test_random_nodes_are_neither_folded_nor_merged():
    body = (
        "<float half = {0.5}, bool on = {1}> { a = RandomUniform<shape = [2, 4]>() b = RandomUniform<shape = [2, 4]>()"
    )
    graph = open_text(PLAIN + body + " c = Dropout(w, half, on) y = Sum(x, a, b, c) }", w=X).apply(Simplify())
    assert ops(graph) == ["RandomUniform", "RandomUniform", "Dropout", "Sum"]


@pytest.mark.parametrize(
    ("body", "weight"),
    [
        ("<int64[2] r = {256, 256}> { big = Tile(w, r) y = Mul(big, x) }", noise(4, 4)),
        ("{ big = Cast<to = 1>(w) y = Mul(big, x) }", noise(64, 64).astype(np.float16)),
        ("{ big = Transpose(w) a = Mul(big, x) y = Add(a, w) }", noise(64, 64)),
    ],
)
def test_the_file_does_not_grow_unless_that_is_allowed(body, weight):
    model = parse("(float[1] x) => (float[?, ?] y)" + body, w=weight)
    graph = open_proto(model)
    simple = graph.apply(Simplify())
    assert simple.save("simple.onnx").stat().st_size < model.ByteSize() + 50
    assert "1 node stayed unfolded" in str(simple.findings)
    assert len(graph.apply(Simplify(max_growth=10**7)).nodes) == len(graph.nodes) - 1


def test_a_large_transposed_weight_is_folded():
    graph = open_text("(float[1, 64] x) => (float[1, 32] y) { t = Transpose(w) y = MatMul(x, t) }", w=noise(32, 64))
    simple = graph.apply(Simplify())
    assert ops(simple) == ["MatMul"]
    assert_same(run(graph, x=noise(1, 64)), run(simple, x=noise(1, 64)))


def test_a_stale_annotation_is_repaired():
    graph = open_text(MEAN)
    assert (graph.tensor("hidden").shape, graph.apply(RepairShapes()).tensor("hidden").shape) == ((1, 4), ("N", 4))


def test_folding_that_would_expose_a_branch_that_cannot_run_is_left_out():
    graph = open_text(
        """(float[2, 4] x, bool flag) => (float[?, ?] y) <float[1] three = {3}> { idle = Abs(x) y = If(flag) <
        then_branch = a () => (float[?, ?] p) { p = Neg(x) },
        else_branch = b () => (float[?, ?] q) {
            f = Floor(three) s = Cast<to = 7>(f) z = ConstantOfShape(s) q = Add(x, z) }> }"""
    )
    simple = graph.apply(Simplify())
    assert ("Abs" in ops(simple), "Only dead nodes" in str(simple.findings)) == (False, True)
    np.testing.assert_array_equal(run(simple, x=X, flag=np.array(True))["y"], -X)
