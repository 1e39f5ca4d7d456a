"""A change to a graph, and ways to find the places where one can be made."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import workbench as wb

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Change:
    """Edits that are made as one step, and a few words about them."""

    def __init__(self, description: str, *edits: Any) -> None:
        self.description = description
        self.edits = edits

    def __add__(self, other: Change) -> Change:
        return Change(f"{self.description}, and {other.description}", *self.edits, *other.edits)


Changes = Callable[[wb.Graph, np.random.Generator], Iterator[Change]]  # all that a graph offers of one kind


def nodes_of(graph: wb.Graph, *op_types: str) -> list[wb.Node]:
    """Return the nodes with one of these operators that compute floats."""
    return [node for node in graph.nodes if node.op_type in op_types and node.outputs[0].dtype == "float32"]


def float_weights(graph: wb.Graph) -> list[wb.Tensor]:
    """Return the float constants that nodes read, but for the scales of a Resize, which are sizes."""
    return [
        weight
        for weight in graph.weights
        if weight.dtype == "float32" and weight.values.size and weight.readers
        if all(graph.node(reader).op_type != "Resize" for reader in weight.readers)
    ]


def learned_weights(graph: wb.Graph) -> list[wb.Tensor]:
    """Return the float constants whose elements are not all the same."""
    return [weight for weight in float_weights(graph) if np.ptp(weight.values) > 0]


def operand(graph: wb.Graph, node: wb.Node, index: int) -> wb.Tensor | None:
    """Return one of a node's inputs if it is there and is a weight."""
    if index >= len(node.inputs) or node.inputs[index] is None:
        return None
    tensor = graph.tensor(node.inputs[index].name)
    return tensor if tensor.is_weight else None


def to_fp16() -> Change:
    """Convert the whole graph to fp16."""
    return Change("fp16", wb.edits.ConvertPrecision("float16"))


def one_layer_to_fp16(graph: wb.Graph, _: np.random.Generator) -> Iterator[Change]:
    """Convert a single layer to fp16, which may leave some outputs wholly in fp32."""
    for layer in nodes_of(graph, *LAYERS):
        others = [node.name for node in graph.nodes if node.name != layer.name]
        yield Change(f"{layer.name} in fp16", wb.edits.ConvertPrecision("float16", keep=others))
