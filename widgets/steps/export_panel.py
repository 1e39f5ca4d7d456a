"""Exporting a PyTorch model to ONNX, TorchScript or a .pt2 file."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.options.export import ExportOptions
from workbench.options.sameness import chosen, is_same
from workbench.session.file_names import graph_files

from ..controls import LABEL_STYLE, row, set_visible
from ..desk import Desk
from ..destination import Destination, SaveRow
from ..graph_view.explorer import Explorer
from ..markup import render
from ..option_form import OptionForm
from ..views.axis_tables import AxesTable
from .panel import Panel

# The library's function for each format, and the name to offer for its file.
_FORMATS = {
    "ONNX": ("export", None),
    "TorchScript": ("export_torchscript", "model.pt"),
    ".pt2": ("export_pt2", "model.pt2"),
}


class ExportPanel(Panel):
    """Exports the model, and shows the verdict against PyTorch."""

    step = "export"
    purpose = (
        "Tick the axes whose size may vary, and export the model. The result is run, and compared with PyTorch on the "
        "example and on inputs it hasn't seen."
    )

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk, changes=True)
        self._format = ui.Dropdown(description="Format", options=list(_FORMATS), style=LABEL_STYLE)
        self._format.layout.width = "190px"
        self._format.observe(lambda _: self._fit_format(), "value")
        self._path = Destination("File", "model.pt", self.activity, width="240px")
        self._export = self.activity.button("Export to ONNX", self._start, primary=True, on_enter=True)
        self._options = OptionForm("Dynamic axes and other options", ExportOptions, on_typing=self._note_typing)
        self._axes = AxesTable(partial(setattr, self._options.fields["dynamic"], "value"))
        for control in (self._format, self._axes, *self._options.fields.values()):
            self.activity.allow(control)
        self._result = ui.HTML()
        self._wrong = ui.VBox()
        self._explorer: Explorer | None = None  # made on first use, since it loads Netron
        self._saving = SaveRow(desk, ("ONNX file", "Save ONNX"), "model.onnx", self._save, self._onnx_files)
        controls = row(self._format, self._path.field, self._export)
        asking = [self._axes, self._options, controls, self._path.notes]
        self._lay_out([*asking, self.activity, self._wrong, self._result, self._saving])
        self._fit_format()

    @property
    def _call(self) -> str:
        return _FORMATS[self._format.value][0]

    def _fit_format(self) -> None:
        file = _FORMATS[self._format.value][1]
        self._export.description = f"Export to {self._format.value}"
        self._path.reset(file)
        self.activity.clear()
        set_visible(self._path.field, file)
        for name, field in self._options.fields.items():
            set_visible(field, name in _options_of(self._call))
        self.desk.redraw()

    def _note_typing(self, options: dict[str, Any]) -> None:
        self.desk.typed["export"] = options
        self.desk.redraw()

    def _typed(self) -> dict[str, Any]:
        return {name: value for name, value in self._options.given.items() if name in _options_of(self._call)}

    def _start(self) -> None:
        if self._call == "export":
            self.activity.run("Exporting", partial(self._session.export, **self._typed()))
        else:
            self._path.save("Exporting", partial(sessions.export_file, self._session, self._call, **self._typed()))

    def _save(self, path: str, **options: bool) -> Path:
        return self._session.history[0].graph.save(path, **options)

    def _onnx_files(self, path: Path) -> list[Path]:
        history = self._session.history
        return graph_files(history[0].graph, path) if history else []

    def _obstacle(self, state: sessions.SessionState | None) -> str | None:
        if state and not state.model:
            return "This model is ONNX already, so there is nothing to export."
        return super()._obstacle(state)

    def _reset(self) -> None:
        super()._reset()
        self._path.reset()
        self._saving.destination.reset()

    def _python(self, state: sessions.SessionState) -> str:
        if self._call != "export":
            return sessions.file_export(state, self._call)
        return "graph = " + sessions.call_of("export", "model", options=state.last_options("export"))

    def _draw(self, state: sessions.SessionState) -> None:
        assert state.model is not None
        self._options.fill(self.desk.typed["export"])
        self._axes.show(state.model, self._options.given)
        outcome = state.outcome(self._call)
        self.activity.mirror(outcome)
        self._show_wrong_export(outcome.error if outcome else None)
        is_onnx, steps = self._call == "export", state.history.steps
        self._export.button_style = "" if steps and is_onnx else "primary"
        self._result.value = self._onnx_result(state, outcome) if is_onnx else self._file_result(state.model, outcome)
        set_visible(self._saving, is_onnx and steps)
        (self._saving.destination if is_onnx else self._path).refresh()

    def _onnx_result(self, state: sessions.SessionState, outcome: sessions.Outcome | None) -> str:
        has_failed = bool(outcome and outcome.error)
        advice = render("hint", "The Doctor step finds every cause, and tries fixes.") if has_failed else ""
        if not state.history.steps:
            return advice
        first = state.history.steps[0]
        is_as_typed = is_same(chosen(ExportOptions, state.export_options), self._typed())
        result = render("exported", first.graph, first.comparison, len(state.history.steps) - 1)
        if has_failed or not is_as_typed:
            made_by = sessions.snippet(state, "export")
            return advice + render("earlier", "The earlier export is kept. It has other options:", made_by, result)
        return result

    def _file_result(self, model: wb.Model, outcome: sessions.Outcome | None) -> str:
        if outcome is None or outcome.error:
            return ""
        result = render("exported_file", outcome.result, model)
        if is_same(dict(outcome.options), self._typed()):
            return result
        return render("earlier", "The earlier file has other options.", "", result)

    def _show_wrong_export(self, error: wb.WorkbenchError | None) -> None:
        graph = getattr(error, "graph", None)
        set_visible(self._wrong, graph)
        if error is None or graph is None or (self._explorer and self._explorer.graph is graph):
            return
        if self._explorer is None:
            self._explorer = Explorer(self.activity, lambda: None)
            self._wrong.children = [ui.HTML(render("heading", "The wrong export, which was not kept")), self._explorer]
        self._explorer.show(graph)
        suspect = next((finding.node for finding in error.findings if finding.node), None)
        if suspect:
            self._explorer.select(("node", suspect))


def _options_of(call: str) -> Collection[str]:
    return inspect.signature(getattr(wb, call)).parameters.keys()
