"""The edit that gives outputs a fixed length where theirs depends on the data."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.builder.formulas import BOOL, INT32, arange
from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.edit import Edit, edit
from workbench.edits.fixes.lowering import term_of
from workbench.edits.opsets import InlineFunctions
from workbench.edits.processing import ends
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft
from workbench.graphs.processing.open_lengths import open_tables
from workbench.graphs.processing.record import add_step
from workbench.graphs.processing.steps import ItemLimit, Padding, Table


@edit
class PadOutputs(Edit):
    """Cut or pad with zeros each output whose length depends on the data, and add an output with that length.

    Attributes:
        max_items: The length that those outputs get.
    """

    max_items: ItemLimit

    def __str__(self) -> str:
        return f"Pad the outputs to a length of {self.max_items:,}"

    def _change(self, draft: Draft) -> None:
        draft.apply(InlineFunctions())
        ends.prepare(draft)
        tables = open_tables(draft.model)
        if not tables:
            raise EditError("No output has a length that depends on the data.", code="edit-not-applicable")
        for table in tables:
            with ends.building(draft, "padding", draft.tensor(next(iter(table.axes)))) as builder:
                self._pad(builder, table, _count_name(table, is_alone=len(tables) == 1))

    def _pad(self, builder: NodeBuilder, table: Table, count_name: str) -> None:
        draft, most = builder.draft, self.max_items
        old = [draft.tensor(name) for name in table.axes]
        new, count = {}, None
        for value, (name, axis) in zip(old, table.axes.items(), strict=True):
            whole = term_of(builder, value)
            first = whole.slice(axis, 0, most)
            count = count or first.op("Shape").take(axis)
            shape = [most if at == axis else size for at, size in enumerate(ends.dimensions_of(whole))]
            new[name] = ends.declared(_padded(first, axis, count, most), shape)
        assert count is not None
        names = ends.replace_outputs(draft, old, new)
        counted = ends.declared(as_term(builder, count).op("Identity"), [])
        counted.name = draft.tensor_names.like(count_name)
        draft.model.graph.outputs.append(counted)
        axes = tuple(table.axes.values())
        add_step(draft.model, Padding(takes=names, gives=(*names, counted.name), axes=axes, max_items=most))
        message = (
            f"{counted.name} says how many items of {listing(names)} are real. Zeros follow them, and any past "
            f"the first {most:,} are left out."
        )
        draft.remark(message, code="outputs-padded")


def _padded(rows: Term, axis: int, count: Term, most: int) -> Term:
    """Add one row of zeros, and repeat it. Unlike a Pad to the full length, that has a shape which can be inferred."""
    if rows.dtype == BOOL:  # runtimes can't pad those
        return _padded(rows.cast(INT32), axis, count, most).cast(ir.DataType.BOOL)
    return rows.pad(axis, 0, 1).take(arange(rows.builder, most).op("Min", count), axis)


def _count_name(table: Table, *, is_alone: bool) -> str:
    """Name the count after what its outputs' names share, as ``output.0.count`` after ``output.0.boxes``."""
    if is_alone:
        return "count"
    stem, *others = {name.rpartition(".")[0] for name in table.axes}
    return f"{stem}.count" if stem and not others and len(table.axes) > 1 else f"{next(iter(table.axes))}_count"
