"""Finding the tensors whose length depends on the data, as that of ``x[mask]`` does."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from workbench.graphs.dependence import data_values
from workbench.graphs.processing.steps import Table
from workbench.graphs.shapes.dimensions import Size
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import nodes_in, subgraphs_of, values_read_by

SELECTIONS = ("NonZero", "Compress", "NonMaxSuppression", "Unique")


class OpenLengths:
    """Follows the sizes that selections make through a sorted model's main graph.

    Attributes:
        selections: The nodes that select by the inputs' contents, or that have such a node in a body.
    """

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        selecting = [node for node in model.graph if selects(node)]
        data = data_values(model) if selecting else set()
        self.selections = [node for node in selecting if not data.isdisjoint(values_read_by(node))]
        self._symbols: set[str] = set()
        self._unranked: set[ir.Value] = set()
        if self.selections:
            self._inference = SymbolicShapeInference.of(model)
            self._follow()

    def tables(self) -> list[Table]:
        """Group the outputs that have such a length by that length."""
        groups: dict[object, dict[str, int]] = {}
        masks = self._masks_by_length()
        for value in self._model.graph.outputs:
            for axis, size in list(self._open_axes(value))[:1]:
                groups.setdefault(masks.get(size) or size or value, {})[value.name or ""] = axis
        return [Table(axes) for axes in groups.values()]

    def _masks_by_length(self) -> dict[Size | None, ir.Value | None]:
        """Each selection makes a size of its own, though those by one mask are equal."""
        by_mask = (node for node in self.selections if node.op_type in ("NonZero", "Compress"))
        return {size: node.inputs[-1] for node in by_mask for _, size in self._open_axes(node.outputs[0]) if size}

    def _open_axes(self, value: ir.Value) -> Iterator[tuple[int, Size | None]]:
        if value in self._unranked:
            yield from ((axis, None) for axis, size in enumerate(value.shape or ()) if not isinstance(size, int))
        elif self._symbols:
            sizes = enumerate(self._inference[value].shape or ())
            yield from ((axis, size) for axis, size in sizes if not self._symbols.isdisjoint(str(size).split("*")))

    def _follow(self) -> None:
        """A size is open if it first occurs behind a selection, a tensor with an open size, or such a size itself."""
        seen = {symbol for value in self._model.graph.inputs for symbol in self._symbols_of(value)}
        lengths: set[ir.Value] = set()
        selections = set(self.selections)
        for node in self._model.graph:
            read = list(values_read_by(node))
            reads_open = any(value in self._unranked or self._symbols & self._symbols_of(value) for value in read)
            reads_length = not lengths.isdisjoint(read)
            for value in node.outputs:
                facts = self._inference[value]
                if node in selections or reads_open or reads_length:
                    self._symbols |= self._symbols_of(value) - seen
                    if facts.shape is None:
                        self._unranked.add(value)
                is_list = facts.static_shape is not None and len(facts.static_shape) < 2
                if is_list and facts.numbers is None and (reads_open or reads_length):
                    lengths.add(value)
                seen |= self._symbols_of(value)

    def _symbols_of(self, value: ir.Value) -> set[str]:
        factors = (factor for size in self._inference[value].shape or () for factor in str(size).split("*"))
        return {factor for factor in factors if not factor.isdigit()}


def open_tables(model: ir.Model) -> list[Table]:
    """Return the outputs whose length depends on the data, grouped by that length."""
    return OpenLengths(model).tables()


def selects(node: ir.Node) -> bool:
    """Return whether a node is a selection, or has one in a body."""
    inner = (item for body in subgraphs_of(node) for item in nodes_in(body))
    return any(not item.domain and item.op_type in SELECTIONS for item in (node, *inner))
