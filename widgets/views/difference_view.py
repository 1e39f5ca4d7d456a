"""A picture of one tensor's differences, with pickers."""

from __future__ import annotations

from typing import Any

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..controls import LABEL_STYLE, Dropdown, Quiet, offer, row, set_visible
from ..plot import Plot

_MOST_CHOICES = 4096


class DifferenceView(ui.VBox):
    """Draws an output or a layer. A picker shows only where there is a choice."""

    def __init__(self, activity: Activity) -> None:
        self._result: wb.Comparison | None = None
        self._quiet = Quiet()
        self._plot = Plot()
        self.options: dict[str, Any] = {}
        self._pickers = {
            name: Dropdown(description=label, style=LABEL_STYLE, layout={"width": "auto", "max_width": "360px"})
            for name, label in (("output", "Output"), ("kind", "Picture"), ("batch", "Batch"), ("channel", "Channel"))
        }
        for name, picker in self._pickers.items():
            self._quiet.observe(picker, activity.guarded(lambda value, name=name: self._pick(name, value)))
        super().__init__([row(*self._pickers.values()), self._plot])

    def show(self, result: wb.Comparison | None, layer: str | None = None) -> None:
        """Draw a comparison's outputs, or one of its layers."""
        names = [output.name for output in result.outputs] if result else []
        if layer:
            names = [layer]
        set_visible(self, names)
        chosen = self.options.get("output")
        is_drawn = result is self._result and (not layer or layer == chosen)
        if is_drawn or not (result and names):
            return
        kept = layer or (chosen if chosen in names else None)
        self._result = result
        self.options = {"output": kept} if kept else {}
        with self._quiet:
            offer(self._pickers["output"], [("the one that differs most", None), *zip(names, names, strict=True)], kept)
        set_visible(self._pickers["output"], len(names) > 1)
        self._draw(result)

    def _pick(self, name: str, value: Any) -> None:
        # What follows a picker may not exist in the new choice.
        stale = {"output": ("kind", "batch", "channel"), "kind": ("batch", "channel")}.get(name, ())
        options = self.options | {name: value}
        self.options = {key: item for key, item in options.items() if item is not None and key not in stale}
        if self._result:
            self._draw(self._result)

    def _draw(self, result: wb.Comparison) -> None:
        figure: Any = wb.plot_differences(result, **self.options)
        view = figure.view
        colours = [("colour", None)] if view.kind == "image" and view.channels == 3 else []
        choices = {
            "kind": ([(kind, kind) for kind in view.kinds], view.kind),
            "batch": (_numbers(view.batches, view.batch), view.batch),
            "channel": ([*colours, *_numbers(view.channels, view.channel or 0)], view.channel),
        }
        with self._quiet:
            self._pickers["channel"].description = "Position" if view.kind == "top-k" else "Channel"
            self._pickers["batch"].description = "Input" if view.kind == "boxes" else "Batch"
            for name, (options, value) in choices.items():
                offer(self._pickers[name], options, value)
                set_visible(self._pickers[name], len(options) > 1)
        self._plot.show(figure)


def _numbers(size: int, chosen: int) -> list[tuple[str, int]]:
    return [(str(number), number) for number in sorted({*range(min(size, _MOST_CHOICES)), chosen})]
