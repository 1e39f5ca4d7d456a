"""How two graphs differ in structure and weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.display import card, count
from workbench.errors import LoadError
from workbench.graphs.formats.dtypes import dtype_name
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.graphs.matching import Pairs, pair_by_name, pair_by_structure
from workbench.graphs.nodes import Node, describe_node, describe_value
from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_nodes, subgraphs_of
from workbench.inputs.tensors import format_shape
from workbench.logs import ignoring

_SHOWN_ELEMENTS = 8


@dataclass(frozen=True)
class NodeChange:
    """A node that both graphs have, but with differences.

    Attributes:
        before: The node in the first graph.
        after: The node in the second graph.
        changes: What differs, in a few words each.
    """

    before: Node
    after: Node
    changes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.after.name}: {'; '.join(self.changes)}"


@dataclass(frozen=True, repr=False)
class GraphDiff:
    """How a second graph differs from a first. It is false if they differ at most in the names of inner parts.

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
        return _difference_count(self) > 0

    @property
    def summary(self) -> str:
        """The counts, in words."""
        parts = [
            (self.added, "node", "added"),
            (self.removed, "node", "removed"),
            (self.changed, "node", "changed"),
            (self.interface, "interface change", ""),
        ]
        counts = [f"{count(len(items), noun)} {verb}".strip() for items, noun, verb in parts if items]
        return ", ".join(counts) or "no change"

    def _rows(self) -> list[tuple[str, str]]:
        return [
            *(("!", text) for text in self.interface),
            *(("+", f"{node.name} ({node.op_type})") for node in self.added),
            *(("-", f"{node.name} ({node.op_type})") for node in self.removed),
            *(("~", str(change)) for change in self.changed),
        ]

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
    old, new = ir_of(first).model, ir_of(second).model
    differ = _Differ(old, new, _renames(first, second))
    by_name = differ.run(pair_by_name(old, new))
    if _difference_count(by_name) <= 2:
        return by_name
    by_structure = differ.run(pair_by_structure(old, new))
    return min(by_name, by_structure, key=_difference_count)


def _renames(first: Graph, second: Graph) -> dict[str, str]:
    """Return the name in the first graph of each input and output that edits have given another in the second."""
    former, earlier = metadata_of(second).former_names, metadata_of(first).former_names
    by_origin = {earlier.get(item.name, item.name): item.name for item in (*first.inputs, *first.outputs)}
    names = [item.name for item in (*second.inputs, *second.outputs)]
    old_names = {name: by_origin.get(former.get(name, name)) for name in names}
    return {new: old for new, old in old_names.items() if old and old != new}


def _difference_count(diff: GraphDiff) -> int:
    return len(diff.added) + len(diff.removed) + len(diff.changed) + len(diff.interface)


