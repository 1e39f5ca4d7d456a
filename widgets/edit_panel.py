"""Step 4: surgery beside Netron."""

from __future__ import annotations

from typing import Any

import ipywidgets as ui

import workbench as wb

from .activity import Activity
from .controls import row, text_box
from .inspector import Inspector
from .markup import render
from .netron_view import NetronView
from .panel import GraphPanel


class EditPanel(GraphPanel):
    """The graph in Netron, an inspector, the verdict and the history."""

    step = "edit"
    purpose = "Click a node to see where it came from, remove it or rewire it. Each edit is checked, and can be undone."

    def __init__(self) -> None:
        super().__init__()
        guarded = self.activity.guarded
        self._checking = Activity(self.refresh)
        self._verdict_slot = ui.HTML().add_class("wb-verdict-slot")
        self._undo = self._button("Undo", lambda: self._session.undo())
        self._redo = self._button("Redo", lambda: self._session.redo())
        self._view = NetronView(self.activity.fail)
        self._view.observe(lambda _: self.refresh(), "selected")
        self._names = ui.Combobox(description="Node", placeholder="click one, or type its name")
        self._names.observe(guarded(self._on_typed), "value")
        self._listed: wb.Graph | None = None
        self._inspector = Inspector(self._apply, guarded)
        self._history, self._saved = ui.HTML(), ui.HTML()
        self._path = text_box("Save as", "edited.onnx", width="300px")
        side = ui.VBox([self._names, self._inspector, ui.HTML(render("heading", "History")), self._history])
        self._lay_out(
            [
                self._verdict_slot,
                row(self._undo, self._redo, self._checking),
                self.activity,
                ui.HBox([self._view, side.add_class("wb-inspector")]).add_class("wb-editor"),
                row(self._path, self._button("Save ONNX", self._save), self._saved),
            ]
        )

    def _apply(self, edit: wb.edits.Edit) -> None:
        self.activity.clear()
        self._session.apply(edit, check=False)

    def _save(self) -> None:
        self._saved.value = ""
        self._saved.value = render("hint", f"Saved {self._session.graph.save(self._path.value.strip())}.")

    def _on_typed(self, change: Any) -> None:
        if change.new in self._names.options:
            self._view.selected = change.new

    def _reset(self) -> None:
        super()._reset()
        self._checking.cancel()
        self._view.selected = ""

    def _draw(self, session: wb.Session) -> None:
        history = session.history
        graph = history[-1].graph
        if graph is not self._listed:
            self._listed = graph
            self._names.options = [node.name for node in graph.nodes]
            self._saved.value = ""
        if self._view.selected not in self._names.options:
            self._view.selected = ""
        self._names.value = self._view.selected
        self._view.show(graph)
        self._inspector.show(graph, self._view.selected)
        self._undo.disabled, self._redo.disabled = len(history) < 2, not session.undone
        self._verdict_slot.value = self._verdict_html(session)
        self._history.value = render("history", session.history, session.undone)

    def _verdict_html(self, session: wb.Session) -> str:
        if session.model is None and len(session.history) == 1:
            return render(
                "banner", "remark", "No edits yet.", "Each one will be held against the graph as it was loaded."
            )
        if result := self._verdict(session, self._checking):
            return render("verdict", result)
        return render("banner", "remark", "Checking…" if self._checking.busy else "Not checked.", "")
