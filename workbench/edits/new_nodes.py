"""Edits that make a node. With a ``domain`` it is a custom one, such as a TensorRT plugin.

In ``inputs``, text is a tensor's name, None leaves one out, and a number, a list or an array becomes a weight.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY

import onnx_ir as ir

from workbench.edits.arguments.types import Attributes, Name, Names, Operands
from workbench.edits.builder.node_parts import fitting_operators, make_attributes, make_inputs, operator
from workbench.edits.builder.wiring import add_node, delete, graph_of, is_used, scopes_of
from workbench.edits.edit import Edit, edit
from workbench.errors import EditError
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.traversal import values_read_by


@edit
class InsertNode(Edit):
    """Insert a node after a tensor. The node reads the tensor, and the tensor's readers read the node's output.

    Attributes:
        inputs: The node's inputs after the first.
        reader: The only nodes that are to read the new output. By default all readers do, model outputs included.
    """

    tensor: Name
    op_type: str
    _: KW_ONLY
    inputs: Operands = ()
    attributes: Attributes = dataclasses.field(default_factory=dict)
    domain: str = ""
    name: str | None = None
    reader: Name | None = None

    def __str__(self) -> str:
        return f"Insert {self.op_type} on {self.tensor}" + (f" for {self.reader}" if self.reader else "")

    @staticmethod
    def choices(graph: Graph, tensor: str) -> tuple[str, ...]:
        """List the operators that take the tensor as their first input."""
        value = ir_of(graph).values[graph.tensor(tensor).name]
        return tuple(fitting_operators(graph.opset, [value], 1, more_inputs=True))

    def _change(self, draft: Draft) -> None:
        value = draft.tensor(self.tensor)
        uses = uses_by(draft, value, self.reader)
        origin = value.producer() or next((node for node, _ in uses), None)
        node = _make(draft, self, graph_of(value), [value, *self.inputs], [None], origin, before=not value.producer())
        (result,) = node.outputs
        result.type, result.shape = value.type, value.shape
        for reader, index in uses:
            reader.replace_input_with(index, result)
        if value.is_graph_output() and not self.reader and value.producer():
            outputs = graph_of(value).outputs
            outputs[:] = [result if output is value else output for output in outputs]
            value.name, result.name = result.name, value.name


@edit
class ReplaceNode(Edit):
    """Put one node in the place of another, or of several, such as ``module:attention``.

    Attributes:
        inputs: By default, all that the old nodes read from outside, in order of first use.
    """

    node: Name
    op_type: str
    _: KW_ONLY
    inputs: Operands | None = None
    attributes: Attributes = dataclasses.field(default_factory=dict)
    domain: str = ""
    name: str | None = None

    def __str__(self) -> str:
        return f"Replace {self.node} by {self.op_type}"

    def _change(self, draft: Draft) -> None:
        old = draft.nodes(self.node)
        group = set(old)
        graph = graph_of(old[0])
        if any(node.graph is not graph for node in old):
            message = f"The nodes of {self.node} lie in different subgraphs, so one node can't replace them."
            raise refusal(old[0], message, code="out-of-scope")
        inputs, outputs = _connections(draft.model, old)
        node = _make(draft, self, graph, inputs if self.inputs is None else self.inputs, [None] * len(outputs), old[-1])
        if any(value is not None and value.producer() in group for value in node.inputs):
            message = "The new node can't read an output of the nodes that it replaces."
            raise refusal(old[0], message, code="edit-not-applicable")
        for before, after in zip(outputs, node.outputs, strict=True):
            before.replace_all_uses_with(after, replace_graph_outputs=True)
            after.name, after.type, after.shape = before.name, before.type, before.shape
        for leaving in old:
            delete(draft, leaving)


@edit
class AddNode(Edit):
    """Add a node that nothing reads yet. `RewireInput` or `AddOutput` then connects its outputs.

    Attributes:
        outputs: Names for its outputs.
    """

    op_type: str
    inputs: Operands
    outputs: Names
    _: KW_ONLY
    attributes: Attributes = dataclasses.field(default_factory=dict)
    domain: str = ""
    name: str | None = None

    def __str__(self) -> str:
        return f"Add {self.op_type} giving {', '.join(self.outputs)}"

    def _change(self, draft: Draft) -> None:
        if not self.outputs or len(set(self.outputs)) < len(self.outputs):
            message = "A node needs at least one output, and a different name for each."
            raise EditError(message, code="bad-edit-argument")
        values = [draft.tensor(name) for name in self.inputs if isinstance(name, str)]
        # Only the innermost of the inputs' graphs can see all of them.
        graphs = [graph_of(value) for value in values] or [draft.model.graph]
        graph = max(dict.fromkeys(graphs), key=lambda item: len(scopes_of(draft.model, item)))
        neighbours = (value.producer() or next(iter(value.consumers()), None) for value in values)
        origin = next(filter(None, neighbours), None)
        names: list[str | None] = [draft.claim("tensor", name) for name in self.outputs]
        _make(draft, self, graph, self.inputs, names, origin)


def uses_by(draft: Draft, value: ir.Value, reader: str | None) -> Sequence[tuple[ir.Node, int]]:
    """Return the node and input position of each use of a value, by the nodes that match ``reader`` or by all."""
    if reader is None:
        return list(value.uses())
    nodes = draft.nodes(reader)
    uses = [use for use in value.uses() if use.node in nodes]
    if not uses:
        readers = ", ".join(node.name or "" for node in value.consumers()[:5]) or "nothing"
        raise refusal(
            nodes[0], f"{reader} doesn't read {value.name}, which is read by {readers}.", code="edit-not-applicable"
        )
    return uses


def _connections(model: ir.Model, nodes: Sequence[ir.Node]) -> tuple[list[ir.Value | None], list[ir.Value]]:
    """Return the inputs and outputs that a node needs in order to replace some nodes of one graph."""
    if len(nodes) == 1:
        (only,) = nodes
        last_used = max((index for index, value in enumerate(only.outputs) if is_used(value)), default=0)
        return list(only.inputs), list(only.outputs[: last_used + 1])
    group = set(nodes)
    scopes = scopes_of(model, graph_of(nodes[0]))
    read = dict.fromkeys(value for node in nodes for value in values_read_by(node))
    made = [value for node in nodes for value in node.outputs]
    return (
        [value for value in read if value.producer() not in group and value.graph in scopes],
        [value for value in made if value.is_graph_output() or not group.issuperset(value.consumers())],
    )


def _make(
    draft: Draft,
    spec: InsertNode | ReplaceNode | AddNode,
    graph: ir.Graph,
    operands: list[object] | list[ir.Value | None],
    output_names: list[str | None],
    origin: ir.Node | None,
    *,
    before: bool = False,
) -> ir.Node:
    """Make the node that an edit describes, and add it to a graph."""
    schema = operator(draft, spec.op_type, spec.domain)
    inputs = make_inputs(draft, graph, schema, operands, origin)
    attributes = make_attributes(schema, spec.attributes)
    name = draft.claim("node", spec.name) if spec.name else None
    outputs = [ir.Value(name=output_name) for output_name in output_names]
    node = ir.Node(spec.domain, spec.op_type, inputs, attributes, outputs=outputs, name=name)
    return add_node(draft, graph, node, origin, before=before)
