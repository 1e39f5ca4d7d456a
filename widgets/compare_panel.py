"""Step 6: the output differences."""

from __future__ import annotations

import ipywidgets as ui

import workbench as wb

from .build_panel import engine_html
from .controls import LABEL_STYLE, Plot, set_visible
from .markup import render
from .panel import GraphPanel


class ComparePanel(GraphPanel):
    """Plots the current graph's outputs against the original model's."""

    step = "compare"
    purpose = "The outputs of the current graph, drawn against those of the original model."

    def __init__(self) -> None:
        super().__init__()
        self._plotted: tuple[wb.Comparison, str | None] | None = None
        self._verdict_slot, self._figures, self._engine = ui.HTML(), ui.HTML(), ui.HTML()
        self._output = ui.Dropdown(description="Output", style=LABEL_STYLE)
        self._output.observe(lambda _: self.refresh(), "value")
        self._plot = Plot()
        self._lay_out([self.activity, self._verdict_slot, self._output, self._plot, self._figures, self._engine])

    def _draw(self, session: wb.Session) -> None:
        result, engine = self._verdict(session, self.activity), session.history[-1].engine
        self._verdict_slot.value = render("verdict", result) if result else ""
        self._figures.value = render("figures", result) if result else ""
        self._engine.value = engine_html(engine) if engine else ""
        names = [output.name for output in result.outputs] if result else []
        self._output.options = (("the one that differs most", None), *((name, name) for name in names))
        set_visible(self._output, len(names) > 1)
        if result and names and self._plotted != (result, self._output.value):
            set_visible(self._plot, False)
            self._plotted = result, self._output.value
            self._plot.show(wb.plot_differences(result, output=self._output.value))
        set_visible(self._plot, names)
