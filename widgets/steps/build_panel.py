"""Building a TensorRT engine."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.options.build import BuildOptions, BuildSettings
from workbench.options.sameness import chosen, is_same
from workbench.session.file_names import engine_files

from ..controls import LABEL_STYLE, row, set_visible
from ..desk import Desk
from ..destination import Destination
from ..markup import render
from ..option_form import OptionForm
from ..views.axis_tables import RangesTable
from .folder_panel import FolderPanel
from .panel import GraphPanel


class BuildPanel(GraphPanel):
    """Builds the current graph, with progress and Cancel."""

    step = "build"
    purpose = "Build a TensorRT engine from the current graph. TensorRT-RTX needs no GPU for that."

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._path = Destination("Engine file", "model.engine", self.activity, engine_files, width="420px")
        self._build = self.activity.button("Build engine", self._start, primary=True, on_enter=True)
        self._warning, self._result = ui.HTML(), ui.HTML()
        self._shapes = ui.Textarea(description="Shapes", style=LABEL_STYLE, rows=2, layout={"width": "min(860px, 98%)"})
        self._options = OptionForm("Settings", BuildOptions, own={"shapes": self._shapes}, on_typing=self._note_typing)
        self._ranges = RangesTable(partial(setattr, self._shapes, "value"))
        for control in (self._ranges, *self._options.fields.values()):
            self.activity.allow(control)
        asking = [self._ranges, self._shapes, self._options, row(self._path.field, self._build), self._path.notes]
        self._lay_out([self._warning, *asking, self.activity, self._result])
        self.children += (ui.Accordion([FolderPanel()], titles=["A folder of models"]),)  # it needs no graph

    def _note_typing(self, options: dict[str, Any]) -> None:
        self.desk.typed["build"] = options
        self.desk.redraw()

    def _start(self) -> None:
        self._path.save("Starting TensorRT", partial(self._session.build, **self._options.given))

    def _reset(self) -> None:
        super()._reset()
        self._path.reset()

    def _obstacle(self, state: sessions.SessionState | None) -> str | None:
        return wb.why_no_tensorrt() or super()._obstacle(state)

    def _draw(self, state: sessions.SessionState) -> None:
        step = state.history.steps[-1]
        self._options.fill(self.desk.typed["build"])
        self._path.refresh()
        self._ranges.show(step.graph, self._options.given.get("shapes"))
        proposal = self._ranges.text
        self._shapes.placeholder = f"{proposal}\nLeave it empty for that proposal. A blank line starts another profile."
        set_visible(self._shapes, proposal or self.activity.failed or self._shapes.value)
        self._build.button_style = "" if step.engine else "primary"
        self.activity.mirror(state.outcome("build"))
        is_original = state.model is None and len(state.history.steps) == 1
        self._warning.value = "" if is_original else render("before_building", sessions.standing(state))
        self._result.value = self._result_html(state)

    def _result_html(self, state: sessions.SessionState) -> str:
        step = state.history.steps[-1]
        if step.engine is None:
            is_outdated = sessions.statuses(state)["build"] == "outdated"
            return render("hint", "The graph has changed since the last build.") if is_outdated else ""
        if not step.engine.path.is_file():
            return render("hint", f"{step.engine.path} was built from this graph, and has been removed since.")
        if self.activity.failed:
            return render("hint", f"The engine of the earlier build is still in {step.engine.path.name}.")
        result = render("built", step.engine, sessions.precision_of(step.graph))
        if is_same(chosen(BuildSettings, state.current_build[1]), chosen(BuildSettings, self._options.given)):
            return result
        return render("earlier", "This engine was built before the fields above were changed.", "", result)
