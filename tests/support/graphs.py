"""Small graphs, written in ONNX's text format."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import workbench as wb

needs_tensorrt = pytest.mark.skipif(bool(wb.why_no_tensorrt()), reason=str(wb.why_no_tensorrt()))


def parse(text, *, opset=18, ir_version=10, imports="", **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset} {imports}]> main {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def open_proto(model):
    path = Path(tempfile.mkdtemp(dir=".")) / "model.onnx"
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
    session = ort.InferenceSession(str(path), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def run(graph, **inputs):
    """Save a graph, hold the file to the full checker, and run it."""
    path = graph.save(Path(tempfile.mkdtemp(dir=".")) / "model.onnx")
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
