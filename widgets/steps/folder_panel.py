"""Engines for a folder of models."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.saving.rule import OwnFiles

from ..activity import Activity
from ..controls import path_box, row, tick_box
from ..desk import Desk
from ..destination import ReplaceQuestion, may_be_overruled
from ..markup import render, style_sheet
from ..page import Page
from ..wording import LABELS

_WRITES = (
    "For each model it writes NAME_PRECISION.engine and NAME_PRECISION.engine.json, and after a conversion to half "
    "precision also converted/NAME_PRECISION.onnx."
)


class FolderPanel(ui.VBox):
    """Builds each ONNX file of a folder, with a live row for each. The arguments fill in its fields."""

    def __init__(self, folder: object = "", output: object = "engines", *, config: object = "") -> None:
        self.result: wb.FolderBuild | None = None
        desk = Desk()
        self._activity = Activity(desk, what_stays=self._what_stays)
        self._folder = path_box("Models", str(folder), placeholder="a folder of .onnx files", width="280px")
        self._output = path_box("Engines", str(output), width="220px")
        self._config = path_box("Config", str(config or ""), placeholder="build.toml, or empty", width="260px")
        self._trust = tick_box(LABELS["trust"])
        self._trust.tooltip = "The plugin libraries that a config names run code when they load."
        self._build = self._activity.button("Build all", self._start, primary=True, on_enter=True)
        self._own = OwnFiles()
        self._question = ReplaceQuestion(self._activity)
        self._rows, self._code = ui.HTML(), ui.HTML()
        asking = [
            row(self._folder, self._output, self._config),
            ui.HTML(render("hint", _WRITES)),
            row(self._build, self._trust),
        ]
        super().__init__([style_sheet(), Page(), *asking, self._question, self._activity, self._rows, self._code])
        self.add_class("wb-root").add_class("wb-panel").add_class("wb-folder")
        desk.add_part(self._draw)

    def close(self) -> None:
        """Stop the builds, and remove the widget."""
        self._activity.cancel()
        super().close()

    def _start(self) -> None:
        folder, output, config = (field.value.strip() for field in (self._folder, self._output, self._config))
        if not folder or not output:
            raise wb.InputError("Name the folder of models, and one for the engines.", code="missing-argument")
        options = {name: value for name, value in (("config", config), ("trust", self._trust.value)) if value}
        self._run(folder, output, options)

    def _run(self, folder: str, output: str, options: dict[str, Any]) -> None:
        arguments = ", ".join([repr(folder), repr(output), *(f"{name}={value!r}" for name, value in options.items())])
        self._code.value = render("code", f"result = wb.build_folder({arguments})")
        self._question.dismiss()
        self.result = None

        def work() -> None:
            with self._own.only():
                result = wb.build_folder(folder, output, on_update=self._update, **options)
            refused = [item for model in result.models for item in model.findings if item.code == "would-overwrite"]
            if may_be_overruled(refused):
                self._question.ask(refused, partial(self._run, folder, output, {**options, "overwrite": True}))

        self._activity.run("Starting", work)

    def _update(self, result: wb.FolderBuild) -> None:
        self.result = result
        self._draw()

    def _what_stays(self) -> str:
        built = [model.name for model in self.result.models if model.status == "built"] if self.result else []
        return f"These were built before that, and are kept: {', '.join(built)}." if built else "No engine was built."

    def _draw(self) -> None:
        self._rows.value = render("folder", self.result, self._activity.busy) if self.result else ""

    def __repr__(self) -> str:
        return "FolderPanel: run this cell in Jupyter to build engines for a folder of ONNX files."
