"""The controls below the tabs: Next, and saving or copying the whole workflow."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import anywidget
import ipywidgets as ui
import traitlets

import workbench as wb
from workbench.session.file_names import work_files

from .activity import Activity
from .controls import row, set_visible
from .destination import Destination
from .markup import STATIC, render


class CopyButton(anywidget.AnyWidget):
    """Puts ``text`` on the clipboard."""

    _esm = STATIC / "copy-button.js"
    text = traitlets.Unicode().tag(sync=True)


class Footer(ui.VBox):
    """The Next button, and beside it the buttons for the whole session."""

    def __init__(self, next_button: ui.Button) -> None:
        self.activity = Activity(lambda: None)
        self._session: wb.Session | None = None
        self._stop_observing: Callable[[], None] = lambda: None
        self._copy = CopyButton()
        self._folder = Destination("Work folder", "my-work", self.activity, self._files, width="230px")
        self._outcome = ui.HTML()
        self._copy.on_msg(lambda *_: setattr(self._outcome, "value", render("code", self._copy.text)))
        saving = row(self._copy, self._folder.field, self.activity.button("Save work", self._save))
        saving.add_class("wb-trailing")
        super().__init__(
            [row(next_button, saving), self._folder.notes.add_class("wb-trailing"), self.activity, self._outcome]
        )
        self.add_class("wb-footer")
        self.attach(None)

    def attach(self, session: wb.Session | None) -> None:
        """Switch to another session."""
        self._stop_observing()
        self._session = session
        self._stop_observing = session.observe(self._update) if session else lambda: None
        set_visible(self, session)
        self._folder.reset()
        self._update()

    def _update(self) -> None:
        session = self._session  # another thread may detach it
        self._copy.text = session.code() if session else ""
        self._outcome.value = ""
        self._folder.refresh()

    def _files(self, folder: Path) -> list[Path]:
        session = self._session
        return work_files(session, folder) if session else []

    def _save(self) -> None:
        if not self._folder.path or self._session is None:
            raise wb.InputError("Name a folder to save the work in.", code="missing-argument")
        self._folder.save("Saving", self._session.save, self._show_saved)

    def _show_saved(self, folder: Path) -> None:
        self._outcome.value = render("hint", f"Saved. To go on later, load {folder} as the model.")
