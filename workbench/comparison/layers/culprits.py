"""Choosing, among the nodes between two layers, the one that most likely causes an error."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from workbench.comparison.metrics import measure
from workbench.graphs.formats.dtypes import HALF_TYPES
from workbench.graphs.graph import ir_of
from workbench.graphs.operators import stored_tensor
from workbench.inputs.tensors import Array, Arrays, is_float
from workbench.runners.layers import Layers

_MOVERS = {"Cast", "Constant", "Expand", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"}
_HEAVY = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}


def main_node(nodes: Sequence[ir.Node]) -> ir.Node:
    """Return the node that does the work: the last heavy one, or else the last that doesn't just move data."""
    heavy = [node for node in nodes if node.op_type in _HEAVY]
    computing = [node for node in nodes if node.op_type not in _MOVERS]
    return (heavy or computing or nodes)[-1]


def culprit(nodes: Sequence[ir.Node], other: Layers) -> ir.Node:
    """Return the node to blame: one that reads a weight which the other side lacks, or else one that it lacks."""
    if len(nodes) == 1:
        return nodes[0]
    return main_node(_readers_of_new_weights(nodes, other) or _new_nodes(nodes, other) or nodes)


def spoiled_by_rounding(
    nodes: Sequence[ir.Node], rounded: Arrays, unrounded: Arrays, tolerance: float
) -> list[ir.Node]:
    """List the node at which rounding starts an unbroken chain of errors to the last node, if it does."""

    def differs(value: ir.Value) -> bool:
        name = value.name or ""
        if not isinstance(rounded.get(name), np.ndarray):
            return False
        return measure(name, "", unrounded[name], rounded[name], tolerance).verdict == "mismatch"

    spoiled = [node for node in nodes[-1:] if any(map(differs, node.outputs))]
    for node in reversed(nodes[:-1]):
        if any(set(value.consumers()) & set(spoiled) and differs(value) for value in node.outputs):
            spoiled.append(node)
    return spoiled[-1:]


def _readers_of_new_weights(nodes: Sequence[ir.Node], other: Layers) -> list[ir.Node]:
    stored = [(node, stored_tensor(value)) for node in nodes for value in node.inputs if value is not None]
    weights = [(node, tensor) for node, tensor in stored if tensor is not None and tensor.size > 1]
    if not weights:
        return []
    sizes = {tensor.size for _, tensor in weights}
    theirs = [_statistics(weight) for weight in other.weights(sizes) if is_float(weight)]
    if not theirs:
        return []
    return [
        node for node, tensor in weights if tensor.dtype.is_floating_point() and not _is_among(tensor.numpy(), theirs)
    ]


def _new_nodes(nodes: Sequence[ir.Node], other: Layers) -> list[ir.Node]:
    if other.graph is None:
        return []
    theirs = ir_of(other.graph).nodes
    new = [node for node in nodes if node.name not in theirs and node.op_type != "Constant"]
    if any(node.op_type not in _MOVERS and node.outputs[0].dtype in HALF_TYPES for node in nodes):
        return [node for node in new if node.op_type != "Cast"]  # casts only lead to the nodes that round
    return new


def _is_among(weight: Array, theirs: Sequence[Array]) -> bool:
    rounding = 1e-5 if weight.itemsize > 2 else 1e-3
    return bool(np.isclose(theirs, _statistics(weight), rtol=rounding, atol=0).all(axis=1).any())


def _statistics(weight: Array) -> Array:
    """Return a few numbers that identify a weight, and stay the same if it is transposed."""
    sizes = np.abs(weight.astype(np.float32, copy=False))
    return np.array([weight.size, sizes.sum(dtype=np.float64), sizes.max(), np.count_nonzero(weight > 0) + weight.size])
