"""Building the nodes that replace or feed an existing node, while keeping track of their shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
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

EXACT_KEY = "onnx-workbench.exact"  # in a node's metadata


class NeedsFixedSizesError(EditError):
    """The edit would work if some axes of the inputs were fixed."""

    @classmethod
    def at(cls, node: ir.Node) -> NeedsFixedSizesError:
        """Make the error for a node."""
        message = f"This needs fixed sizes at {node.name}."
        return cls(finding_at(node, "edit", message, "Use SetDimension first.", code="needs-fixed-sizes"))


class NodeBuilder:
    """Adds nodes in front of one node. They get its module and source line, and their shapes are inferred."""

    def __init__(self, draft: Draft, inference: SymbolicShapeInference, node: ir.Node) -> None:
        self.draft = draft
        self.model = draft.model
        self.inference = inference
        self.node = node
        self._body: ir.Graph | None = None
        self._is_exact = False

    def op(self, op_type: str, *inputs: ir.Value | Array, **attributes: Any) -> ir.Value:
        """Add a node, and return its output. Arrays among its inputs become weights."""
        values = [item if isinstance(item, ir.Value) else self.constant(item) for item in inputs]
        return self.add(ir.node(op_type, values, attributes)).outputs[0]

    def add(self, node: ir.Node) -> ir.Node:
        """Add a node that has no names yet."""
        graph = graph_of(self.node) if self._body is None else self._body
        add_node(self.draft, graph, node, self.node, before=True)
        if self._is_exact:
            node.metadata_props[EXACT_KEY] = "true"
        self.inference.visit(node)
        return node

    @contextlib.contextmanager
    def in_full_precision(self) -> Iterator[None]:
        """Mark the nodes that are added for a while, so that a conversion to half precision leaves them in fp32."""
        outer, self._is_exact = self._is_exact, True
        try:
            yield
        finally:
            self._is_exact = outer

    @contextlib.contextmanager
    def inside(self, body: ir.Graph) -> Iterator[None]:
        """Add nodes to the body of a new Loop for a while."""
        outer, self._body = self._body, body
        try:
            yield
        finally:
            self._body = outer

    def constant(self, array: Array) -> ir.Value:
        """Add a weight."""
        name = self.draft.tensor_names.like(f"{self.node.name}_constant")
        return add_weight(self.draft, graph_of(self.node), name, ir.Tensor(np.asarray(array, order="C")), self.node)

    def input(self, index: int) -> ir.Value | None:
        """Return an input of the node, or None for one that is left out."""
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def values(self, index: int) -> Array | None:
        """Return an input's values, or None for one that is left out. Raises EditError if they aren't fixed."""
        value = self.input(index)
        if value is None:
            return None
        tensor = constant_of(self.model, value)
        if tensor is not None:
            return tensor.numpy()
        facts = self.inference[value]
        if facts.numbers is None or facts.static_shape is None:
            raise NeedsFixedSizesError.at(self.node)
        return np.array(facts.numbers, np.int64).reshape(facts.static_shape)

    def shape(self, value: ir.Value | None) -> list[int | None]:
        """Return a value's fixed sizes, with None for the others. Raises EditError if even its rank is unknown."""
        known = self.inference[value].shape
        declared = None if value is None else value.shape  # an exporter may know more than can be inferred
        if known is None and declared is None:
            raise refusal(self.node, f"The shape at {self.node.name} is unknown.", code="unknown-shape")
        shapes = [list(shape) for shape in (known, declared) if shape is not None]
        return [next((size for size in sizes if isinstance(size, int)), None) for sizes in zip(*shapes, strict=False)]

    def size(self, value: ir.Value | None, axis: int) -> int:
        """Return the size of an axis, or raise EditError if it isn't fixed."""
        size = self.shape(value)[axis]
        if size is None:
            raise NeedsFixedSizesError.at(self.node)
        return size

    def dtype(self, value: ir.Value | None) -> ir.DataType:
        """Return a value's type, or raise EditError if it is unknown."""
        dtype = self.inference[value].dtype
        if dtype is None:
            raise refusal(self.node, f"The type at {self.node.name} is unknown.", code="unknown-shape")
        return dtype

    def moved(self, value: ir.Value, rank: int, source: int, target: int) -> ir.Value:
        """Move one axis of a value to another position, as ``np.moveaxis`` does."""
        order = [axis for axis in range(rank) if axis != source % rank]
        order.insert(target % rank, source % rank)
        return value if order == sorted(order) else self.op("Transpose", value, perm=order)


def in_order(
    draft: Draft, inference: SymbolicShapeInference, act: Callable[[NodeBuilder], None], graph: ir.Graph | None = None
) -> None:
    """Call ``act`` with a builder for each node, once the shapes of all nodes before it are inferred."""
    if graph is None:
        graph = draft.model.graph
    for node in list(graph):
        for body in subgraphs_of(node):
            in_order(draft, inference, act, body)
        act(NodeBuilder(draft, inference, node))
        if node.graph is not None:
            inference.visit(node)


def replacing(rewrite: Callable[[NodeBuilder], Sequence[ir.Value]]) -> Callable[[Draft, Collection[ir.Node]], None]:
    """Make a function that replaces some nodes of a draft, each by the values that ``rewrite`` builds for it."""

    def change(draft: Draft, nodes: Collection[ir.Node]) -> None:
        def act(builder: NodeBuilder) -> None:
            assume_declared_ranks(builder)
            if builder.node in nodes:
                replace_node(draft, builder.node, rewrite(builder))

        in_order(draft, SymbolicShapeInference(draft.model), act)

    return change


def assume_declared_ranks(builder: NodeBuilder) -> None:
    """Take the ranks of a node's inputs from their annotations where inference has none, as after a Loop."""
    for value in builder.node.inputs:
        if value is not None and value.shape is not None and builder.inference[value].shape is None:
            builder.inference.assume(value, [None] * len(value.shape))


def replace_node(draft: Draft, node: ir.Node, outputs: Sequence[ir.Value]) -> None:
    """Remove a node, and give its readers other values."""
    for old, new in zip(node.outputs, outputs, strict=False):
        if is_used(old):
            new.shape = new.shape or old.shape
            redirect(draft, old, new)
    delete(draft, node)
