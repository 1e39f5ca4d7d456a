"""How two graphs differ in structure and weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.display import card, count
from workbench.graphs.dtypes import dtype_name
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.matching import Pairs, pair_by_name, pair_by_structure
from workbench.graphs.nodes import Node, describe_node, describe_value
from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_nodes, subgraphs_of
from workbench.inputs.tensors import format_shape

_SHOWN_ELEMENTS = 8


@dataclass(frozen=True)
class NodeChange:
    """A node that both graphs have.

    Attributes:
        before: It in the first graph.
        after: It in the second.
        changes: What differs, in a few words each.
    """

    before: Node
    after: Node
    changes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.after.name}: {'; '.join(self.changes)}"


@dataclass(frozen=True, repr=False)
class GraphDiff:
    """How a second graph differs from a first. It is false if they are alike, inner names aside.

    Attributes:
        added: The nodes that only the second has.
        removed: The nodes that only the first has.
        changed: The nodes whose operator, attributes, wiring or weights differ.
        interface: The differences in inputs, outputs, opsets and metadata.
    """

    added: tuple[Node, ...]
    removed: tuple[Node, ...]
    changed: tuple[NodeChange, ...]
    interface: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self._size)

    @property
    def _size(self) -> int:
        return len(self.added) + len(self.removed) + len(self.changed) + len(self.interface)

    @property
    def summary(self) -> str:
        """The counts, in words."""
        parts = [
            (self.added, "node", "added"),
            (self.removed, "node", "removed"),
            (self.changed, "node", "changed"),
            (self.interface, "interface change", ""),
        ]
        return (
            ", ".join(f"{count(len(items), noun)} {verb}".strip() for items, noun, verb in parts if items)
            or "no change"
        )

    def _rows(self) -> list[tuple[str, str]]:
        sides = (("+", self.added), ("-", self.removed))
        rows = [(sign, f"{node.name} ({node.op_type})") for sign, nodes in sides for node in nodes]
        return [*(("!", text) for text in self.interface), *rows, *(("~", str(change)) for change in self.changed)]

    def _lines(self) -> list[str]:
        return [self.summary, *map(" ".join, self._rows())]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def __repr__(self) -> str:
        return f"<GraphDiff: {self.summary}>"

    def _repr_html_(self) -> str:
        return card(self.summary, (), ("", ""), self._rows())


def diff_graphs(first: Graph, second: Graph) -> GraphDiff:
    """Pair the nodes by name and by structure, and report the pairing that leaves fewer differences."""
    differ = _Differ(ir_of(first).model, ir_of(second).model)
    by_name = differ.run(pair_by_name(ir_of(first).model, ir_of(second).model))
    if by_name._size <= 2:
        return by_name
    return min(
        by_name, differ.run(pair_by_structure(ir_of(first).model, ir_of(second).model)), key=lambda result: result._size
    )


class _Differ:
    def __init__(self, first: ir.Model, second: ir.Model) -> None:
        self._first, self._second = first, second
        self._pairs: Pairs = {}
        self._tensor_changes: dict[tuple[int, int], tuple[object, str | None]] = {}
        self._interface = tuple(_interface_changes(first, second))

    def run(self, pairs: Pairs) -> GraphDiff:
        self._pairs, kept = pairs, set(pairs.values())
        nodes = list(all_nodes(self._second))
        changes = ((node, tuple(self._changes(pairs[node], node))) for node in nodes if node in pairs)
        return GraphDiff(
            tuple(describe_node(node) for node in nodes if node not in pairs),
            tuple(describe_node(node) for node in all_nodes(self._first) if node not in kept),
            tuple(
                NodeChange(describe_node(pairs[node]), describe_node(node), found) for node, found in changes if found
            ),
            (*self._interface, *self._rewired_outputs(kept)),
        )

    def _rewired_outputs(self, kept: set[ir.Node]) -> Iterator[str]:
        olds = {value.name: value for value in self._first.graph.outputs}
        for new in (value for value in self._second.graph.outputs if value.name in olds):
            old, producer = olds[new.name], new.producer()
            both_stay = producer is None or (producer in self._pairs and old.producer() in kept)
            if both_stay and (change := self._input_change(old, new)):
                yield f"output {new.name} {change}"

    def _changes(self, old: ir.Node, new: ir.Node) -> Iterator[str]:
        if old.op_identifier() != new.op_identifier():
            yield f"{_operator(old)} became {_operator(new)}"
        for name in dict.fromkeys((*old.attributes, *new.attributes)):
            before, after = old.attributes.get(name), new.attributes.get(name)
            if (
                before
                and after
                and before.type == after.type == ir.AttributeType.TENSOR
                and not (before.is_ref() or after.is_ref())
            ):
                if change := self._tensor_change(before.value, after.value):
                    yield f"{name} {change}"
            elif before is not after and _text(before) != _text(after):
                yield f"{name} is {_text(after):.60}, was {_text(before):.60}"
        for index in range(max(len(old.inputs), len(new.inputs))):
            if change := self._input_change(*((*node.inputs[index:], None)[0] for node in (old, new))):
                yield f"input {index} {change}"
        for old_body, new_body in zip(subgraphs_of(old), subgraphs_of(new), strict=False):
            if any(map(self._input_change, old_body.outputs, new_body.outputs)):
                yield "a body returns something else"

    def _input_change(self, old: ir.Value | None, new: ir.Value | None) -> str | None:
        if old is None or new is None:
            return (
                None if old is new else f"is {new.name if new else 'left out'}, was {old.name if old else 'left out'}"
            )
        before, after = stored_tensor(old), stored_tensor(new)
        if before is not None and after is not None:
            both_nodes = (producer := new.producer()) is not None and self._pairs.get(
                producer
            ) is old.producer() is not None
            change = None if both_nodes else self._tensor_change(before, after)
            return change and f"({new.name}) {change}"
        if producer := new.producer():
            same = producer in self._pairs and self._pairs[producer] is old.producer() and old.index() == new.index()
        else:
            same = old.producer() is None and (before is None) == (after is None) and _same_input(old, new)
        return (
            None
            if same
            else f"is {new.name}, was {old.name}"
            if old.name != new.name
            else f"({new.name}) has another source"
        )

    def _tensor_change(self, old: ir.TensorProtocol, new: ir.TensorProtocol) -> str | None:
        if (key := (id(old), id(new))) not in self._tensor_changes:
            self._tensor_changes[key] = (old, new), _tensor_change(old, new)  # held, so that their ids stay theirs
        return self._tensor_changes[key][1]


def _same_input(old: ir.Value, new: ir.Value) -> bool:
    """Tell one input by its name, or by its position if it was renamed."""
    assert old.graph is not None
    assert new.graph is not None
    old_names, new_names = ([value.name for value in graph.inputs] for graph in (old.graph, new.graph))
    if old.name in new_names or new.name in old_names or old.name not in old_names or new.name not in new_names:
        return old.name == new.name
    return old_names.index(old.name) == new_names.index(new.name)


def _tensor_change(old: ir.TensorProtocol, new: ir.TensorProtocol) -> str | None:
    if old is new:
        return None
    before, after = (f"{dtype_name(tensor.dtype)} {format_shape(tensor.shape.numpy())}" for tensor in (old, new))
    if before != after:
        return f"is {after}, was {before}"
    first, second = old.numpy(), new.numpy()
    if np.array_equal(first, second) or (old.dtype != ir.DataType.STRING and first.tobytes() == second.tobytes()):
        return None
    return f"is {second}, was {first}".replace("\n", "") if old.size <= _SHOWN_ELEMENTS else "has other values"


def _operator(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}".removeprefix("::")


def _text(attribute: ir.Attr | None) -> str:
    if attribute is None:
        return "not set"
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    if attribute.type.name.startswith(("GRAPH", "TENSOR")):
        return attribute.type.name.lower()
    if attribute.type.name.startswith("FLOAT"):  # a file holds them in 32 bits
        return " ".join(map(str, np.atleast_1d(np.float32(attribute.value))))
    return repr(list(attribute.value) if isinstance(attribute.value, tuple | list) else attribute.value)


def _interface_changes(first: ir.Model, second: ir.Model) -> Iterator[str]:
    before, after = _interface(first), _interface(second)
    for name in before | after:
        if name not in after:
            yield f"{name} was removed"
        elif name not in before:
            yield f"{name} was added: {after[name]:.80}"
        elif before[name] != after[name]:
            yield f"{name} is {after[name]:.80}, was {before[name]:.80}"


def _interface(model: ir.Model) -> dict[str, str]:
    facts = {f"opset {domain}".strip(): str(version) for domain, version in model.opset_imports.items()}
    for role, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        for value in (value for value in values if model.ir_version >= 4 or not value.is_initializer()):
            info = describe_value(value)
            facts[f"{role} {info.name}"] = (
                f"{info.dtype} {format_shape(info.shape)}" + " with a default" * value.is_initializer()
            )
    return facts | {f"metadata {key}": text for key, text in model.metadata_props.items()}
