"""Editing the graph, which Netron draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..controls import row, text_box
from ..graph_view.explorer import Explorer
from ..graph_view.inspector import Inspector
from ..graph_view.netron_view import Tint
from ..markup import render
from ..views.edit_box import EditBox
from ..views.edit_forms import forms_for
from .panel import GraphPanel

_ADDED = ("added", Tint("#00875a", "6 2"))
_CHANGED = ("changed", Tint("#c25e00", "2 2"))


class EditPanel(GraphPanel):
    """The graph in Netron, an inspector with the edits that suit the selection, the verdict and the history."""

    step = "edit"
    purpose = "Click a node, an edge or a weight to inspect or edit it. Each edit is checked, and can be undone."

    def __init__(self) -> None:
        super().__init__()
        button = self.activity.button
        self._checking = Activity(self.refresh)
        self._verdict_slot = ui.HTML().add_class("wb-verdict-slot")
        self._undo = button("Undo", lambda: self._session.undo())
        self._redo = button("Redo", lambda: self._session.redo())
        self._explorer = Explorer(self.activity, self.refresh)
        self._inspector = Inspector(self.activity, self._explorer)
        self._edits = EditBox(self.activity, self._apply)
        self._inspected: object = None
        self._history, self._saved = ui.HTML(), ui.HTML()
        self._onnx = text_box("Graph", "edited.onnx", width="260px")
        self._recipe = text_box("Recipe", "recipe.json", width="260px")
        self._trust = ui.Checkbox(description="It may run code", indent=False)
        side = ui.VBox([self._inspector, self._edits, self.activity, self._history]).add_class("wb-inspector")
        recipes = (
            button("Save recipe", lambda: self._save(self._recipe_with_steps().save, self._recipe.value)),
            button("Save script", self._save_script),
            button("Replay", self._replay),
        )
        self._lay_out(
            [
                self._verdict_slot,
                row(self._undo, self._redo, self._checking),
                ui.HBox([self._explorer, side]).add_class("wb-editor"),
                row(self._onnx, button("Save ONNX", lambda: self._save(self._session.graph.save, self._onnx.value))),
                row(self._recipe, *recipes, self._trust),
                self._saved,
            ]
        )

    def _apply(self, edits: Sequence[wb.edits.Edit], then: Callable[[], None]) -> None:
        work = partial(self._session.apply, *edits, check=False)
        self.activity.run("Editing", work, lambda _: then(), variant=list(map(str, edits)))

    def _save(self, save: Callable[[str], Path], path: str) -> None:
        self._saved.value = ""
        self.activity.run("Saving", lambda: save(path.strip()), self._show_saved, variant=path)

    def _show_saved(self, path: Path) -> None:
        self._saved.value = render("hint", f"Saved {path}.")

    def _recipe_with_steps(self) -> wb.Recipe:
        """Return the recipe to save. An empty one is refused, as it might overwrite a file meant for Replay."""
        recipe = self._session.recipe
        if not recipe.steps:
            message = "There are no edits to save yet. To use a saved recipe, press Replay."
            raise wb.InputError(message, code="nothing-to-do")
        return recipe

    def _save_script(self) -> None:
        self._save(self._recipe_with_steps().save_script, f"{self._recipe.value.strip().removesuffix('.json')}.py")

    def _replay(self) -> None:
        session, path, trust = self._session, self._recipe.value.strip(), self._trust.value
        self.activity.run("Replaying", lambda: session.replay(wb.Recipe.open(path, trust=trust)), variant=path)

    def _reset(self) -> None:
        super()._reset()
        self._checking.cancel()
        self._explorer.forget()
        self._edits.discard()
        self._saved.value = ""

    def _draw(self, session: wb.Session) -> None:
        history = session.history
        graph = history[-1].graph
        diff = session.diff(len(history) - 1)
        tints = {_ADDED: [node.name for node in diff.added], _CHANGED: [item.after.name for item in diff.changed]}
        self._explorer.show(graph, tints)
        inspected = graph, self._explorer.selected
        if inspected != self._inspected:
            self._inspected = inspected
            self._inspector.show(*inspected)
            self._edits.show(forms_for(*inspected))
        self._undo.disabled = len(history) < 2
        self._redo.disabled = not session.undone
        self._verdict_slot.value = self._verdict_html(session)
        self._history.value = render("history", session.history, session.undone, diff)

    def _verdict_html(self, session: wb.Session) -> str:
        if session.model is None and len(session.history) == 1:
            text = "After each one, the graph is compared with the one that was loaded."
            return render("banner", "remark", "No edits yet.", text)
        result = self._verdict(session, self._checking, earlier_too=True)
        if result:
            return render("verdict", result)
        return render("banner", "remark", "Checking…" if self._checking.busy else "Not checked.", "")