class _Differ:
    """Lists the differences between two models for a pairing of their nodes. Each tensor is compared only once."""

    def __init__(self, first: ir.Model, second: ir.Model, renames: Mapping[str, str]) -> None:
        self._renames = renames
        self._first = first
        self._second = second
        self._pairs: Pairs = {}
        self._tensor_changes: dict[tuple[int, int], tuple[object, str | None]] = {}

    def run(self, pairs: Pairs) -> GraphDiff:
        self._pairs = pairs
        kept = set(pairs.values())
        added, changed = [], []
        for node in all_nodes(self._second):
            if node not in pairs:
                added.append(describe_node(node))
                continue
            changes = tuple(self._changes(pairs[node], node))
            if changes:
                changed.append(NodeChange(describe_node(pairs[node]), describe_node(node), changes))
        removed = [describe_node(node) for node in all_nodes(self._first) if node not in kept]
        interface = (*_interface_changes(self._first, self._second, self._renames), *self._rewired_outputs(kept))
        return GraphDiff(tuple(added), tuple(removed), tuple(changed), interface)

    def _rewired_outputs(self, kept: set[ir.Node]) -> Iterator[str]:
        old_outputs = {value.name: value for value in self._first.graph.outputs}
        for new in self._second.graph.outputs:
            if new.name not in old_outputs:
                continue
            old = old_outputs[new.name]
            producer = new.producer()
            both_stay = producer is None or (producer in self._pairs and old.producer() in kept)
            change = self._input_change(old, new) if both_stay else None
            if change:
                yield f"output {new.name} {change}"

    def _changes(self, old: ir.Node, new: ir.Node) -> Iterator[str]:
        if old.op_identifier() != new.op_identifier():
            yield f"{_operator(old)} became {_operator(new)}"
        for name in dict.fromkeys((*old.attributes, *new.attributes)):
            change = self._attribute_change(old.attributes.get(name), new.attributes.get(name))
            if change:
                yield f"{name} {change}"
        for index, (old_input, new_input) in enumerate(itertools.zip_longest(old.inputs, new.inputs)):
            change = self._input_change(old_input, new_input)
            if change:
                yield f"input {index} {change}"
        for old_body, new_body in zip(subgraphs_of(old), subgraphs_of(new), strict=False):
            if any(map(self._input_change, old_body.outputs, new_body.outputs)):
                yield "a body returns something else"

    def _attribute_change(self, old: ir.Attr | None, new: ir.Attr | None) -> str | None:
        if old and new and _holds_tensor(old) and _holds_tensor(new):
            return self._tensor_change(old.value, new.value)
        if old is new or _text(old) == _text(new):
            return None
        return f"is {_text(new):.60}, was {_text(old):.60}"

    def _input_change(self, old: ir.Value | None, new: ir.Value | None) -> str | None:
        if old is None and new is None:
            return None
        if old is None or new is None:
            return f"is {new.name if new else 'left out'}, was {old.name if old else 'left out'}"
        before, after = stored_tensor(old), stored_tensor(new)
        producer = new.producer()
        producers_are_paired = producer in self._pairs and self._pairs[producer] is old.producer()
        if before is not None and after is not None:
            if producers_are_paired:  # the change is reported for the Constant node
                return None
            change = self._tensor_change(before, after)
            return f"({new.name}) {change}" if change else None
        if producer is not None:
            is_same = producers_are_paired and old.index() == new.index()
        else:
            is_same = old.producer() is None and before is None and after is None and _is_same_input(old, new)
        if is_same:
            return None
        if old.name != new.name:
            return f"is {new.name}, was {old.name}"
        return f"({new.name}) has another source"

    def _tensor_change(self, old: ir.TensorProtocol, new: ir.TensorProtocol) -> str | None:
        key = id(old), id(new)
        if key not in self._tensor_changes:
            # The tensors are stored too, so that Python can't reuse their ids.
            self._tensor_changes[key] = (old, new), _tensor_change(old, new)
        return self._tensor_changes[key][1]


def _holds_tensor(attribute: ir.Attr) -> bool:
    return attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()


def _is_same_input(old: ir.Value, new: ir.Value) -> bool:
    """Return whether two graph inputs correspond: by name, or by position if one was renamed."""
    assert old.graph is not None
    assert new.graph is not None
    old_names, new_names = ([value.name for value in graph.inputs] for graph in (old.graph, new.graph))
    name_is_gone = old.name in old_names and old.name not in new_names
    name_is_new = new.name in new_names and new.name not in old_names
    if name_is_gone and name_is_new:
        return old_names.index(old.name) == new_names.index(new.name)
    return old.name == new.name


def _tensor_change(old: ir.TensorProtocol, new: ir.TensorProtocol) -> str | None:
    if old is new:
        return None
    before, after = (f"{dtype_name(tensor.dtype)} {format_shape(tensor.shape.numpy())}" for tensor in (old, new))
    if before != after:
        return f"is {after}, was {before}"
    with ignoring(LoadError, outcome="A weight whose file was overwritten counts as changed."):
        return _change_of_values(old, new)
    return "can't be compared, because its file was overwritten"


def _change_of_values(old: ir.TensorProtocol, new: ir.TensorProtocol) -> str | None:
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


def _interface_changes(first: ir.Model, second: ir.Model, renames: Mapping[str, str]) -> Iterator[str]:
    before, after = _interface(first), _interface(second)
    gone, added = before.keys() - after.keys(), after.keys() - before.keys()
    for role, (new, old) in itertools.product(("input", "output"), renames.items()):
        if f"{role} {old}" in gone and f"{role} {new}" in added:
            yield f"{role} {old} was renamed to {new}"
            before[f"{role} {new}"] = before.pop(f"{role} {old}")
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
        for value in values:
            if model.ir_version < 4 and value.is_initializer():  # old files list every weight as an input
                continue
            info = describe_value(value)
            text = f"{info.dtype} {format_shape(info.shape)}"
            if value.is_initializer():
                text += " with a default"
            facts[f"{role} {info.name}"] = text
    return facts | {f"metadata {key}": text for key, text in model.metadata_props.items()}
