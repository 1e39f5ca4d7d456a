"""Error against depth, linked with Netron."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench.logs import ignoring
from workbench.session.file_names import reproducer_files

from ..activity import Activity
from ..controls import LABEL_STYLE, Quiet, offer, row
from ..desk import Desk
from ..destination import SaveRow
from ..graph_view.explorer import Explorer
from ..markup import render
from ..plot import Plot
from .difference_view import DifferenceView


class LayerView(ui.VBox):
    """A layer that is chosen in the list or in Netron is selected in both, and marked in the plot."""

    def __init__(self, desk: Desk) -> None:
        self._activity = activity = Activity(desk)
        self._quiet = Quiet()
        self._result: Any = None
        self._worst_of_block: object = None  # the layer that a selected block stands for
        self._depth = Plot()
        self._about = ui.HTML()
        self._layer = ui.Dropdown(description="Layer", style=LABEL_STYLE, layout={"width": "min(560px, 95%)"})
        self._quiet.observe(self._layer, activity.guarded(self._choose))
        self._explorer = Explorer(activity, self._follow_netron)
        self._values = DifferenceView(activity)
        labels = "Folder", "Save reproducer"
        self._saving = SaveRow(desk, labels, "reproducer", self._save, reproducer_files, _saved)
        choosing = row(self._layer, activity.button("Plot its values", self._plot_values))
        super().__init__([self._depth, choosing, activity, self._about, self._values, self._explorer, self._saving])
        self.add_class("wb-panel")

    def show(self, result: wb.Comparison, graph: wb.Graph) -> None:
        """Draw a comparison that has layers, starting at its first divergence."""
        if self._result is not None and result.layers is self._result.layers:
            return
        self._result = result
        self._saving.destination.reset()  # another comparison's reproducer is not to replace this one's
        self._saving.destination.refresh()
        self._explorer.show(graph, exploring.by_error(result))
        marks = {"match": "", "introduced": "✕ ", "inherited": "· "}
        options = [
            (f"{index}: {marks[item.status]}{item.node or item.name}", item.name)
            for index, item in enumerate(result.layers)
        ]
        with self._quiet:
            offer(self._layer, options, (result.first_divergence or result.layers[0]).name)
        self._choose(self._layer.value)

    def _choose(self, name: str) -> None:
        layer = self._result.layer(name)
        self._about.value = render("layer", layer, layer is self._result.first_divergence)
        self._values.show(None)
        self._depth.show(wb.plot_layers(self._result, layer=name))
        if layer.node and not self._is_selected(layer):
            self._explorer.select(("node", layer.node))

    def _is_selected(self, layer: Any) -> bool:
        if self._explorer.selected[:1] == ("block",):
            return layer is self._worst_of_block
        return self._explorer.selected in (("tensor", layer.name), *(("node", node) for node in layer.nodes))

    def _follow_netron(self) -> None:
        selected, graph_map = self._explorer.selected, self._explorer.graph_map
        self._worst_of_block = None
        if selected and selected[0] == "block":
            with ignoring(wb.InputError, outcome="The block has no layer, which is said below."):
                self._worst_of_block = self._result.layer(graph_map.blocks[selected[1]])
        if not selected or self._is_selected(self._result.layer(self._layer.value)):
            return
        layers = [layer for layer in self._result.layers if self._is_selected(layer)]
        if layers:
            self._layer.value = layers[0].name
        else:
            self._about.value = render("hint", f"The other side has nothing that pairs with {selected[1]}.")

    def _plot_values(self) -> None:
        result, name = self._result, self._layer.value
        work = partial(result.values, name)
        self._activity.run("Running both sides", work, lambda _: self._values.show(result, name), variant=name)

    def _save(self, folder: str, **options: bool) -> Any:
        return self._result.save_reproducer(folder, layer=self._layer.value, **options)


def _saved(folder: Path) -> str:
    return render("hint", f"Saved part.onnx, recorded.npz and reproduce.py in {folder}.")
