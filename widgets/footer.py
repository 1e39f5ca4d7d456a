"""The controls below the tabs: Next, and saving or copying the whole workflow."""

from __future__ import annotations

from pathlib import Path

import anywidget
import ipywidgets as ui
import traitlets

import workbench as wb
from workbench import session as sessions
from workbench.session.file_names import work_files

from .activity import Activity
from .controls import row, set_visible
from .desk import Desk
from .destination import Destination
from .markup import STATIC, render


class CopyButton(anywidget.AnyWidget):
    """Puts ``text`` on the clipboard."""

    _esm = STATIC / "copy-button.js"
    text = traitlets.Unicode().tag(sync=True)


class Footer(ui.VBox):
    """The Next button, and beside it the buttons for the whole session."""

    def __init__(self, desk: Desk, next_button: ui.Button) -> None:
        self._desk = desk
        self._session: wb.Session | None = None
        self._drawn: sessions.SessionState | None = None
        activity = Activity(desk)
        self._copy = CopyButton()
        self._folder = Destination("Work folder", "my-work", activity, self._files, width="230px")
        self._code = ui.HTML()
        self._copy.on_msg(lambda *_: setattr(self._code, "value", render("code", self._copy.text)))
        saving = row(self._copy, self._folder.field, activity.button("Save work", self._save, on_enter=True))
        saving.add_class("wb-trailing")
        below = [self._folder.notes.add_class("wb-trailing"), activity.add_class("wb-trailing"), self._code]
        super().__init__([row(next_button, saving), *below])
        self.add_class("wb-footer")
        set_visible(self, False)
        desk.add_part(activity.guarded(self._draw))

    def _draw(self) -> None:
        session = self._desk.session
        set_visible(self, session)
        if session is None:
            return
        if session is not self._session:
            self._session, self._drawn = session, None
            self._folder.reset("my-work")
        state, drawn = sessions.state_of(session), self._drawn
        self._drawn = state
        code = session.code()
        if code != self._copy.text:
            self._copy.text, self._code.value = code, ""
        if state.work_folder and state.work_folder is not (drawn and drawn.work_folder):
            self._folder.adopt(state.work_folder)
        if drawn is None or _first_graph(drawn) is not _first_graph(state):  # listing the files takes a while
            self._folder.refresh()

    def _files(self, folder: Path) -> list[Path]:
        session = self._desk.session
        return work_files(session, folder) if session else []

    def _save(self) -> None:
        self._folder.save("Saving", self._desk.loaded().save, self._report)

    def _report(self, folder: Path) -> str:
        text = render("hint", f"Saved. To go on later, load {folder} as the model.")
        return text + render("waiting_left_out", self._desk.waiting_edits)


def _first_graph(state: sessions.SessionState) -> wb.Graph | None:
    return next((step.graph for step in state.history.steps), None)
