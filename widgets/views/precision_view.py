"""A choice of precision: ranges or sensitivities along the depth, Netron in two colours, and why each node was kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import ipywidgets as ui

import workbench as wb
from workbench import exploring

from ..activity import Activity
from ..controls import LABEL_STYLE, Quiet, offer, row, set_visible
from ..desk import Desk
from ..graph_view.explorer import Explorer
from ..markup import render
from ..plot import Plot


class PrecisionView(ui.VBox):
    """A node that is chosen in the list or in Netron is selected in both, and can be pinned or released."""

    def __init__(self, desk: Desk, change: Callable[[str, str | list[str]], None]) -> None:
        self._activity = activity = Activity(desk)
        self._change = change
        self._mixed: wb.MixedPrecision | wb.Quantized | None = None
        self._quiet = Quiet()
        self._ranges = Plot()
        self._about = ui.HTML()
        self._explorer = Explorer(activity, self._describe)
        self._kept = ui.Select(
            description="Kept in fp32", style=LABEL_STYLE, rows=5, layout={"width": "calc(100% - 4px)"}
        ).add_class("wb-kept")
        self._quiet.observe(self._kept, activity.guarded(lambda name: self._explorer.select(("node", name))))
        self._pin = activity.button("Pin to fp32", lambda: self._start("pin"))
        self._release = activity.button("Release", lambda: self._start("release"))
        acting = row(self._pin, self._release)
        super().__init__([self._ranges, self._kept, self._about, acting, activity, self._explorer])
        self.add_class("wb-panel")

    def show(self, mixed: wb.MixedPrecision | wb.Quantized) -> None:
        """Draw a choice."""
        if mixed is not self._mixed:
            self._mixed = mixed
            kept, half = exploring.Tint("fp32", "#a35a00", "6 2"), exploring.Tint(mixed.edit.dtype, "#1769aa")
            self._explorer.show(mixed.graph, exploring.Marks({kept: mixed.pinned, half: mixed.converted}))
            set_visible(self._kept, mixed.pinned)
            if not self._explorer.selected or not self._explorer.graph_map.nodes(self._explorer.selected):
                self._explorer.select(("node", (*mixed.pinned, *mixed.converted)[0]))
            self._describe()

    def _start(self, verb: str) -> None:
        assert self._mixed is not None
        graph_map, selection = self._explorer.graph_map, self._explorer.selected
        queries = graph_map.queries_for(selection)
        if len(queries) > 1:  # casts and constants have no precision to choose
            choosable = set(self._mixed.converted if verb == "pin" else self._mixed.edit.keep)
            queries = [name for name in queries if name in choosable]
        nodes = queries[0] if len(queries) == 1 else queries
        self._activity.run("Measuring", partial(self._change, verb, nodes), variant=(verb, selection))

    def _describe(self) -> None:
        mixed = self._mixed
        if mixed is None:
            return
        kind, key = exploring.parts_of(self._explorer.selected)
        nodes = self._explorer.graph_map.nodes(self._explorer.selected)
        name = key if kind == "node" else None
        self._activity.allow(self._pin, not set(nodes).isdisjoint(mixed.converted))
        self._activity.allow(self._release, not set(nodes).isdisjoint(mixed.edit.keep))
        with self._quiet:
            offer(self._kept, [(f"{node}: {item.message}", node) for node, item in mixed.reasons.items()], name)
        self._ranges.show(
            wb.plot_sensitivity(mixed, node=name)
            if isinstance(mixed, wb.Quantized)
            else wb.plot_ranges(mixed, node=name)
        )
        if name:
            self._about.value = render("precision_of", mixed.graph.node(name), mixed)
        elif nodes:
            self._about.value = render("matches", key, nodes)
        else:
            self._about.value = render("hint", "Select a node or a block, to pin or release it.")
