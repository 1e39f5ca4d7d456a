"""Step 3: exporting to ONNX."""

from __future__ import annotations

import ipywidgets as ui

import workbench as wb

from .controls import row
from .markup import render
from .panel import Panel


class ExportPanel(Panel):
    """Exports the model, and shows the verdict against PyTorch."""

    step = "export"
    purpose = "Export to ONNX. The result is run, and held against PyTorch on the example and on inputs it hasn't seen."

    def __init__(self) -> None:
        super().__init__()
        self._export = self._button("Export to ONNX", self._start, primary=True)
        self._result = ui.HTML()
        self._lay_out([row(self._export), self.activity, self._result])

    def _start(self) -> None:
        self.activity.run("Exporting", self._session.export)

    def _obstacle(self) -> str | None:
        if self.session and not self.session.model:
            return "This model is ONNX already, so there is nothing to export."
        return super()._obstacle()

    def _draw(self, session: wb.Session) -> None:
        self._export.disabled = self.activity.busy
        self._export.button_style = "" if session.history else "primary"
        self._result.value = "".join(
            render("verdict", step.comparison)
            + render("figures", step.comparison)
            + render("findings", step.graph.findings)
            for step in session.history[:1]
        )
