"""Computing one node whose inputs are constants. ONNX Runtime does it, since it knows what each opset means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.graphs.io.lazy_weights import Weight, is_large
from workbench.logs import log_ignored

_SILENT = 4
_NEWEST_IR = 10


def evaluate(node: ir.Node, inputs: Sequence[ir.TensorProtocol | None], opset: int) -> list[ir.TensorProtocol] | None:
    """Compute a node's outputs, or return None if that can't be done safely."""
    if node.op_type == "Transpose":
        weight = inputs[0]
        if weight is not None and is_large(weight) and weight.dtype.bitwidth >= 8:
            return [_transposed(weight, node.attributes.get_ints("perm"))]
    arrays = {f"in{index}": tensor.numpy() for index, tensor in enumerate(inputs) if tensor is not None}
    if any(array.dtype.kind not in "fiub" for array in arrays.values()) or _may_trap(node, arrays):
        return None
    try:
        results = _session(node, inputs, opset).run(None, arrays)
    except Exception:
        log_ignored("The node is not computed in advance, and stays in the graph.")
        return None
    if not all(isinstance(result, np.ndarray) and result.dtype.kind in "fiub" for result in results):
        return None
    # A runtime may compute a chain of fp16 nodes in fp32, and never see this overflow.
    if any(result.dtype == np.float16 and not np.isfinite(result).all() for result in results):
        return None
    return [ir.Tensor(result) for result in results]


def is_zero_divisor(value: ir.Value, tensor: ir.TensorProtocol) -> bool:
    """Return whether a constant is an integer divisor with a zero. ONNX Runtime refuses that even if it never runs."""
    divides = tensor.dtype.is_integer() and any(at == 1 and node.op_type in ("Div", "Mod") for node, at in value.uses())
    return divides and not tensor.numpy().all()


def _transposed(weight: ir.TensorProtocol, perm: Sequence[int] | None) -> Weight:
    """Transpose on demand, so that folding a model's weights holds none of them in memory."""
    stand_in = np.broadcast_to(np.zeros((), weight.dtype.numpy()), weight.shape.numpy()).transpose(perm)
    return Weight(
        lambda: ir.Tensor(np.ascontiguousarray(weight.numpy().transpose(perm)), weight.dtype),
        ir.Tensor(stand_in, weight.dtype),
    )


def _may_trap(node: ir.Node, arrays: dict[str, np.ndarray]) -> bool:
    """Return whether an integer division would crash the process. It may be in a branch that never runs."""
    if node.op_type not in ("Div", "Mod") or len(arrays) != 2:
        return False
    divisor = arrays["in1"]
    if divisor.dtype.kind not in "iu":
        return False
    overflows = (divisor == -1).any() and (arrays["in0"] == np.iinfo(divisor.dtype).min).any()
    return bool(overflows or (divisor == 0).any())


def _session(node: ir.Node, inputs: Sequence[ir.TensorProtocol | None], opset: int) -> Any:
    import onnxruntime  # most edits never need it

    names = ["" if tensor is None else f"in{index}" for index, tensor in enumerate(inputs)]
    proto = onnx.NodeProto(op_type=node.op_type, input=names, output=[f"out{i}" for i in range(len(node.outputs))])
    proto.domain = node.domain
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    graph = onnx.GraphProto(name="fold", node=[proto], output=[onnx.ValueInfoProto(name=name) for name in proto.output])
    for name, tensor in zip(names, inputs, strict=True):
        if tensor is not None:
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy()))
    model = onnx.ModelProto(ir_version=_NEWEST_IR, graph=graph, opset_import=[onnx.helper.make_opsetid("", opset)])
    if node.domain:
        model.opset_import.add(domain=node.domain, version=1)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _SILENT
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
