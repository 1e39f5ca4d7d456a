"""Of the nodes between two layers, the one that most likely holds an error."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from workbench.graphs.dtypes import HALF_TYPES
from workbench.graphs.graph import ir_of
from workbench.graphs.operators import stored_tensor
from workbench.inputs.tensors import Array, is_float
from workbench.runners.layers import Layers

_MOVERS = {"Cast", "Constant", "Expand", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"}
_HEAVY = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}


def answerable(nodes: Sequence[ir.Node]) -> ir.Node:
    """Give the node that does the work: the last heavy one, or else the last that doesn't just move data."""
    return ([n for n in nodes if n.op_type in _HEAVY] or [n for n in nodes if n.op_type not in _MOVERS] or nodes)[-1]


def culprit(nodes: Sequence[ir.Node], other: Layers) -> ir.Node:
    """Prefer a node that reads a weight which the other side lacks, and then one that the other side lacks."""
    if len(nodes) == 1:
        return nodes[0]
    stored = [(node, stored_tensor(value)) for node in nodes for value in node.inputs if value is not None]
    weights = [(node, tensor) for node, tensor in stored if tensor is not None and tensor.size > 1]
    sizes = {tensor.size for _, tensor in weights}
    theirs = [_moments(weight) for weight in other.weights(sizes) if is_float(weight)] if sizes else []
    strange = [
        node
        for node, tensor in weights
        if theirs and tensor.dtype.is_floating_point() and not _is_among(tensor.numpy(), theirs)
    ]
    if not strange and other.graph is not None:
        strange = [node for node in nodes if node.name not in ir_of(other.graph).nodes and node.op_type != "Constant"]
        if any(node.op_type not in _MOVERS and node.outputs[0].dtype in HALF_TYPES for node in nodes):
            strange = [node for node in strange if node.op_type != "Cast"]  # they only lead to the nodes that round
    return answerable(strange or nodes)


def _is_among(weight: Array, theirs: Sequence[Array]) -> bool:
    rounding = 1e-5 if weight.itemsize > 2 else 1e-3
    return bool(np.isclose(theirs, _moments(weight), rtol=rounding, atol=0).all(axis=1).any())


def _moments(weight: Array) -> Array:
    """Give figures that transposing leaves as they are."""
    sizes = np.abs(weight.astype(np.float32, copy=False))
    return np.array([weight.size, sizes.sum(dtype=np.float64), sizes.max(), np.count_nonzero(weight > 0) + weight.size])
