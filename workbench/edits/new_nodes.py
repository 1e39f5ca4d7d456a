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
    """Put a node on a tensor: it reads the tensor, and what read that reads its result.

    Attributes:
        inputs: Its inputs after the first.
        reader: The only nodes that are to read the result. By default all do, and an output that the tensor is.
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
        group, graph = set(old), graph_of(old[0])
        if any(node.graph is not graph for node in old):
            raise refusal(
                old[0],
                f"The nodes of {self.node} lie in different bodies, so one node can't replace them.",
                code="out-of-scope",
            )
        results = [v for node in old for v in node.outputs if v.is_graph_output() or not group >= set(v.consumers())]
        inputs: list[ir.Value | None] = list(old[0].inputs)
        if len(old) == 1:
            used = [index for index, value in enumerate(old[0].outputs) if is_used(value)]
            results = list(old[0].outputs[: max(used, default=0) + 1])
        else:
            read = dict.fromkeys(value for node in old for value in values_read_by(node))
            scopes = scopes_of(draft.model, graph)
            inputs = [value for value in read if value.producer() not in group and value.graph in scopes]
        node = _make(draft, self, graph, inputs if self.inputs is None else self.inputs, [None] * len(results), old[-1])
        if any(value is not None and value.producer() in group for value in node.inputs):
            raise refusal(
                old[0], "The new node can't read a result of those that it replaces.", code="edit-not-applicable"
            )
        for before, after in zip(results, node.outputs, strict=True):
            before.replace_all_uses_with(after, replace_graph_outputs=True)
            after.name, after.type, after.shape = before.name, before.type, before.shape
        for leaving in old:
            delete(draft, leaving)


@edit
class AddNode(Edit):
    """Add a node that nothing reads yet. `RewireInput` or `AddOutput` then connects its results.

    Attributes:
        outputs: Names for its results.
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
            raise EditError(
                "A node needs a name of its own for each result, and at least one.", code="bad-edit-argument"
            )
        values = [draft.tensor(name) for name in self.inputs if isinstance(name, str)]
        homes = [graph_of(value) for value in values] or [draft.model.graph]
        graph = max(dict.fromkeys(homes), key=lambda home: len(scopes_of(draft.model, home)))
        origin = next(filter(None, (value.producer() or next(iter(value.consumers()), None) for value in values)), None)
        names: list[str | None] = [draft.claim("tensor", name) for name in self.outputs]
        _make(draft, self, graph, self.inputs, names, origin)


def uses_by(draft: Draft, value: ir.Value, reader: str | None) -> Sequence[tuple[ir.Node, int]]:
    """Give the places at which some nodes read a value, or all places."""
    if reader is None:
        return list(value.uses())
    nodes = draft.nodes(reader)
    if not (uses := [use for use in value.uses() if use[0] in nodes]):
        readers = ", ".join(node.name or "" for node in value.consumers()[:5]) or "nothing"
        raise refusal(
            nodes[0], f"{reader} doesn't read {value.name}, which is read by {readers}.", code="edit-not-applicable"
        )
    return uses


def _make(
    draft: Draft,
    wish: InsertNode | ReplaceNode | AddNode,
    graph: ir.Graph,
    operands: list[object] | list[ir.Value | None],
    results: list[str | None],
    origin: ir.Node | None,
    *,
    before: bool = False,
) -> ir.Node:
    schema = operator(draft, wish.op_type, wish.domain)
    inputs = make_inputs(draft, graph, schema, operands, origin)
    attributes = make_attributes(schema, wish.attributes)
    name = wish.name and draft.claim("node", wish.name)
    node = ir.Node(
        wish.domain, wish.op_type, inputs, attributes, outputs=[ir.Value(name=n) for n in results], name=name
    )
    return add_node(draft, graph, node, origin, before=before)
