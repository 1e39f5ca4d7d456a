"""Building a TensorRT engine."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench import session as sessions
from workbench.options.build import BuildOptions, BuildSettings, EngineSettings
from workbench.options.sameness import chosen, is_same
from workbench.session.file_names import engine_files, kit_files

from ..activity import Activity
from ..controls import LABEL_STYLE, row, set_visible
from ..desk import Desk
from ..destination import Destination, SaveRow
from ..markup import render
from ..option_form import OptionForm
from ..views.axis_tables import RangesTable
from ..views.engine_view import EngineView
from ..views.machine_view import MachineView
from .folder_panel import FolderPanel
from .panel import GraphPanel

_ABOUT_KITS = "A folder that builds, runs and times this graph with the settings above, with NumPy and TensorRT."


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
        self._layers, self._timing = EngineView(desk), Activity(desk)
        self._time = self._timing.button("Time the layers", self._start_timing)
        self._kit = SaveRow(desk, ("Kit folder", "Write kit"), "kit", self._write_kit, kit_files, self._kit_written)
        kit = ui.Accordion(
            [ui.VBox([ui.HTML(render("hint", _ABOUT_KITS)), self._kit])], titles=["A kit for another machine"]
        )
        results = [self._result, self._layers, row(self._time), self._timing]
        self._lay_out([self._warning, *asking, self.activity, *results, kit])
        # These need no graph.
        self.children += (ui.Accordion([FolderPanel()], titles=["A folder of models"]), MachineView(desk))

    def _note_typing(self, options: dict[str, Any]) -> None:
        self.desk.typed["build"] = options
        self.desk.redraw()

    def _start(self) -> None:
        self._path.save("Starting TensorRT", partial(self._session.build, **self._options.given))

    def _start_timing(self) -> None:
        self._timing.run("Timing the layers", partial(sessions.time_layers, self._session))

    def _write_kit(self, folder: str, *, overwrite: bool = False) -> Path:
        return sessions.make_kit(self._session, folder, overwrite=overwrite, **self._options.given)

    def _kit_written(self, folder: Path) -> str:
        text = f"Saved {folder}. Run its check.py on a machine with a GPU, and open result.npz in the step Compare."
        call = sessions.call_of(
            "bundle", "graph", repr(str(folder)), options=chosen(EngineSettings, self._options.given)
        )
        return render("hint", text) + render("code", call)

    def _reset(self) -> None:
        super()._reset()
        self._path.reset()
        self._kit.destination.reset()

    def _draw(self, state: sessions.SessionState) -> None:
        step = state.history.steps[-1]
        self._options.fill(self.desk.typed["build"])
        self._path.refresh()
        self._kit.destination.refresh()
        self._ranges.show(step.graph, self._options.given.get("shapes"))
        proposal = self._ranges.text
        self._shapes.placeholder = f"{proposal}\nLeave it empty for that proposal. A blank line starts another profile."
        set_visible(self._shapes, proposal or self.activity.failed or self._shapes.value)
        self._build.button_style = "" if step.engine else "primary"
        self.activity.mirror(state.outcome("build"))
        is_original = state.model is None and len(state.history.steps) == 1
        self._warning.value = "" if is_original else render("before_building", sessions.standing(state))
        lack = wb.why_no_tensorrt()
        if lack:  # the settings still serve a kit
            self._warning.value += render("banner", "remark", "", lack)
        self.activity.allow(self._build, not lack)
        self._result.value = self._result_html(state)
        self._draw_layers(state)

    def _draw_layers(self, state: sessions.SessionState) -> None:
        step, timed = state.history.steps[-1], state.outcome("layer_times")
        engine = step.engine if step.engine and step.engine.path.is_file() and not self.activity.failed else None
        set_visible(self._time, engine)
        if engine is None:
            self._layers.show(step.graph, (), "")
        elif timed and timed.options["engine"] is engine:
            self._layers.show(
                step.graph, timed.result.layers, f"Timed in {timed.result.runner}, on {timed.result.inputs}."
            )
        else:
            self._layers.show(step.graph, engine.layers, exploring.plan_summary(engine))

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
