"""Step 6: building a TensorRT engine."""

from __future__ import annotations

import ipywidgets as ui

import workbench as wb

from .controls import row, text_box
from .markup import render
from .panel import GraphPanel


class BuildPanel(GraphPanel):
    """Builds the current graph, with progress and Cancel."""

    step = "build"
    purpose = "Build a TensorRT engine from the current graph. TensorRT-RTX needs no GPU for that."

    def __init__(self) -> None:
        super().__init__()
        self._path = text_box("Engine file", "model.engine")
        self._build = self.activity.button("Build engine", self._start, primary=True)
        self._warning, self._result = ui.HTML(), ui.HTML()
        self._lay_out([self._warning, row(self._path, self._build), self.activity, self._result])

    def _start(self) -> None:
        session, path = self._session, self._path.value.strip()
        self.activity.run("Starting TensorRT", lambda: session.build(path))

    def _obstacle(self) -> str | None:
        return wb.why_no_tensorrt() or super()._obstacle()

    def _draw(self, session: wb.Session) -> None:
        step = session.history[-1]
        self._build.disabled = self.activity.busy
        self._build.button_style = "" if step.engine else "primary"
        differs = step.comparison and step.comparison.verdict == "mismatch"
        text = "This graph doesn't match the original model, and neither will its engine."
        self._warning.value = render("banner", "inconclusive", "Note:", text) if differs else ""
        self._result.value = engine_html(step.engine) + render("findings", step.engine.findings) if step.engine else ""


def engine_html(engine: wb.Engine) -> str:
    """Say what was built, and that it has not run."""
    return render("banner", "engine", "Engine:", str(engine))
