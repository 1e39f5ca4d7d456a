"""Progress, Cancel and errors: the visible home of whatever a panel does."""

from __future__ import annotations

import functools
import queue
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import ipywidgets as ui

import workbench as wb

from .controls import row, set_visible
from .markup import render

Result = TypeVar("Result")

_SECONDS_BETWEEN_UPDATES = 0.1  # Jupyter drops messages that come too fast


class Activity(ui.VBox):
    """Runs one piece of work at a time off the kernel's main thread, and shows how it went."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._job: wb.Job[Any] | None = None
        self._updated = 0.0
        self._bar = ui.FloatProgress(max=1)
        self._status = ui.HTML()
        self._cancel = ui.Button(description="Cancel", tooltip="Stop this work")
        self._cancel.on_click(lambda _: self.cancel())
        self._progress = row(self._bar, self._cancel, self._status)
        self._outcome = ui.HTML()
        set_visible(self._progress, False)
        self.busy = False
        self._unfinished: queue.Queue[None] = queue.Queue()
        super().__init__([self._progress, self._outcome])

    def run(self, label: str, work: Callable[[], Result], then: Callable[[Result], None] | None = None) -> None:
        """Start work, unless some is running. ``then`` gets its result."""
        if self.busy:
            return
        self.busy = True
        self._unfinished.put(None)
        self.clear()
        self._cancel.disabled = False
        self._show_share(None)
        self._status.value = render("hint", f"{label}…")
        set_visible(self._progress, True)
        self._on_change()
        self._job = wb.Job(work, on_progress=self._advance, on_done=functools.partial(self._finish, then))

    def wait(self) -> None:
        """Wait until the work in progress has ended, and its result has been handed on."""
        self._unfinished.join()

    def cancel(self) -> None:
        """Stop the work in progress."""
        if self.busy and self._job:
            self._cancel.disabled = True
            self._status.value = render("hint", "Cancelling…")
            self._job.cancel()

    def guarded(self, callback: Callable[..., object]) -> Callable[..., None]:
        """Wrap a callback so that its exceptions show here. Jupyter would put them in a log that nobody reads."""

        def call(*arguments: Any) -> None:
            try:
                callback(*arguments)
            except Exception as error:
                self.fail(error)

        return call

    def button(self, label: str, action: Callable[[], object], *, primary: bool = False) -> ui.Button:
        """Make a button whose errors show here."""

        def press(_: object) -> None:
            self.clear()
            action()

        button = ui.Button(description=label, button_style="primary" if primary else "")
        button.on_click(self.guarded(press))
        return button

    @property
    def failed(self) -> bool:
        """Whether an error is on show."""
        return bool(self._outcome.value)

    def clear(self) -> None:
        """Remove the last error."""
        self._outcome.value = ""

    def fail(self, error: BaseException) -> None:
        """Show an error."""
        if isinstance(error, wb.CancelledError):
            self._outcome.value = render("banner", "remark", "Cancelled.", "Nothing was changed.")
        elif isinstance(error, wb.WorkbenchError):
            self._outcome.value = render("findings", error.findings, "error")
        else:
            details = "".join(traceback.format_exception(error))
            finding = wb.Finding(
                "widget", f"Unexpected {type(error).__name__}: {error}"[:500], details=details, code="unexpected-error"
            )
            self._outcome.value = render("findings", [finding], "error")

    def _advance(self, activity: str, done: float | None) -> None:
        now = time.monotonic()
        # A stage of unknown length may be long, so its name always shows.
        if not self._cancel.disabled and (done is None or now - self._updated > _SECONDS_BETWEEN_UPDATES):
            self._updated = now
            self._show_share(done)
            self._status.value = render("hint", f"{activity}…")

    def _show_share(self, done: float | None) -> None:
        self._bar.value = 1 if done is None else done
        (self._bar.add_class if done is None else self._bar.remove_class)("wb-unknown-share")

    def _finish(self, then: Callable[[Any], None] | None, job: wb.Job[Any]) -> None:
        try:
            result = job.result()
            if then:
                then(result)
        except BaseException as error:
            self.fail(error)
        set_visible(self._progress, False)
        self.busy = False
        self._on_change()
        self._unfinished.get()
        self._unfinished.task_done()
