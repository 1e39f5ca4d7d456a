"""Edits that change or remove existing nodes."""

from __future__ import annotations

from dataclasses import KW_ONLY

import onnx
import onnx_ir as ir

from workbench.edits.arguments.arrays import as_values
from workbench.edits.arguments.types import AttributeValue, Name
from workbench.edits.builder.node_parts import fitting_operators, kind_of_attribute, make_attribute, operator
from workbench.edits.builder.wiring import delete, dependents, graph_of, is_used, redirect, scopes_of, visible_from
from workbench.edits.edit import Edit, edit
from workbench.errors import listing, suggest
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.nodes import describe_value
from workbench.graphs.operators import opset_of, schema_of, standard_operators, stored_tensor
from workbench.graphs.traversal import own_values
from workbench.inputs.parsing import parse_literal
from workbench.inputs.tensors import TensorInfo


@edit
class RemoveNode(Edit):
    """Remove nodes. Whatever read a node's output reads one of its inputs instead.

    Attributes:
        keep_input: The position of the input that replaces the output. By default, the first that isn't a constant.
    """

    node: Name
    _: KW_ONLY
    keep_input: int | None = None

    def __str__(self) -> str:
        return f"Remove {self.node}"

    def _change(self, draft: Draft) -> None:
        # Last first, so that a node which only fed other removed ones needs no stand-in.
        for node in reversed(draft.nodes(self.node)):
            used = list(filter(is_used, node.outputs))
            if len(used) > 1:
                message = f"{len(used)} results of {node.name} are in use, and one input can't replace them all."
                raise refusal(node, message, "Rewire the nodes that read them first.", code="edit-not-applicable")
            if used:
                redirect(draft, used[0], self._stand_in(node))
            delete(draft, node)

    def _stand_in(self, node: ir.Node) -> ir.Value:
        if self.keep_input is not None:
            _check_index(node, self.keep_input, len(node.inputs))
        inputs = node.inputs if self.keep_input is None else [node.inputs[self.keep_input]]
        candidates = [value for value in inputs if value is not None]
        if not candidates:
            message = f"{node.name} has no input that could take the place of its output."
            raise refusal(node, message, "Rewire the nodes that read it first.", code="edit-not-applicable")
        return min(candidates, key=lambda value: stored_tensor(value) is not None)


@edit
class RewireInput(Edit):
    """Make a node read another tensor.

    Attributes:
        index: The position of the input, from 0. One past the last adds an input.
        tensor: The name of a graph input, a weight or another node's output. None leaves an optional input out.
    """

    node: Name
    index: int
    tensor: Name | None

    def __str__(self) -> str:
        return f"Rewire input {self.index} of {self.node} to {self.tensor or 'nothing'}"

    @staticmethod
    def choices(graph: Graph, node: str, index: int) -> tuple[TensorInfo, ...]:
        """List the tensors of the input's type and rank that make no cycle, those of the same shape first."""
        model = ir_of(graph).model
        target = ir_of(graph).node(node)
        _check_index(target, index, len(target.inputs) + 1)
        if index >= _input_positions(model, target):
            return ()
        current = target.inputs[index] if index < len(target.inputs) else None
        later = dependents(model, target)
        scopes = reversed(scopes_of(model, graph_of(target)))
        values = [
            value
            for value in dict.fromkeys(value for scope in scopes for value in own_values(scope))
            if value is not current and value.producer() not in later and (current is None or _fits(value, current))
        ]
        values.reverse()  # the nearest first
        values.sort(key=lambda value: current is None or value.shape != current.shape)
        return tuple(map(describe_value, values))

    def _change(self, draft: Draft) -> None:
        for node in draft.nodes(self.node):
            _check_index(node, self.index, _input_positions(draft.model, node))
            node.resize_inputs(max(len(node.inputs), self.index + 1))
            draft.loose.append(node.inputs[self.index])
            value = visible_from(draft, graph_of(node), self.tensor, node) if self.tensor else None
            node.replace_input_with(self.index, value)
            while node.inputs and node.inputs[-1] is None:
                node.resize_inputs(len(node.inputs) - 1)


