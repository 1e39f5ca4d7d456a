"""The facts about what is selected."""

from __future__ import annotations

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..controls import Dropdown, Quiet, offer, set_visible
from ..markup import render
from ..plot import Plot
from .explorer import Explorer, Selection

_MOST_LINKS = 60


class Inspector(ui.VBox):
    """Describes a node, a tensor or the graph, with links to what is connected to it."""

    def __init__(self, activity: Activity, explorer: Explorer) -> None:
        self._explorer = explorer
        self._facts = ui.HTML()
        self._histogram = Plot()
        self._quiet = Quiet()
        self._links = Dropdown(description="Go to", style={"description_width": "84px"})
        self._quiet.observe(self._links, activity.guarded(self._follow))
        super().__init__([self._facts, self._histogram, self._links])

    def show(self, graph: wb.Graph, selection: Selection) -> None:
        """Describe the selection, or else the graph."""
        kind, name = selection or ("graph", "")
        links: list[tuple[str, Selection]] = []
        weight = None
        if kind == "node":
            node = graph.node(name)
            self._facts.value = render("node", node)
            links += [(f"input {item}", ("tensor", item.name)) for item in node.inputs if item]
            links += [(f"result {item}", ("tensor", item.name)) for item in node.outputs]
        elif kind == "tensor":
            tensor = graph.tensor(name)
            self._facts.value = render("tensor", tensor)
            if tensor.producer:
                links.append((f"made by {tensor.producer}", ("node", tensor.producer)))
            links += [(f"read by {reader}", ("node", reader)) for reader in tensor.readers]
            if "min" in tensor.statistics and tensor.values is not None and tensor.values.size > 8:
                weight = tensor
        elif kind == "query":
            self._facts.value = render("matches", name, graph.find(name))
        else:
            self._facts.value = render("overview", graph)
            for side, items in (("input", graph.inputs), ("output", graph.outputs)):
                links += [(f"{side} {item}", ("tensor", item.name)) for item in items]
        with self._quiet:
            back = [("the whole graph", ())] if selection else []
            offer(self._links, [("…", None), *links[:_MOST_LINKS], *back], None)
        set_visible(self._links, links or selection)
        self._histogram.show(wb.plot_weight(weight) if weight else None)

    def _follow(self, link: Selection | None) -> None:
        if link is not None:
            self._explorer.select(link)
