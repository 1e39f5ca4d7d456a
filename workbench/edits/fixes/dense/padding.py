"""Padded tensors: along some axes, only a number of elements at the front are real. The rest may hold anything."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from workbench.edits.builder.formulas import BOOL, INT32, INT64, along, arange, where
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.lowering import Call

Counts = dict[int, ir.Value]  # the number of real elements along each padded axis


class Length(NamedTuple):
    """An element of a shape: the ``padded`` size, and the ``real`` one if that is another."""

    padded: Size
    real: Term | None = None


class Compaction(NamedTuple):
    """A reordering that brings a vector's true elements to the front, and keeps their order.

    Attributes:
        sources: For each new position, the old one.
        targets: For each old position, the new one.
        total: The number of true elements.
    """

    sources: Term
    targets: Term
    total: Term

    @classmethod
    def of(cls, mask: Term) -> Compaction:
        """Compute it for a vector of booleans."""
        ones = mask.cast(INT32)
        places, seen, count = arange(mask.builder, mask.shape[0], INT32), ones.cumsum(0), ones.reduce("Sum", 0)
        targets = where(mask, seen - 1, count + places - seen)
        return cls(places.op("ScatterElements", targets, places).cast(INT64), targets, count.cast(INT64))


@dataclass
class Padding:
    """What is known of a graph's tensors while it is being rewritten.

    Attributes:
        counts: The padded tensors.
        lengths: The shapes and single sizes that have a padded size in them.
        places: The results of NonZero, each with its compaction and its input.
        rows_read: The suppressions of whose result only some rows at the front matter.
    """

    counts: dict[ir.Value, Counts] = field(default_factory=dict)
    lengths: dict[ir.Value, list[Length]] = field(default_factory=dict)
    places: dict[ir.Value, tuple[Compaction, Term]] = field(default_factory=dict)
    rows_read: dict[ir.Node, int] = field(default_factory=dict)


class PaddedCall(Call):
    """A node that reads padded tensors."""

    def __init__(self, call: Call, padding: Padding) -> None:
        super().__init__(call.builder)
        self.padding = padding

    def counts(self, index: int = 0) -> Counts:
        """Return the padded axes of an input."""
        value = self.builder.input(index)
        return {} if value is None else self.padding.counts.get(value, {})

    def count(self, index: int, axis: int) -> Term:
        """Return the number of real elements along any axis of an input."""
        counts = self.counts(index)
        return (
            Term(self.builder, counts[axis]) if axis in counts else as_term(self.builder, self.input(index).shape[axis])
        )

    def axis(self, default: int | None = None) -> int:
        """Return the attribute ``axis``, counted from the front of the first input."""
        return int(self.attribute("axis", default)) % self.input(0).rank

    def axes(self, index: int) -> list[int] | None:
        """Return the axes that are an attribute in older opsets and an input in later ones, if there are any."""
        if "axes" in self.node.attributes:
            return list(self.attribute("axes"))
        values = self.builder.values(index)
        return None if values is None else list(map(int, values.ravel()))

    def lengths(self, index: int) -> list[Length]:
        """Return the elements of an input that is a list of sizes, or a single size."""
        known = self.padding.lengths.get(self.input(index).value)
        if known is None:
            return [Length(size) for size in self.sizes(index)]
        return [Length(self._own(padded), real and Term(self.builder, real.value)) for padded, real in known]

    def _own(self, size: Size) -> Size:
        """Make a size belong to this node, so that what is computed from it is placed here."""
        return Term(self.builder, size.value) if isinstance(size, Term) else size

    def is_real(self, index: int, axis: int) -> Term:
        """Return a mask of the real elements along an axis of an input, which broadcasts against that input."""
        term = self.input(index)
        return along(arange(self.builder, term.shape[axis]) < self.count(index, axis), axis, term.rank)

    def filled(self, index: int, value: float, axes: list[int] | None = None) -> Term:
        """Return an input with a value in its padding: along some axes, or along all."""
        term = self.input(index)
        for axis in self.counts(index):
            if axes is None or axis in axes:
                term = where(self.is_real(index, axis), term, bool(value) if term.dtype == BOOL else value)
        return term

    def set_input(self, index: int, term: Term) -> None:
        """Give the node another input, which is padded as the old one was."""
        counts = self.counts(index)
        if index >= len(self.node.inputs):
            self.node.resize_inputs(index + 1)
        self.builder.draft.loose.append(self.node.inputs[index])
        self.node.replace_input_with(index, term.value)
        if counts:
            self.padding.counts[term.value] = counts

    def mixes(self) -> Exception:
        """Make the error for a node through which the padding would reach real elements."""
        return self.refusal("it works across a selection's elements in a way that padding would change")
