"""Outputs that were saved on another machine, such as the result of a kit."""

from __future__ import annotations

from functools import partial

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench import session as sessions

from ..activity import Activity
from ..controls import path_box, row, set_visible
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
        self._views: tuple[DifferenceView, EngineView] | None = None  # made on first use, since most people need none
        self._results = ui.VBox().add_class("wb-panel")
        asking = row(self._path, self._activity.button("Open result", self._open, on_enter=True))
        hint = ui.HTML(render("hint", "What a kit's check.py or wb.save_outputs wrote, against the current graph."))
        super().__init__([hint, asking, self._activity, self._results])
        self.add_class("wb-panel").add_class("wb-run")

    def draw(self, state: sessions.SessionState) -> None:
        """Show the file that was opened for the current graph, if one was."""
        outcome = state.outcome("run")
        set_visible(self._results, outcome)
        if outcome is None:
            return
        self._views = self._views or (DifferenceView(self._activity), EngineView(self._activity.desk))
        (plots, layers), result = self._views, outcome.result
        self._results.children = [self._verdict, plots, self._figures, layers, self._code]
        self._verdict.value, self._figures.value = render("verdict", result), render("figures", result)
        plots.show(result)
        layers.show(state.history.graph, result.engine_layers, exploring.speed_of(result))
        self._code.value = render(
            "code", sessions.call_of("compare", "graph", repr(outcome.options["path"]), options={})
        )

    def _open(self) -> None:
        path = self._path.value.strip()
        if not path:
            raise wb.InputError("Fill in the field “Result file”.", code="missing-argument")
        self._activity.run("Comparing", partial(sessions.open_run, self._activity.desk.loaded(), path), variant=path)
