"""What a fix is, and the tools for writing one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.wiring import add_node, add_weight, delete, graph_of, is_used, redirect
from workbench.errors import EditError
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.operators import constant_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import subgraphs_of
from workbench.inputs.tensors import Array

MOST_MATRIX_ELEMENTS = 2**26

Change = Callable[[Draft, Collection[ir.Node]], None]


@dataclass(frozen=True)
class Fix:
    """A change that leaves the results as they are.

    Attributes:
        title: What it does, as a command.
        suits: Whether it may help with a node that is blamed.
        change: Carries it out for some such nodes, in a sorted model without functions, or raises EditError.
        restores: The graph before it may not run at all, and then the one after it is the reference.
    """

    title: str
    suits: Callable[[ir.Model, ir.Node], bool]
    change: Change
    restores: bool = False


class NeedsFixedSizesError(EditError):
    """The fix would work if some axes of the inputs were fixed."""

    @classmethod
    def at(cls, node: ir.Node) -> NeedsFixedSizesError:
        """Make the error."""
        return cls(
            finding_at(
                node,
                "edit",
                f"This needs fixed sizes at {node.name}.",
                "Use SetDimension first.",
                code="needs-fixed-sizes",
            )
        )


class NodeBuilder:
    """Makes nodes in front of one node, with its module and line, and knows their shapes."""

    def __init__(self, draft: Draft, inference: SymbolicShapeInference, node: ir.Node) -> None:
        self.draft, self.model, self.inference, self.node = draft, draft.model, inference, node

    def op(self, op_type: str, *inputs: ir.Value | Array, **attributes: Any) -> ir.Value:
        """Add a node. Arrays among its inputs become weights."""
        values = [item if isinstance(item, ir.Value) else self.constant(item) for item in inputs]
        node = add_node(self.draft, graph_of(self.node), ir.node(op_type, values, attributes), self.node, before=True)
        self.inference.visit(node)
        return node.outputs[0]

    def constant(self, array: Array) -> ir.Value:
        """Add a weight."""
        name = self.draft.tensor_names.like(f"{self.node.name}_constant")
        return add_weight(self.draft, graph_of(self.node), name, ir.Tensor(np.asarray(array, order="C")), self.node)

    def input(self, index: int) -> ir.Value | None:
        """Give an input of the node, or None for one that is left out."""
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def values(self, index: int) -> Array | None:
        """Give an input's fixed values, or None for one that is left out."""
        if (value := self.input(index)) is None:
            return None
        if (tensor := constant_of(self.model, value)) is not None:
            return tensor.numpy()
        if (facts := self.inference[value]).numbers is None or facts.static_shape is None:
            raise NeedsFixedSizesError.at(self.node)
        return np.array(facts.numbers, np.int64).reshape(facts.static_shape)

    def shape(self, value: ir.Value | None) -> list[int | None]:
        """Give the sizes that are fixed. An exporter's annotation may know more than can be worked out."""
        known, declared = self.inference[value].shape, None if value is None else value.shape
        if known is None and declared is None:
            raise refusal(self.node, f"The shape at {self.node.name} is unknown.", code="unknown-shape")
        shapes = [list(shape) for shape in (known, declared) if shape is not None]
        return [next((size for size in sizes if isinstance(size, int)), None) for sizes in zip(*shapes, strict=False)]

    def size(self, value: ir.Value | None, axis: int) -> int:
        """Give a size that must be fixed."""
        if (size := self.shape(value)[axis]) is None:
            raise NeedsFixedSizesError.at(self.node)
        return size

    def dtype(self, value: ir.Value | None) -> ir.DataType:
        """Give a type that must be known."""
        if (dtype := self.inference[value].dtype) is None:
            raise refusal(self.node, f"The type at {self.node.name} is unknown.", code="unknown-shape")
        return dtype

    def moved(self, value: ir.Value, rank: int, source: int, target: int) -> ir.Value:
        """Move one axis to another place."""
        order = [axis for axis in range(rank) if axis != source % rank]
        order.insert(target % rank, source % rank)
        return value if order == sorted(order) else self.op("Transpose", value, perm=order)


def in_order(
    draft: Draft, inference: SymbolicShapeInference, act: Callable[[NodeBuilder], None], graph: ir.Graph | None = None
) -> None:
    """Call a function for each node, when all before it is known."""
    for node in list(draft.model.graph if graph is None else graph):
        for body in subgraphs_of(node):
            in_order(draft, inference, act, body)
        act(NodeBuilder(draft, inference, node))
        if node.graph is not None:
            inference.visit(node)


def replacing(rewrite: Callable[[NodeBuilder], Sequence[ir.Value]]) -> Change:
    """Make the change that puts what ``rewrite`` builds in the place of each node."""

    def change(draft: Draft, nodes: Collection[ir.Node]) -> None:
        def act(builder: NodeBuilder) -> None:
            if builder.node in nodes:
                for old, new in zip(builder.node.outputs, rewrite(builder), strict=False):
                    if is_used(old):
                        new.shape = new.shape or old.shape
                        redirect(draft, old, new)
                delete(draft, builder.node)

        in_order(draft, SymbolicShapeInference(draft.model), act)

    return change


def is_op(*op_types: str) -> Callable[[ir.Model, ir.Node], bool]:
    """Make the test for some standard operators."""
    return lambda _, node: not node.domain and node.op_type in op_types
