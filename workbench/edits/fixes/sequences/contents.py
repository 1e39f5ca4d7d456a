"""What a sequence holds, worked out from the nodes that made it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    concatenate,
    stack,
)
from workbench.edits.builder.node_builder import NeedsFixedSizesError
from workbench.edits.builder.terms import Size, Term, as_size
from workbench.edits.fixes.lowering import Call, term_of


@dataclass(frozen=True)
class Listed:
    """A sequence of separate tensors."""

    items: Sequence[Term]

    @property
    def length(self) -> Size:
        return len(self.items)

    def at(self, position: Size) -> Term:
        return self.items[position] if isinstance(position, int) else stack(self.items, 0).take(position)

    def joined(self, axis: int, *, new_axis: bool) -> Term:
        return stack(self.items, axis) if new_axis else concatenate(self.items, axis)


@dataclass(frozen=True)
class Chunks:
    """A tensor that is cut along an axis into chunks of one ``size``, or with None into slices that lack the axis."""

    whole: Term
    axis: int
    size: Size | None

    @property
    def length(self) -> Size:
        total = self.whole.shape[self.axis]
        return total if self.size is None else (total + self.size - 1) // self.size

    def at(self, position: Size) -> Term:
        if self.size is None:
            return self.whole.take(position, self.axis)
        start = position % self.length * self.size
        return self.whole.slice(self.axis, start, start + self.size)

    def joined(self, axis: int, *, new_axis: bool) -> Term:
        if self.size is not None and not new_axis and axis % self.whole.rank == self.axis:
            return self.whole
        stacked = self._stacked()
        if new_axis:
            return stacked.moveaxis(0, axis)
        axis %= stacked.rank - 1
        count, *shape = stacked.shape
        shape[axis] = count * shape[axis]
        return stacked.moveaxis(0, axis).reshape(*shape)

    def _stacked(self) -> Term:
        if self.size is None:
            return self.whole.moveaxis(self.axis, 0)
        shape = self.whole.shape
        return self.whole.reshape(*shape[: self.axis], self.length, self.size, *shape[self.axis + 1 :]).moveaxis(
            self.axis, 0
        )


def contents_of(call: Call, sequence: ir.Value | None) -> Listed | Chunks:
    """Return what a sequence holds. Any nodes that this takes are added before the node of ``call``."""
    changes = []
    maker = sequence.producer() if sequence else None
    while maker is not None and maker.op_type in ("SequenceInsert", "SequenceErase", "Identity"):
        changes.append(maker)
        maker = maker.inputs[0].producer() if maker.inputs[0] else None
    if maker is None or maker.op_type not in ("SequenceEmpty", "SequenceConstruct", "SplitToSequence"):
        raise call.refusal(f"its sequence comes from {f'a {maker.op_type}' if maker else 'outside'}")
    contents = _split(call, maker) if maker.op_type == "SplitToSequence" else Listed(_operands(call, maker, 0))
    changes = [node for node in reversed(changes) if node.op_type != "Identity"]
    if not changes:
        return contents
    items = items_of(call, contents)
    for change in changes:
        if change.op_type == "SequenceErase":
            del items[_position(call, change, 1, -1)]
        else:
            items.insert(_position(call, change, 2, len(items)), _operands(call, change, 1)[0])
    return Listed(items)


def items_of(call: Call, contents: Listed | Chunks) -> list[Term]:
    """List the tensors of a sequence whose length is fixed."""
    length = contents.length
    if not isinstance(length, int):
        raise NeedsFixedSizesError.at(call.node)
    return [contents.at(position) for position in range(length)]


def _operands(call: Call, node: ir.Node, start: int) -> list[Term]:
    return [term_of(call.builder, value) for value in node.inputs[start:] if value is not None]


def _position(call: Call, node: ir.Node, index: int, default: int) -> int:
    position = next(map(as_size, _operands(call, node, index)), default)
    if not isinstance(position, int):
        raise call.refusal(f"{node.name} changes its sequence at a position that isn't fixed")
    return position


def _split(call: Call, node: ir.Node) -> Listed | Chunks:
    whole, *split = _operands(call, node, 0)
    axis = node.attributes.get_int("axis", 0) % whole.rank
    if not split or not split[0].rank:
        size = as_size(split[0]) if split else 1
        # ONNX ignores keepdims if a size is given, but ONNX Runtime and PyTorch's exporter don't for the size 1.
        drops_axis = size == 1 and not node.attributes.get_int("keepdims", 1)
        return Chunks(whole, axis, None if drops_axis else size)
    ends = itertools.accumulate(map(as_size, split[0].unstack()), initial=0)
    return Listed([whole.slice(axis, start, stop) for start, stop in itertools.pairwise(ends)])
