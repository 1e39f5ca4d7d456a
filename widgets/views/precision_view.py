"""A choice of precision: ranges along the depth, Netron in two colours, and why each node was kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..controls import LABEL_STYLE, Quiet, offer, row, set_visible
from ..desk import Desk
from ..graph_view.explorer import Explorer
from ..graph_view.netron_view import Tint
from ..markup import render
from ..plot import Plot

_KEPT, _HALF = Tint("#a35a00", "6 2"), Tint("#1769aa", "none")


class PrecisionView(ui.VBox):
    """A node that is chosen in the list or in Netron is selected in both, and can be pinned or released."""

    def __init__(self, desk: Desk, change: Callable[[str, str], None]) -> None:
        self._activity = activity = Activity(desk)
        self._change = change
        self._mixed: wb.MixedPrecision | None = None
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

    def show(self, mixed: wb.MixedPrecision) -> None:
        """Draw a choice."""
        if mixed is not self._mixed:
            self._mixed = mixed
            self._explorer.show(
                mixed.graph, {("fp32", _KEPT): mixed.pinned, (mixed.edit.dtype, _HALF): mixed.converted}
            )
            set_visible(self._kept, mixed.pinned)
            if not self._explorer.selected:
                self._explorer.select(("node", (*mixed.pinned, *mixed.converted)[0]))
            self._describe()

    def _start(self, verb: str) -> None:
        self._activity.run("Simulating", partial(self._change, verb, self._selected), variant=(verb, self._selected))

    @property
    def _selected(self) -> str:
        selected = self._explorer.selected
        return selected[1] if selected and selected[0] != "tensor" else ""

    def _describe(self) -> None:
        mixed = self._mixed
        if mixed is None:
            return
        name = self._selected
        is_query = self._explorer.selected[:1] == ("query",)
        nodes = []
        if is_query:
            nodes = list(mixed.graph.find(name))
        elif name:
            nodes = [mixed.graph.node(name)]
        self._activity.allow(self._pin, any(node.name in mixed.converted for node in nodes))
        self._activity.allow(self._release, any(node.name in mixed.edit.keep for node in nodes))
        with self._quiet:
            offer(self._kept, [(f"{key}: {item.message}", key) for key, item in mixed.reasons.items()], name)
        self._ranges.show(wb.plot_ranges(mixed, node=name if name and not is_query else None))
        if is_query:
            self._about.value = render("matches", name, nodes)
        elif nodes:
            self._about.value = render("precision_of", nodes[0], mixed)
        else:
            self._about.value = render("hint", "Select a node here or in Netron, to pin or release it.")