@edit
class ChangeOp(Edit):
    """Change the operator of nodes. They keep their inputs, their outputs, and the attributes that it has too."""

    node: Name
    op_type: str
    _: KW_ONLY
    domain: str = ""

    def __str__(self) -> str:
        return f"Change {self.node} to {self.op_type}"

    @staticmethod
    def choices(graph: Graph, node: str) -> tuple[str, ...]:
        """List the operators that take the node's inputs, and need no attribute that it lacks."""
        own = ir_of(graph).node(node)
        fitting = fitting_operators(graph.opset, own.inputs, len(own.outputs), more_inputs=False)
        schemas = standard_operators(graph.opset)
        return tuple(name for name in fitting if name != own.op_type and _has_required_attributes(own, schemas[name]))

    def _change(self, draft: Draft) -> None:
        schema = operator(draft, self.op_type, self.domain)
        for node in draft.nodes(self.node):
            node.op_type, node.domain, node.overload = self.op_type, self.domain, ""
            dropped = [name for name in node.attributes if schema and name not in schema.attributes]
            if dropped:
                message = f"{node.name} lost {listing(dropped)}, which {self.op_type} doesn't have."
                draft.remark(message, node, code="attributes-dropped")
            for name in dropped:
                del node.attributes[name]


@edit
class SetAttribute(Edit):
    """Set an attribute of nodes, or remove it with None. ``to`` and ``dtype`` take a type's name."""

    node: Name
    name: str
    value: AttributeValue

    def __str__(self) -> str:
        if self.value is None:
            return f"Remove {self.name} from {self.node}"
        return f"Set {self.name} of {self.node} to {self.value!r:.60}"

    @staticmethod
    def choices(graph: Graph, node: str) -> tuple[str, ...]:
        """List the attributes that the node has or may have."""
        own = ir_of(graph).node(node)
        schema = schema_of(own.op_type, own.domain, opset_of(ir_of(graph).model, own.domain))
        kinds = {name: item.type for name, item in own.attributes.items()}
        if schema:
            kinds |= {name: kind_of_attribute(schema, name) for name in schema.attributes}
        return tuple(name for name, kind in kinds.items() if not kind.name.startswith(("GRAPH", "SPARSE", "TYPE")))

    def _change(self, draft: Draft) -> None:
        for node in draft.nodes(self.node):
            schema = schema_of(node.op_type, node.domain, opset_of(draft.model, node.domain))
            if self.value is not None:
                value = self._value_like(node.attributes.get(self.name))
                node.attributes[self.name] = make_attribute(schema, self.name, value)
            elif self.name in node.attributes:
                del node.attributes[self.name]
            else:
                message = f"{node.name} has no attribute {self.name!r}. {suggest(self.name, node.attributes)}"
                raise refusal(node, message, code="unknown-name")

    def _value_like(self, old: ir.Attr | None) -> object:
        """Return the new value in the old one's type, since no schema gives that for a tensor or for a plugin."""
        if old is None or old.is_ref() or old.type == ir.AttributeType.STRING:
            return self.value
        if old.type == ir.AttributeType.TENSOR:
            values = as_values(self.value)
            return values if values.is_typed else as_values(values.tensor(old.value.dtype).numpy())
        value = parse_literal(self.value) if isinstance(self.value, str) else self.value
        return float(value) if old.type == ir.AttributeType.FLOAT and isinstance(value, int) else value


@edit
class RenameNode(Edit):
    """Rename a node."""

    node: Name
    name: str

    def __str__(self) -> str:
        return f"Rename {self.node} to {self.name}"

    def _change(self, draft: Draft) -> None:
        node = draft.node(self.node)
        if node.name != self.name:
            node.name = draft.claim("node", self.name)


def _has_required_attributes(node: ir.Node, schema: onnx.defs.OpSchema) -> bool:
    return all(name in node.attributes for name, attribute in schema.attributes.items() if attribute.required)


def _input_positions(model: ir.Model, node: ir.Node) -> int:
    """Count the positions at which a node can be given an input."""
    schema = schema_of(node.op_type, node.domain, opset_of(model, node.domain))
    one_more = len(node.inputs) + 1
    return one_more if schema is None else min(max(one_more, len(schema.inputs)), schema.max_input)


def _check_index(node: ir.Node, index: int, count: int) -> None:
    if not 0 <= index < count:
        have = f"its inputs are numbered 0 to {count - 1}" if count else "it has no inputs"
        raise refusal(node, f"{node.name} has no input {index}; {have}.", code="bad-edit-argument")


def _fits(value: ir.Value, current: ir.Value) -> bool:
    same_type = value.type is None or current.type is None or value.type == current.type
    return same_type and (value.shape is None or current.shape is None or len(value.shape) == len(current.shape))
