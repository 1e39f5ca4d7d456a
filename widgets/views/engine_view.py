"""An engine's layers, as a table and as colours on the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import exploring

from ..activity import Activity
from ..controls import Quiet, offer, set_visible
from ..desk import Desk
from ..graph_view.explorer import Explorer
from ..markup import render
from .data_table import DataTable


class EngineView(ui.VBox):
    """A row that is clicked is selected in the picture, and a node that is clicked shows its layers."""

    def __init__(self, desk: Desk) -> None:
        self._activity = activity = Activity(desk)
        self._quiet = Quiet()
        self._graph: wb.Graph | None = None
        self._given: Sequence[Any] = ()
        self._layers: Sequence[Any] = ()  # as the table has them, the slowest first
        self._ways: dict[str, exploring.Marks] = {}
        self._explorer: Explorer | None = None  # made on first use, since it loads Netron
        self._summary, self._about, self._slot = ui.HTML(), ui.HTML(), ui.VBox()
        self._table = DataTable(activity.guarded(self._select_row))
        self._way = ui.ToggleButtons(style={"button_width": "auto"})
        self._quiet.observe(self._way, activity.guarded(lambda _: self._mark()))
        super().__init__([self._summary, self._table, self._way, activity, self._slot])
        self.add_class("wb-panel").add_class("wb-engine-layers")
        set_visible(self, False)

    def show(self, graph: wb.Graph, layers: Sequence[Any], summary: str) -> None:
        """Draw the layers of an engine that was built from a graph. Without any, nothing is shown."""
        set_visible(self, layers)
        self._summary.value = render("heading", "Layers") + render("hint", summary)
        if not layers or (graph is self._graph and layers is self._given):
            return
        self._graph, self._given = graph, layers
        self._layers = sorted(layers, key=lambda layer: -(layer.ms or 0))
        self._ways = exploring.engine_marks(graph, layers)
        self._table.show(exploring.layer_rows(graph, self._layers))
        kept = self._way.value if self._way.value in self._ways else "Fusion"
        with self._quiet:
            offer(self._way, [(way, way) for way in self._ways], "Time" if "Time" in self._ways else kept)
        if self._explorer is None:
            self._explorer = Explorer(self._activity, self._describe)
            self._explorer.put_beside([self._about])
            self._slot.children = [self._explorer]
        self._mark()
        self._describe()

    def _mark(self) -> None:
        if self._explorer and self._graph:
            self._explorer.show(self._graph, self._ways[self._way.value])

    def _select_row(self, index: int) -> None:
        assert self._explorer is not None
        present = (name for name in self._layers[index].nodes if self._explorer.graph_map.has(("node", name)))
        self._explorer.select(next((("node", name) for name in present), ()))

    def _describe(self) -> None:
        assert self._explorer is not None
        selected = set(self._explorer.graph_map.nodes(self._explorer.selected))
        layers = [layer for layer in self._layers if selected.intersection(layer.nodes)]
        self._about.value = render("fused_layers", layers, bool(selected))
