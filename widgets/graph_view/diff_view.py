"""Two graphs side by side, with their differences coloured."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import exploring

from ..activity import Activity
from ..controls import close_all
from ..desk import Desk
from ..markup import render, style_sheet
from ..page import Page
from .explorer import Explorer


class DiffView(ui.VBox):
    """What is folded or selected on one side is folded or selected on the other."""

    def __init__(self, activity: Activity) -> None:
        self._sides = [Explorer(activity, partial(self._mirror, side)) for side in (0, 1)]
        self._titles, self._summary, self._about = [ui.HTML(), ui.HTML()], ui.HTML(), ui.HTML()
        self._changed: Sequence[Any] = ()
        self._selection: exploring.Selection = ()  # of the side that was used last
        self._is_mirroring = False
        columns = [ui.VBox(pair) for pair in zip(self._titles, self._sides, strict=True)]
        super().__init__([self._summary, ui.HBox(columns).add_class("wb-pair"), self._about])

    def show(self, first: wb.Graph, second: wb.Graph, diff: wb.GraphDiff, titles: Sequence[str]) -> None:
        """Draw two graphs, unfolded down to their first difference."""
        self._changed = diff.changed
        self._summary.value = render("changes", diff)
        marks = exploring.before_change(diff), exploring.after_change(diff)
        for side, graph, own, slot, title in zip(
            self._sides, (first, second), marks, self._titles, titles, strict=True
        ):
            slot.value = render("heading", title)
            side.forget()
            side.show(graph, own)
        self._about.value = ""
        self._selection = ()
        for side, own in zip(self._sides, marks, strict=True):
            marked = [node for nodes in own.kinds.values() for node in nodes]
            if marked:
                side.select(("node", min(marked, key=side.graph_map.flow.positions.__getitem__)))
                break

    def _mirror(self, index: int) -> None:
        used, other = self._sides[index], self._sides[1 - index]
        folding = used.folding
        if self._is_mirroring or folding is None:
            return
        self._is_mirroring = True
        try:
            other.change_folding(lambda own: dataclasses.replace(folding, graph_map=own.graph_map))
            if used.selected != self._selection:
                self._selection = used.selected
                self._select_counterpart(index, folding)
        finally:
            self._is_mirroring = False

    def _select_counterpart(self, index: int, folding: exploring.Folding) -> None:
        selection, other = self._selection, self._sides[1 - index]
        self._about.value = ""
        for change in self._changed:
            names = change.before.name, change.after.name
            if selection == ("node", names[index]):
                self._about.value = render("hint", str(change))
                other.select(("node", names[1 - index]))
                return
        trail = folding.trail[1:] if selection else []
        nearest = (("block", block.name) for block in reversed(trail))
        other.select(next(filter(other.graph_map.has, (selection, *nearest)), ()))


class SideBySide(ui.VBox):
    """Two ONNX graphs side by side, with what was removed, added and changed in colour.

    Args:
        first: A graph, or the path of an ONNX file.
        second: Another.
    """

    def __init__(self, first: Any, second: Any) -> None:
        graphs: list[Any] = [wb.load(first), wb.load(second)]
        self._diff = wb.diff(*graphs)  # which refuses a PyTorch model
        activity = Activity(Desk())
        view = DiffView(activity)
        view.show(graphs[0], graphs[1], self._diff, [f"First: {graphs[0].name}", f"Second: {graphs[1].name}"])
        super().__init__([style_sheet(), Page(), activity, view])
        self.add_class("wb-root").add_class("wb-panel")

    def close(self) -> None:
        """Remove the widget."""
        if self.comm:
            close_all(self)
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**(super()._repr_mimebundle_(**options) or {}), "text/html": self._diff._repr_html_()}

    def __repr__(self) -> str:
        return str(self._diff)
