"""Exporting a PyTorch model to ONNX, TorchScript or a .pt2 file."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.options.export import ExportOptions

from ..controls import LABEL_STYLE, close_all, row, set_visible
from ..destination import Destination
from ..graph_view.explorer import Explorer
from ..markup import render
from ..option_form import OptionForm
from .panel import Panel

_FILE_FORMATS = {"TorchScript": ("export_torchscript", "model.pt"), ".pt2": ("export_pt2", "model.pt2")}


class ExportPanel(Panel):
    """Exports the model, and shows the verdict against PyTorch."""

    step = "export"
    purpose = (
        "Export the model. The result is run, and compared with PyTorch on the example and on inputs it hasn't seen."
    )

    def __init__(self) -> None:
        super().__init__()
        self._format = ui.Dropdown(description="Format", options=["ONNX", *_FILE_FORMATS], style=LABEL_STYLE)
        self._format.layout.width = "190px"
        self._format.observe(lambda _: self._fit_format(), "value")
        self._path = Destination("File", "model.pt", self.activity, width="240px")
        self._export = self.activity.button("Export to ONNX", self._start, primary=True)
        self._options = OptionForm("Dynamic axes and other options", ExportOptions)
        self._result, self._file_result = ui.HTML(), ui.HTML()
        self._attempt = ""  # the Python for an export that the session doesn't record
        self._wrong = ui.VBox()
        self._exported: wb.Graph | None = None
        controls = row(self._format, self._path.field, self._export)
        asking = [controls, self._path.notes, self._options]
        self._lay_out([*asking, self.activity, self._wrong, self._result, self._file_result])
        self._fit_format()

    def _fit_format(self) -> None:
        is_onnx = self._format.value == "ONNX"
        self._export.description = f"Export to {self._format.value}"
        self._path.reset(None if is_onnx else _FILE_FORMATS[self._format.value][1])
        self._forget_attempt()
        set_visible(self._path.field, not is_onnx)
        set_visible(self._result, is_onnx)
        for name, field in self._options.fields.items():
            set_visible(field, is_onnx or name in _file_options(self._format.value))
        self.refresh()

    def _forget_attempt(self) -> None:
        self.activity.clear()
        self._file_result.value = self._attempt = ""
        old = self._wrong.children
        self._wrong.children = []
        for part in old:
            close_all(part)
            part.close()

    def _start(self) -> None:
        self._forget_attempt()
        session, options = self._session, self._options.given
        if self._format.value == "ONNX":
            self.activity.run("Exporting", lambda: self._to_onnx(session, options))
        else:
            self._path.save("Exporting", partial(self._to_file, session, **options))

    def _to_onnx(self, session: wb.Session, options: dict[str, Any]) -> None:
        self._attempt = f"graph = wb.export(model{_keywords(options)})"
        try:
            session.export(**options)
            self._attempt = ""
        except wb.ExportError as error:
            if error.graph is not None:
                self._show_wrong_export(error)
            raise

    def _show_wrong_export(self, error: wb.ExportError) -> None:
        view = Explorer(self.activity, lambda: None)
        view.show(error.graph)
        suspect = next((finding.node for finding in error.findings if finding.node), None)
        if suspect:
            view.select(("node", suspect))
        self._wrong.children = [ui.HTML(render("heading", "The wrong export, which was not kept")), view]

    def _to_file(self, session: wb.Session, path: str, **options: Any) -> None:
        function = _FILE_FORMATS[self._format.value][0]
        self._attempt = f"wb.{function}(model, {path!r}{_keywords(options)})"
        file = getattr(wb, function)(session.model, path, **options)
        saved = render("hint", f"Saved {file.path}. The next steps need ONNX.")
        self._file_result.value = _checked(file.comparison) + saved

    def _obstacle(self) -> str | None:
        if self.session and not self.session.model:
            return "This model is ONNX already, so there is nothing to export."
        return super()._obstacle()

    def _reset(self) -> None:
        super()._reset()
        self._options.fill({})
        self._path.reset()
        self._forget_attempt()

    def is_done(self, session: wb.Session) -> bool:
        return bool(session.history)

    def _python(self, session: wb.Session) -> str:
        return self._attempt or (super()._python(session) if self._format.value == "ONNX" else "")

    def _draw(self, session: wb.Session) -> None:
        self._path.refresh()
        first = next(iter(session.history), None)
        if first and first.graph is not self._exported:  # the doctor may have exported it
            self._exported = first.graph
            self._forget_attempt()
            self._options.fields["workarounds"].value = _typed(session.recipe.export.get("workarounds", ""))
        self._export.disabled = self._format.disabled = self.activity.busy
        self._export.button_style = "" if session.history else "primary"
        parts = []
        if self.activity.failed:
            parts.append(render("hint", "The Doctor step finds every cause, and tries fixes."))
            if first:
                parts.append(render("hint", "The earlier export is kept:"))
        if first:
            if first.comparison:
                parts.append(_checked(first.comparison))
            parts.append(render("interface", first.graph))
        self._result.value = "".join(parts)


def _file_options(file_format: str) -> Collection[str]:
    """Return the names of the options that the export to a format other than ONNX takes."""
    return inspect.signature(getattr(wb, _FILE_FORMATS[file_format][0])).parameters.keys()


def _typed(names: Any) -> str:
    return names if isinstance(names, str) else ", ".join(names)


def _keywords(options: dict[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items())


def _checked(result: wb.Comparison | None) -> str:
    return render("verdict", result) + render("figures", result)
