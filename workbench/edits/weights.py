"""Edits of weights, which may be initializers or Constant nodes.

With ``reader``, only those nodes get the changed weight, as a copy of their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY

import numpy as np
import onnx_ir as ir

from workbench.display import count
from workbench.edits.arguments.arrays import as_tensor
from workbench.edits.arguments.types import ArrayLike, DType, Name, Numbers
from workbench.edits.builder.wiring import add_weight, delete, graph_of, redirect
from workbench.edits.edit import Edit, edit
from workbench.edits.new_nodes import uses_by
from workbench.errors import EditError, first_line, listing, suggest
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.formats.dtypes import DTYPES
from workbench.graphs.operators import stored_tensor
from workbench.graphs.traversal import all_values
from workbench.inputs.tensors import Array, format_shape, is_float


@edit
class AddWeight(Edit):
    """Create a weight, which `RewireInput` or a new node can then read.

    Attributes:
        values: An array, a tensor, numbers, or a .npy file, which is read at once.
        dtype: By default an array's own, and float32 or int64 for Python's numbers.
        near: A node whose subgraph or function gets the weight. By default the main graph gets it.
    """

    name: str
    values: ArrayLike
    _: KW_ONLY
    dtype: DType | None = None
    near: Name | None = None

    def __str__(self) -> str:
        return f"Add the weight {self.name} {format_shape(self.values.array.shape)}"

    def _change(self, draft: Draft) -> None:
        node = draft.node(self.near) if self.near else None
        tensor = self.values.tensor(DTYPES.get(self.dtype or ""))
        add_weight(draft, graph_of(node) if node else draft.model.graph, draft.claim("tensor", self.name), tensor, node)


@edit
class SetWeight(Edit):
    """Replace a weight's values. It keeps its type, and a single number fills its shape.

    Attributes:
        values: An array, a tensor, numbers, or a .npy file, which is read at once.
    """

    weight: Name
    values: ArrayLike
    _: KW_ONLY
    reader: Name | None = None

    def __str__(self) -> str:
        return _described("Set", self.weight, self.reader)

    def _change(self, draft: Draft) -> None:
        new = self.values.array

        def replace(old: Array) -> Array:
            fills = new.ndim == 0 or new.size == old.size == 1
            return np.broadcast_to(new.reshape(()), old.shape) if fills else new

        _rewrite(draft, self.weight, self.reader, replace)


@edit
class TransposeWeight(Edit):
    """Put a weight's axes in another order, by default the reverse."""

    weight: Name
    _: KW_ONLY
    perm: Numbers | None = None
    reader: Name | None = None

    def __str__(self) -> str:
        return _described("Transpose", self.weight, self.reader)

    def _change(self, draft: Draft) -> None:
        _rewrite(draft, self.weight, self.reader, lambda old: old.transpose(self.perm))


@edit
class ReshapeWeight(Edit):
    """Change a weight's shape. One size may be -1."""

    weight: Name
    shape: Numbers
    _: KW_ONLY
    reader: Name | None = None

    def __str__(self) -> str:
        return f"{_described('Reshape', self.weight, self.reader)} to {format_shape(self.shape)}"

    def _change(self, draft: Draft) -> None:
        _rewrite(draft, self.weight, self.reader, lambda old: old.reshape(self.shape))


@edit
class ScaleWeight(Edit):
    """Multiply a weight by a number."""

    weight: Name
    factor: float
    _: KW_ONLY
    reader: Name | None = None

    def __str__(self) -> str:
        return f"{_described('Scale', self.weight, self.reader)} by {self.factor:g}"

    def _change(self, draft: Draft) -> None:
        if not math.isfinite(self.factor):
            raise EditError(f"A weight can't be scaled by {self.factor}.", code="bad-edit-argument")
        _rewrite(draft, self.weight, self.reader, self._scaled)

    def _scaled(self, old: Array) -> Array:
        scaled = np.asarray(old.astype(float) * self.factor)
        is_whole = not is_float(old) and self.factor.is_integer()
        if is_whole and np.abs(scaled).max(initial=0) < 2**63:
            return np.asarray(old.astype(np.int64) * int(self.factor))  # exact beyond 2**53 too
        return scaled


def _described(verb: str, weight: str, reader: str | None) -> str:
    return f"{verb} {weight}" + (f" for {reader}" if reader else "")


def _rewrite(draft: Draft, name: str, reader: str | None, change: Callable[[Array], Array]) -> None:
    """Replace a weight's values by ``change(values)``, for all its readers or for those that match ``reader``."""
    if draft.tensor_named(name) is None and draft.node_named(name) is None:
        weights = (value.name or "" for value in all_values(draft.model) if stored_tensor(value) is not None)
        raise EditError(f"No weight is named {name!r}. {suggest(name, weights)}", code="unknown-name")
    value = draft.tensor(name)
    old = _weight_behind(value)
    try:
        new = as_tensor(change(old.numpy()), old.dtype)
    except (ValueError, TypeError) as error:
        raise EditError(
            f"That doesn't fit {name} {format_shape(old.shape.numpy())}: {first_line(error)}.", code="bad-edit-argument"
        ) from error
    uses = uses_by(draft, value, reader)
    readers = value.consumers()
    if reader and (len(uses) < len(value.uses()) or value.is_graph_output()):
        copy = add_weight(draft, graph_of(value), draft.tensor_names.like(name), new, uses[0][0])
        for node, index in uses:
            node.replace_input_with(index, copy)
        return
    if len(readers) > 1 and not reader:
        names = listing((node.name or "" for node in readers), 4)
        message = f"{name} is shared, and changed for {count(len(readers), 'node')}: {names}."
        draft.remark(message, fix="Use reader= to change it for only one of them.", code="shared-weight")
    _store(draft, value, new)


def _store(draft: Draft, value: ir.Value, new: ir.TensorProtocol) -> None:
    """Put a tensor into an initializer or a Constant node, or in the place of an Identity of another weight."""
    producer = value.producer()
    if producer is None:
        value.const_value, value.shape = new, ir.Shape(new.shape.numpy())
    elif producer.op_type == "Constant":
        producer.attributes.clear()
        producer.attributes["value"] = ir.AttrTensor("value", new)
        value.const_value, value.shape = None, ir.Shape(new.shape.numpy())
    else:
        name = value.name or ""
        if value.is_graph_output():
            name = draft.tensor_names.like(name)
        own = add_weight(draft, graph_of(value), name, new, producer)
        redirect(draft, value, own)
        delete(draft, producer)


def _weight_behind(value: ir.Value) -> ir.TensorProtocol:
    """Return a weight's tensor. This looks through the Identity nodes by which the legacy exporter shares weights."""
    source: ir.Value | None = value
    while source is not None:
        node = source.producer()
        if node is None or node.op_type != "Identity":
            break
        source = node.inputs[0] if node.inputs[0] is not value else None
    tensor = None if source is None else stored_tensor(source)
    if tensor is None:
        message = f"{value.name} is not a weight: it is an input, or is computed."
        raise refusal(value.producer(), message, code="edit-not-applicable")
    return tensor
