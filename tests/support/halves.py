"""Graphs that go wrong in half precision, and real half precision to hold them against."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from support.graphs import noise, open_text

LOWEST = np.array(np.finfo(np.float32).min)


def resize():
    text = """(float[1,1,5,5] x) => (float[1,1,H,W] y) <float[2] ones = {1, 1}, float[1] zoom = {1.6}> {
        [join] scales = Concat<axis = 0>(ones, zoom, zoom) [grow] y = Resize(x, "", scales) }"""
    return open_text(text), {"x": noise(1, 1, 5, 5)}


def norm():
    text = """(float[N,8] x) => (float[N,8] y) <float two = {2}, int64[1] last = {-1}, float eps = {1e-5}> {
        [square] squares = Pow(x, two) [mean] power = ReduceMean(squares, last) [guard] safe = Add(power, eps)
        [root] rms = Sqrt(safe) [divide] unit = Div(x, rms) [mix] y = MatMul(unit, w) }"""
    return open_text(text, w=noise(8, 8)), {"x": noise(2, 8) * 400}


def mask():
    text = """(float[2,4] scores, bool[2,4] seen) => (float[2,4] y) <float zero = {0}> {
        [mask] bias = Where(seen, zero, lowest) [hide] masked = Add(scores, bias) [weigh] y = Softmax(masked) }"""
    seen = np.array([[True, True, True, False], [False] * 4])
    return open_text(text, lowest=LOWEST), {"scores": noise(2, 4) - 32, "seen": seen}


def epsilon():
    text = "(float[4] x) => (float[4] y) <float tiny = {1e-10}> { [guard] safe = Add(x, tiny) [log] y = Log(safe) }"
    return open_text(text), {"x": np.array([0, 0.25, 1, 4], np.float32)}


def squares():
    text = "(float[2] x) => (float[2] y) { [square] big = Mul(x, x) [root] y = Sqrt(big) }"
    return open_text(text), {"x": np.array([300, 3], np.float32)}


CASES = [resize, norm, mask, epsilon, squares]


def really(graph, inputs):
    """Hold a graph to the full checker, and run it in ONNX's reference evaluator, which computes in its types."""
    model = onnx.load(graph.save("really.onnx"))
    onnx.checker.check_model(model, full_check=True)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)[0]


def result_types(graph):
    return {node.name: node.outputs[0].dtype for node in graph.nodes if node.op_type not in ("Cast", "Constant")}


def in_fp32(graph):
    return [name for name, dtype in result_types(graph).items() if dtype == "float32"]
