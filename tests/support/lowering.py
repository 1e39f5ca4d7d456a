"""Holding a lowering to ONNX Runtime's own operator."""

import numpy as np
import onnx

import workbench as wb
from support.graphs import open_proto, ops, run, run_file
from workbench.edits import ApplyFix


def one_node(op_type, inputs, *, free=None, constant=(), outputs=1, opset=18, **attributes):
    """Make a model of one node. `free` gives the dynamic axes of each input, and None leaves an input out."""
    names = [name if array is not None else "" for name, array in inputs.items()]
    while not names[-1]:
        names.pop()
    node = onnx.helper.make_node(op_type, names, [f"y{at}" for at in range(outputs)], "bad", **attributes)
    graph = onnx.GraphProto(name="main", node=[node], output=[onnx.ValueInfoProto(name=name) for name in node.output])
    for name in filter(None, names):
        array = np.asarray(inputs[name])
        if name in constant:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            continue
        axes = (free or {}).get(name, ())
        shape = [f"{name}{axis}" if axis in axes else size for axis, size in enumerate(array.shape)]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", opset)])
    model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    feed = {item.name: np.asarray(inputs[item.name]) for item in graph.input}
    onnx.save(model, "probe.onnx")
    for output, array in zip(model.graph.output, run_file("probe.onnx", **feed).values(), strict=True):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, [None] * array.ndim))
    return model, feed


def assert_lowered(fix, model, *feeds, atol=1e-5, builds=False):
    """Apply a fix, hold its results to the original's on some inputs, and optionally build it for the first."""
    onnx.save(model, "original.onnx")
    lowered = open_proto(model).apply(ApplyFix(fix))
    assert "bad" not in [node.name for node in lowered.nodes], ops(lowered)
    for feed in feeds:
        results = run(lowered, **feed)
        for name, expected in run_file("original.onnx", **feed).items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(results[name], expected, atol=atol, rtol=atol, strict=True)
            else:
                np.testing.assert_array_equal(results[name], expected, strict=True)
    if builds and not wb.why_no_tensorrt():
        wb.build(lowered, "lowered.engine", shapes=_shapes(lowered, feeds), optimization_level=0)
    return lowered


def _shapes(graph, feeds):
    dynamic = [item.name for item in graph.inputs if not all(isinstance(size, int) for size in item.shape)]
    sizes = {name: np.array([feed[name].shape for feed in feeds]) for name in dynamic}
    return {name: (tuple(rows.min(0)), tuple(rows[0]), tuple(rows.max(0))) for name, rows in sizes.items()} or None
