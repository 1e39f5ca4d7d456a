"""Editing the graph, which Netron draws."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench import session as sessions
from workbench.session.file_names import graph_files, script_files

from ..activity import Activity
from ..controls import row, tick_box
from ..desk import Desk
from ..destination import Destination, SaveRow
from ..graph_view.explorer import Explorer
from ..graph_view.inspector import Inspector
from ..markup import render, saved
from ..views.edit_box import EditBox
from ..views.edit_forms import forms_for
from ..views.pair_chooser import PairChooser
from ..wording import LABELS
from .panel import GraphPanel


class EditPanel(GraphPanel):
    """The graph in Netron, an inspector with the edits that suit the selection, the verdict and the history."""

    step = "edit"
    purpose = "Click a block, a node or an edge to inspect or edit it, and double-click to unfold. Edits are checked."

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk, changes=True)
        self._verdict_slot = ui.HTML().add_class("wb-verdict-slot")
        self._explorer = Explorer(self.activity, desk.redraw, is_linked=True)
        self._inspector = Inspector(self.activity, self._explorer)
        self._edits = EditBox(self.activity, self._apply)
        self._drawn: object = None
        self._inspected: object = None
        self._history = ui.HTML()
        self._onnx = SaveRow(
            desk, ("Graph", "Save ONNX"), "edited.onnx", self._save_onnx, self._onnx_files, self._saved
        )
        saving, self._replaying = Activity(desk), Activity(desk, changes=True)
        self._recipe = Destination(
            "Recipe", "recipe.json", saving, self._recipe_files, width="280px", shows_names=False
        )
        self._recipe.field.observe(lambda _: self._follow_recipe_field(), "value")
        self._recipe_hint = ui.HTML()
        self._trust = tick_box(LABELS["trust"])
        self._explorer.put_beside([self._inspector, self._edits, self.activity])
        self._pair = PairChooser(desk)
        recipes = (
            saving.button("Save recipe", self._save_recipe, on_enter=True),
            saving.button("Save script", self._save_script),
            self._replaying.button("Replay", self._replay),
        )
        self._lay_out(
            [
                self._verdict_slot,
                self._explorer,
                self._history,
                self._pair,
                self._onnx,
                row(self._recipe.field, *recipes, self._trust),
                self._recipe.notes,
                saving,
                self._replaying,
                self._recipe_hint,
            ]
        )

    def _apply(self, edits: Sequence[wb.edits.Edit], then: Callable[[], None]) -> None:
        work = partial(self._session.apply, *edits, check=False)
        self.activity.run("Editing", work, lambda _: then(), variant=list(map(str, edits)))

    def _saved(self, path: Path) -> str:
        return saved(path) + render("waiting_left_out", self.desk.waiting_edits)

    def _save_onnx(self, path: str, **options: bool) -> Path:
        return self._session.graph.save(path, **options)

    def _onnx_files(self, path: Path) -> list[Path]:
        return graph_files(self._session.graph, path)

    def _save_recipe(self) -> None:
        self._recipe.save("Saving", self._recipe_to_save().save, self._saved)

    def _save_script(self) -> None:
        recipe = self._recipe_to_save()
        self._recipe.save(
            "Saving", lambda path, **options: recipe.save_script(_script_for(path), **options), self._saved
        )

    def _recipe_files(self, path: Path) -> list[Path]:
        return [path, *script_files(self._session.recipe, _script_for(path))]

    def _follow_recipe_field(self) -> None:
        self._trust.value = False  # consent is for one file
        self._explain_recipe_buttons()

    def _explain_recipe_buttons(self) -> None:
        names = list(map(str, self._recipe.files))
        sentences = []
        if names:
            sentences.append(f"Save recipe writes {names[0]}. Save script writes {' and '.join(names[1:])}.")
        if self._recipe.path_to_read != self._recipe.path:
            sentences.append(f"Replay reads {self._recipe.path_to_read}.")
        self._recipe_hint.value = render("hint", " ".join(sentences))

    def _recipe_to_save(self) -> wb.Recipe:
        """Return the recipe. An empty one is refused, as it might overwrite a file meant for Replay."""
        recipe = self._session.recipe
        if not recipe.steps:
            message = "There are no edits to save yet. To use a saved recipe, press Replay."
            raise wb.InputError(message, code="nothing-to-do")
        return recipe

    def _replay(self) -> None:
        session, path, trust = self._session, self._recipe.path_to_read, self._trust.value

        def replay() -> str:
            recipe, first = wb.Recipe.open(path, trust=trust), session.history[0].graph
            state = sessions.replay_unchecked(session, recipe)
            is_exported_again = state.history.steps[0].graph is not first
            return render("replayed", path, recipe, is_exported_again, sessions.unused_options(state, recipe))

        self._replaying.run("Replaying", replay, lambda report: report, variant=path)

    def _reset(self) -> None:
        super()._reset()
        self._drawn = self._inspected = None
        self._explorer.forget()
        self._edits.discard()
        self._onnx.destination.reset()
        self._recipe.reset()

    def _come_into_view(self) -> None:
        self._drawn = None  # files may have come and gone

    def _draw(self, state: sessions.SessionState) -> None:
        steps = state.history.steps
        graph, diff = steps[-1].graph, sessions.last_change(self._session, state)
        self._verdict_slot.value = self._verdict_html(state)
        self._explorer.show(graph, _troubles(state) | exploring.after_change(diff))
        self._inspector.draw()
        self._pair.draw()
        if graph is not self._drawn:
            self._drawn = graph
            self._onnx.destination.refresh()
            self._recipe.refresh()
            self._explain_recipe_buttons()
        inspected = graph, self._explorer.selected
        if inspected != self._inspected:
            self._inspected = inspected
            self._edits.show(forms_for(self._explorer.graph_map, self._explorer.selected))
        self._history.value = render("history", steps, state.history.undone, diff)

    def _verdict_html(self, state: sessions.SessionState) -> str:
        if state.model is None and len(state.history.steps) == 1:
            text = "After each one, the graph is compared with the one that was loaded."
            return render("banner", "remark", "No edits yet.", text)
        return render("verdict_or_not", state.history.steps[-1].comparison, self.desk.is_checking)


def _troubles(state: sessions.SessionState) -> exploring.Marks:
    """Mark what the doctor and the comparison have found in the current graph."""
    examined, compared = state.outcome("doctor"), state.outcome("compare")
    blockers = examined.result.findings if examined and state.is_about_graph(examined.result) else ()
    return exploring.troubles(blockers, compared.result if compared else None)


def _script_for(recipe: str | Path) -> Path:
    """Return the path of the script that goes with the path in the Recipe field."""
    return Path(re.sub(r"(\.json|\.py)?$", ".py", str(recipe), count=1, flags=re.IGNORECASE))
