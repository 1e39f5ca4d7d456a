"""One-node models of ONNX Runtime's own and of quantized operators, with ONNX Runtime as the oracle."""

from dataclasses import dataclass

import numpy as np
import onnx

from support.graphs import open_proto, run, run_file
from workbench.edits import ApplyFix

MICROSOFT = "com.microsoft"
_RANDOM = np.random.default_rng(0)


def floats(*shape):
    return _RANDOM.standard_normal(shape).astype(np.float32)


def levels(*shape, dtype=np.uint8):
    """Signed ones leave a bit out, since ONNX Runtime's sums overflow otherwise on some processors."""
    return _RANDOM.integers(*((0, 256) if dtype == np.uint8 else (-63, 64)), shape).astype(dtype)


@dataclass
class Fed:
    """An input of the graph, with its `free` axes dynamic. Other arrays become weights."""

    array: np.ndarray
    free: tuple = ()


def case(op_type, *inputs, outputs=1, version=17, domain=MICROSOFT, **attributes):
    """Make a model, and the inputs to run it on. `outputs` may list which are there, and None leaves an input out."""
    names = ["" if item is None else f"in{index}" for index, item in enumerate(inputs)]
    present = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"out{index}" if index in present else "" for index in range(max(present) + 1)]
    node = onnx.helper.make_node(op_type, names, results, "bad", domain=domain, **attributes)
    graph = onnx.helper.make_graph([node], "main", [], [onnx.ValueInfoProto(name=name) for name in results if name])
    feed = {}
    for name, item in zip(names, inputs, strict=True):
        if isinstance(item, Fed):
            feed[name] = array = np.asarray(item.array)
            shape = [f"{name}_{axis}" if axis in item.free else size for axis, size in enumerate(array.shape)]
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        elif name:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(item), name))
    imports = [onnx.helper.make_opsetid(*pair) for pair in {domain: 1, "": version}.items()]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=imports), feed


def expected_of(model, feed):
    onnx.save(model, "original.onnx")
    return run_file("original.onnx", **feed)


def assert_lowered_as(fix, model, feed, expected=None, atol=1e-5):
    """Apply a fix, and hold the result to the original's. Integers must be equal."""
    expected = expected or expected_of(model, feed)
    for output in model.graph.output:
        if not output.HasField("type"):
            kind = onnx.helper.np_dtype_to_tensor_dtype(expected[output.name].dtype)
            output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, [None] * expected[output.name].ndim))
    lowered = open_proto(model).apply(ApplyFix(fix))
    assert "bad" not in [node.name for node in lowered.nodes]
    for name, array in run(lowered, **feed).items():
        np.testing.assert_allclose(array, expected[name], atol=atol, rtol=atol, strict=True, err_msg=name)
    return lowered
