"""The progress bar of work in the background, with its Cancel button."""

from __future__ import annotations

import time
from collections.abc import Callable

import ipywidgets as ui

from .controls import set_visible
from .markup import render

_SECONDS_BETWEEN_UPDATES = 0.1  # Jupyter drops messages that come too fast


class Progress(ui.HBox):
    """A bar, Cancel, and the name of what is happening."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self._updated = 0.0
        self._bar, self._status = ui.FloatProgress(max=1), ui.HTML()
        self._cancel = ui.Button(description="Cancel", tooltip="Stop this work")
        self._cancel.on_click(lambda _: cancel())
        super().__init__([self._bar, self._cancel, self._status])
        self.add_class("wb-row").add_class("wb-progress")

    @property
    def is_cancelled(self) -> bool:
        """Whether the work has been asked to stop."""
        return bool(self._cancel.disabled)

    def start(self, label: str) -> None:
        """Appear for new work."""
        self._cancel.disabled = False
        self.advance(label, None)
        set_visible(self, True)

    def advance(self, activity: str, done: float | None) -> None:
        """Show what is happening, and the share that is done if that is known."""
        now = time.monotonic()
        # A stage of unknown length may be long, so its name always shows.
        if self.is_cancelled or (done is not None and now - self._updated < _SECONDS_BETWEEN_UPDATES):
            return
        self._updated = now
        self._status.value = render("hint", f"{activity}…")
        self._bar.value = 1 if done is None else done
        if done is None:
            self._bar.add_class("wb-unknown-share")
        else:
            self._bar.remove_class("wb-unknown-share")

    def show_cancelling(self) -> None:
        """Say that the work has been asked to stop."""
        self._cancel.disabled = True
        self._status.value = render("hint", "Cancelling…")
