"""Editing the graph, which Netron draws."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import ipywidgets as ui

import workbench as wb
from workbench.session.file_names import graph_files, script_files

from ..activity import Activity
from ..controls import row
from ..destination import Destination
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
        self._onnx = Destination(
            "Graph", "edited.onnx", self.activity, lambda path: graph_files(self._session.graph, path)
        )
        self._recipe = Destination("Recipe", "recipe.json", self.activity, self._recipe_files, shows_names=False)
        self._recipe.field.observe(lambda _: self._explain_recipe_buttons(), "value")
        self._recipe_hint = ui.HTML()
        self._trust = ui.Checkbox(description="It may run code", indent=False)
        side = ui.VBox([self._inspector, self._edits, self.activity, self._history]).add_class("wb-inspector")
        recipes = (
            button("Save recipe", self._save_recipe),
            button("Save script", self._save_script),
            button("Replay", self._replay),
        )
        self._lay_out(
            [
                self._verdict_slot,
                row(self._undo, self._redo, self._checking),
                ui.HBox([self._explorer, side]).add_class("wb-editor"),
                row(self._onnx.field, button("Save ONNX", self._save_onnx)),
                self._onnx.notes,
                row(self._recipe.field, *recipes, self._trust),
                self._recipe_hint,
                self._recipe.notes,
                self._saved,
            ]
        )

    def _apply(self, edits: Sequence[wb.edits.Edit], then: Callable[[], None]) -> None:
        work = partial(self._session.apply, *edits, check=False)
        self.activity.run("Editing", work, lambda _: then(), variant=list(map(str, edits)))

    def _save(self, destination: Destination, write: Callable[..., Path]) -> None:
        self._saved.value = ""
        destination.save("Saving", write, self._show_saved)

    def _save_onnx(self) -> None:
        self._save(self._onnx, lambda path, **options: self._session.graph.save(path, **options))

    def _save_recipe(self) -> None:
        self._save(self._recipe, lambda path, **options: self._recipe_with_steps().save(path, **options))

    def _save_script(self) -> None:
        def write(path: str, **options: bool) -> Path:
            return self._recipe_with_steps().save_script(_script_for(path), **options)

        self._save(self._recipe, write)

    def _recipe_files(self, path: Path) -> list[Path]:
        return [path, *script_files(self._session.recipe, _script_for(path))]

    def _explain_recipe_buttons(self) -> None:
        names = list(map(str, self._recipe.files))
        sentences = []
        if names:
            sentences.append(f"Save recipe writes {names[0]}. Save script writes {' and '.join(names[1:])}.")
        if self._recipe.path_to_read != self._recipe.path:
            sentences.append(f"Replay reads {self._recipe.path_to_read}.")
        self._recipe_hint.value = render("hint", " ".join(sentences))

    def _show_saved(self, path: Path) -> None:
        self._saved.value = render("hint", f"Saved {path}.")

    def _recipe_with_steps(self) -> wb.Recipe:
        """Return the recipe to save. An empty one is refused, as it might overwrite a file meant for Replay."""
        recipe = self._session.recipe
        if not recipe.steps:
            message = "There are no edits to save yet. To use a saved recipe, press Replay."
            raise wb.InputError(message, code="nothing-to-do")
        return recipe

    def _replay(self) -> None:
        session, path, trust = self._session, self._recipe.path_to_read, self._trust.value
        self.activity.run("Replaying", lambda: session.replay(wb.Recipe.open(path, trust=trust)), variant=path)

    def _reset(self) -> None:
        super()._reset()
        self._checking.cancel()
        self._explorer.forget()
        self._edits.discard()
        self._onnx.reset()
        self._recipe.reset()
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
        self._onnx.refresh()
        self._recipe.refresh()
        self._explain_recipe_buttons()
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


def _script_for(recipe: str | Path) -> Path:
    """Return the path of the script that goes with the path in the Recipe field."""
    return Path(re.sub(r"(\.json|\.py)?$", ".py", str(recipe), count=1, flags=re.IGNORECASE))
