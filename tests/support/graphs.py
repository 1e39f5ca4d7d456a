"""Small graphs, written in ONNX's text format."""

import atexit
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import workbench as wb

needs_tensorrt = pytest.mark.skipif(bool(wb.why_no_tensorrt()), reason=str(wb.why_no_tensorrt()))


_scratch = tempfile.TemporaryDirectory()  # some graphs are made while the tests are collected, in the checkout
atexit.register(_scratch.cleanup)


def parse(text, *, opset=18, ir_version=10, imports="", **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset} {imports}]> main {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def open_proto(model):
    path = Path(tempfile.mkdtemp(dir=_scratch.name)) / "model.onnx"
    onnx.save(model, path)
    return wb.load(path)


def open_text(text, **options):
    return open_proto(parse(text, **options))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run_file(path, **inputs):
    """Run a file in ONNX Runtime directly, with none of the library in between."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")  # which rounds otherwise for a weight
    session = ort.InferenceSession(str(path), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def run(graph, **inputs):
    """Save a graph, hold the file to the full checker, and run it."""
    path = graph.save(Path(tempfile.mkdtemp(dir=_scratch.name)) / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return run_file(path, **inputs)


def ops(graph):
    return [node.op_type for node in graph.nodes]


BRANCHES = """(float[2] x, bool flag) => (float[2] y) <float[2] gain = {2, 3}> {
    [squash] hidden = Tanh(x)
    [choose] y = If(flag) <
        then_branch = yes () => (float[2] scaled) { [inner] big = Mul(hidden, gain) [clip] scaled = Relu(big) },
        else_branch = no () => (float[2] negated) { [negate] negated = Neg(hidden) }
    >
}"""


FUNCTION = """(float[2] x) => (float[2] y) { [once] a = local.Shift<by = 4.0>(x) [twice] y = local.Shift<by = 9.0>(a) }
<domain: "local", opset_import: ["": 18]>
Shift <by> (x) => (result) {
    amount = Constant<value_float: float = @by>() [root] root = Sqrt(amount)
    two = Constant<value_float = 2.0>() [half] one = Div(two, two)
    [same] kept = Mul(x, one) [shift] result = Add(kept, root)
}"""


def open_function():
    return open_text(FUNCTION, imports=', "local": 1')


def assert_same(first, second, atol=0):
    """Hold two sets of outputs to each other, by default bit for bit."""
    assert first.keys() == second.keys()
    for name, array in first.items():
        if atol:
            np.testing.assert_allclose(second[name], array, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(second[name], array, strict=True)


def long_chain(length):
    lines = "\n".join(f"[n{at}] t{at + 1} = Sin(t{at})" for at in range(length))
    return parse(f"(float[4] t0) => (float[4] t{length}) {{ {lines} }}")
