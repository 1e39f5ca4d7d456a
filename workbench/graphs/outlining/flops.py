"""The FLOPs of a graph's matrix products, counted as for a traced model: two for each multiply-add."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes
from workbench.logs import ignoring

Shape = Sequence[int]
Sizes = Callable[[int], Shape]  # gives the shape of a node's input, or for -1 that of its first output


class _UnknownSizeError(Exception):
    """A size depends on the data, or can't be inferred."""


def _matmul(_: ir.Node, shape: Sizes) -> int:
    return math.prod(shape(-1)) * shape(0)[-1]


def _gemm(node: ir.Node, shape: Sizes) -> int:
    return math.prod(shape(0)) * shape(1)[0 if node.attributes.get_int("transB", 0) else 1]


def _convolution(node: ir.Node, shape: Sizes) -> int:
    weight = shape(3 if node.op_type == "QLinearConv" else 1)
    return math.prod(shape(0 if node.op_type == "ConvTranspose" else -1)) * math.prod(weight[1:])


def _recurrent(_: ir.Node, shape: Sizes) -> int:
    return math.prod(shape(0)[:2]) * (math.prod(shape(1)) + math.prod(shape(2)))


def _attention(node: ir.Node, shape: Sizes) -> int:
    has_past = len(node.inputs) > 4 and node.inputs[4] is not None
    keys = shape(1)[-2] + (shape(4)[-2] if has_past else 0)
    return (math.prod(shape(0)) + math.prod(shape(-1))) * keys


def _einsum(node: ir.Node, shape: Sizes) -> int:
    terms, arrow, result = re.sub(r"\s", "", node.attributes.get_string("equation", "")).partition("->")
    if len(node.inputs) > 2:  # the cost depends on the order of the products
        raise _UnknownSizeError
    if len(node.inputs) == 1:
        return 0
    left, right = terms.split(",")
    head, _, tail = left.partition("...")
    sizes = dict(zip(head, shape(0), strict=False)) | dict(zip(tail[::-1], shape(0)[::-1], strict=False))
    summed = [size for letter, size in sizes.items() if letter in right and not (arrow and letter in result)]
    return math.prod(shape(-1)) * math.prod(summed) if summed else 0


_MULTIPLY_ADDS: dict[str, Callable[[ir.Node, Sizes], int]] = {
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "MatMulNBits"), _matmul),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "DeformConv", "FusedConv"), _convolution),
    **dict.fromkeys(("Gemm", "FusedGemm"), _gemm),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    "Einsum": _einsum,
    "Attention": _attention,
}


def count_flops(model: ir.Model, input_shapes: Mapping[str, Shape]) -> dict[str, int | None]:
    """Return the FLOPs of each node that holds products, at these input sizes. None is for an unknown size."""
    flops = flops_at(model, lambda _: None)
    if None not in flops.values():
        return flops
    inference = SymbolicShapeInference.of(model, input_shapes=input_shapes)
    return flops_at(model, lambda value: inference[value].static_shape)


def flops_at(model: ir.Model, shape_of: Callable[[ir.Value], Shape | None]) -> dict[str, int | None]:
    """Like `count_flops`, but with the shapes that a function gives, or else those that the model declares."""
    products = (node for node in all_nodes(model) if node.op_type in _MULTIPLY_ADDS)
    return {node.name or "": _flops_of(node, shape_of) for node in products}


def _flops_of(node: ir.Node, shape_of: Callable[[ir.Value], Shape | None]) -> int | None:
    def shape(index: int) -> Shape:
        value = node.outputs[0] if index == -1 else node.inputs[index]
        found = None if value is None else shape_of(value)
        if found is not None:
            return found
        if value is None or value.shape is None or not value.shape.is_static() or min(value.shape.numpy() or [0]) < 0:
            raise _UnknownSizeError
        return value.shape.numpy()

    if node.op_type == "Attention" and node.domain:  # ONNX Runtime's own has other inputs
        return None
    with ignoring(_UnknownSizeError, IndexError, ValueError, outcome="The node's FLOPs are unknown."):
        return 2 * _MULTIPLY_ADDS[node.op_type](node, shape)
    return None
