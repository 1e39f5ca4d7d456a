"""Graphs that TensorRT refuses, each at its node named bad."""

from functools import partial

from support.graphs import noise, open_text

_TEXTS = {
    "if_ranks": """(float[N,1] x) => (float[?] y) <int64[1] first = {0}, int64 one = {1}, int64 zero = {0}> {
        s = Shape(x) n = Gather(s, zero) single = Equal(n, one) [bad] t = If(single) <
            then_branch = a () => (float[1] p) { p = Squeeze(x, first) },
            else_branch = b () => (float[N,1] q) { q = Identity(x) }> y = Relu(t) }""",
    "uint8": """(float[2,4] x) => (float[4,2] y) {
        m = Abs(x) [bad] a = Cast<to = 2>(m) b = Transpose(a) y = Cast<to = 1>(b) }""",
    "antialias": """(float[N,2,9,8] x) => (float[N,2,4,3] y) <int64[2] s = {4, 3}> {
        [bad] y = Resize<antialias = 1, mode = "linear", axes = [2, 3]>(x, "", "", s) }""",
    "det_in_a_branch": """(float[2,2] x, bool c) => (float y) { [choose] y = If(c) <
        then_branch = a () => (float p) { [bad] p = Det(x) },
        else_branch = b () => (float q) { q = ReduceSum<keepdims = 0>(x) }> }""",
    "non_zero": "(float[4] x) => (int64[1,?] y) { [bad] y = NonZero(x) }",
    "roi_align": "(float[1,1,8,8] x, float[1,4] r, int64[1] b) => (float[1,1,1,1] y) { [bad] y = RoiAlign(x, r, b) }",
    "scatter_add": """(float[4] x, float[3] u) => (float[4] y) <int64[3] at = {0, 2, 0}> {
        [bad] y = ScatterElements<reduction = "add">(x, at, u) }""",
    "mixed_types": "(float[4] x, float16[4] h) => (float[4] y) { [bad] y = Add(x, h) }",
    "suppression": """(float[1,4,4] b, float[1,1,4] s) => (int64[?,3] y) <int64[1] most = {2}> {
        [bad] y = NonMaxSuppression(b, s, most) }""",
    "top_k": """(float[5000] x) => (float[4000] y) <int64[1] k = {4000}> {
        a = Neg(x) [bad] t, i = TopK(a, k) y = Abs(t) }""",
    "int16": "(int16[2] x) => (float[2] y) { [bad] a = Neg(x) y = Cast<to = 1>(a) }",
}
_ATTENTION = (
    "(float[1,2,8,16] q, float[1,2,8,16] k, float[1,2,8,16] v) => (float[1,2,8,16] y) { [bad] y = Attention(q, k, v) }"
)

REFUSED = {name: partial(open_text, text) for name, text in _TEXTS.items()} | {
    "attention": partial(open_text, _ATTENTION, opset=23),
    "plugin": partial(open_text, "(float[4] x) => (float[4] y) { [bad] y = mine.Op(x) }", imports=', "mine": 1'),
    "channels": partial(
        open_text, "(float[1,C,4,4] x) => (float[1,1,4,4] y) { [bad] y = Conv(x, w) }", w=noise(1, 3, 1, 1)
    ),
}
