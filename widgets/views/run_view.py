"""Outputs that were saved on another machine, such as the result of a kit."""

from __future__ import annotations

from functools import partial

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench import session as sessions

from ..activity import Activity
from ..controls import path_box, row
from ..desk import Desk
from ..markup import render
from .difference_view import DifferenceView
from .engine_view import EngineView


class RunView(ui.VBox):
    """Compares such a file with the current graph, and shows its verdict, plots, layers and times."""

    def __init__(self, desk: Desk) -> None:
        self._activity = Activity(desk)
        self._path = path_box("Result file", placeholder="kit/result.npz")
        self._verdict, self._figures, self._code = ui.HTML(), ui.HTML(), ui.HTML()
        self._plots, self._layers = DifferenceView(self._activity), EngineView(desk)
        asking = row(self._path, self._activity.button("Open result", self._open, on_enter=True))
        hint = ui.HTML(render("hint", "What a kit's check.py or wb.save_outputs wrote, against the current graph."))
        results = [self._verdict, self._plots, self._figures, self._layers, self._code]
        super().__init__([hint, asking, self._activity, *results])
        self.add_class("wb-panel").add_class("wb-run")

    def draw(self, state: sessions.SessionState) -> None:
        """Show the file that was opened for the current graph, if one was."""
        outcome = state.outcome("run")
        result = outcome.result if outcome else None
        self._verdict.value = render("verdict", result) if result else ""
        self._figures.value = render("figures", result) if result else ""
        self._plots.show(result)
        layers, speed = (result.engine_layers, exploring.speed_of(result)) if result else ((), "")
        self._layers.show(state.history.graph, layers, speed)
        call = outcome and sessions.call_of("compare", "graph", repr(outcome.options["path"]), options={})
        self._code.value = render("code", call)

    def _open(self) -> None:
        path = self._path.value.strip()
        if not path:
            raise wb.InputError("Fill in the field “Result file”.", code="missing-argument")
        self._activity.run("Comparing", partial(sessions.open_run, self._activity.desk.loaded(), path), variant=path)
