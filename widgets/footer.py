"""What applies to the whole trip: saving it, and its script."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import anywidget
import ipywidgets as ui
import traitlets

import workbench as wb

from .activity import Activity
from .controls import row, set_visible, text_box
from .markup import STATIC, render


class CopyButton(anywidget.AnyWidget):
    """Puts ``text`` on the clipboard."""

    _esm = STATIC / "copy-button.js"
    text = traitlets.Unicode().tag(sync=True)


class Footer(ui.VBox):
    """The button that leads on, and beside it those for the whole session."""

    def __init__(self, leading_on: ui.Button) -> None:
        self.activity = Activity(lambda: None)
        self._session: wb.Session | None = None
        self._stop_observing: Callable[[], None] = lambda: None
        self._copy, self._folder, self._outcome = (
            CopyButton(),
            text_box("Work folder", "my-work", width="230px"),
            ui.HTML(),
        )
        self._copy.on_msg(lambda *_: setattr(self._outcome, "value", render("code", self._copy.text)))
        saving = row(self._copy, self._folder, self.activity.button("Save work", self._save)).add_class("wb-trailing")
        super().__init__([row(leading_on, saving), self.activity, self._outcome])
        self.add_class("wb-footer")
        self.attach(None)

    def attach(self, session: wb.Session | None) -> None:
        """Serve another session."""
        self._stop_observing()
        self._session, self._stop_observing = session, session.observe(self._update) if session else lambda: None
        set_visible(self, session)
        self._update()

    def _update(self) -> None:
        self._copy.text, self._outcome.value = self._session.code() if self._session else "", ""

    def _save(self) -> None:
        if not (folder := self._folder.value.strip()) or self._session is None:
            raise wb.InputError("Name a folder to save the work in.", code="missing-argument")
        told = render("hint", f"Saved. To go on later, load {folder} as the model.")
        self.activity.run(
            "Saving", partial(self._session.save, folder), lambda _: setattr(self._outcome, "value", told)
        )
