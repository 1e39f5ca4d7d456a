"""The part of a panel that runs its work, and shows the progress, a Cancel button and errors."""

from __future__ import annotations

import functools
import queue
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import ipywidgets as ui

import workbench as wb
from workbench.logs import logger

from .controls import row, set_visible
from .markup import render

Result = TypeVar("Result")

_SECONDS_BETWEEN_UPDATES = 0.1  # Jupyter drops messages that come too fast


class Activity(ui.VBox):
    """Runs one piece of work at a time off the kernel's main thread, and shows how it went."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = self.guarded(on_change)
        # A panel holds its own lock while it starts work, so no panel's code is ever called under this one.
        self._lock = threading.RLock()
        self._action: tuple[str, object] | None = None  # the label and the variant of the work in progress
        self._job: wb.Job[Any] | None = None
        self._unfinished: queue.Queue[None] = queue.Queue()
        self._updated = 0.0
        self._bar = ui.FloatProgress(max=1)
        self._status, self._not_started, self._outcome = ui.HTML(), ui.HTML(), ui.HTML()
        self._cancel = ui.Button(description="Cancel", tooltip="Stop this work")
        self._cancel.on_click(lambda _: self.cancel())
        self._running = row(self._bar, self._cancel, self._status)
        self._progress = row(self._running, self._not_started)
        self._update_row()
        super().__init__([self._progress, self._outcome])

    @property
    def busy(self) -> bool:
        """Whether work is in progress."""
        return self._action is not None

    def run(
        self,
        label: str,
        work: Callable[[], Result],
        then: Callable[[Result], None] | None = None,
        *,
        variant: object = None,
    ) -> None:
        """Start work that the person asked for. If other work is in progress, tell them that it was not started.

        Args:
            label: What the work does, such as "Saving".
            work: The function to run on another thread.
            then: Gets its result.
            variant: What tells apart actions with one label. A repeat of the action in progress just does nothing.
        """
        with self._lock:
            running = self._action
            if running is None:
                self._not_started.value = ""
                self._start(label, variant, work, then)
            else:
                logger.info("%s was not started, because %s is still in progress.", label, running[0])
                if running != (label, variant):
                    text = f"“{label}” was not started, because other work was in progress. Try again when it is done."
                    self._not_started.value = render("hint", text)
                return
        self._on_change()

    def run_if_idle(self, label: str, work: Callable[[], object]) -> bool:
        """Start work that a panel needs for itself, unless other work is in progress. Return whether it started."""
        with self._lock:
            if self.busy:
                return False
            self._start(label, None, work, None)
        self._on_change()
        return True

    def wait(self) -> None:
        """Wait until the work in progress has ended, and its result has been handed on."""
        self._unfinished.join()

    def cancel(self) -> None:
        """Stop the work in progress."""
        with self._lock:
            if self._job:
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
        """Whether an error is shown."""
        return bool(self._outcome.value)

    def clear(self) -> None:
        """Remove the last error, and the note on work that was not started."""
        self._outcome.value = self._not_started.value = ""
        self._update_row()

    def fail(self, error: BaseException) -> None:
        """Show an error, and log it."""
        logger.info("A widget shows this error: %s", error, exc_info=error)
        if isinstance(error, wb.CancelledError):
            self._outcome.value = render("banner", "remark", "Cancelled.", "Nothing was changed.")
        elif isinstance(error, wb.WorkbenchError):
            self._outcome.value = render("findings", error.findings, "error")
        else:
            message = f"Unexpected {type(error).__name__}: {error}"[:500]
            details = "".join(traceback.format_exception(error))
            finding = wb.Finding("widget", message, details=details, code="unexpected-error")
            self._outcome.value = render("findings", [finding], "error")

    def _start(self, label: str, variant: object, work: Callable[[], Any], then: Callable[[Any], None] | None) -> None:
        """Start a job. The caller holds the lock."""
        self._action = label, variant
        self._unfinished.put(None)
        self._cancel.disabled = False
        self._show_share(None)
        self._status.value = render("hint", f"{label}…")
        self._outcome.value = ""
        self._update_row()
        self._job = wb.Job(work, on_progress=self._advance, on_done=functools.partial(self._finish, then))

    def _advance(self, activity: str, done: float | None) -> None:
        now = time.monotonic()
        # A stage of unknown length may be long, so its name always shows.
        if not self._cancel.disabled and (done is None or now - self._updated > _SECONDS_BETWEEN_UPDATES):
            self._updated = now
            self._show_share(done)
            self._status.value = render("hint", f"{activity}…")

    def _show_share(self, done: float | None) -> None:
        if done is None:
            self._bar.value = 1
            self._bar.add_class("wb-unknown-share")
        else:
            self._bar.value = done
            self._bar.remove_class("wb-unknown-share")

    def _update_row(self) -> None:
        """Show the progress row during work. A note in it stays afterwards, so that there is time to read it."""
        with self._lock:
            set_visible(self._running, self.busy)
            set_visible(self._progress, self.busy or self._not_started.value)

    def _finish(self, then: Callable[[Any], None] | None, job: wb.Job[Any]) -> None:
        try:
            result = job.result()
            if then:
                then(result)
        except BaseException as error:
            self.fail(error)
        with self._lock:
            self._action = self._job = None
            self._update_row()
        self._on_change()
        self._unfinished.get()
        self._unfinished.task_done()
