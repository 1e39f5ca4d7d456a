"""`Activity`: runs the actions of some buttons, and shows the progress, the result or the error beside them."""

from __future__ import annotations

import functools
import queue
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.logs import logger

from .controls import set_visible
from .desk import Desk
from .markup import render
from .progress import Progress

Result = TypeVar("Result")
Report = Callable[[Any], str | None]  # gets the result of some work, and may return HTML to show


class Activity(ui.VBox):
    """Runs one piece of work at a time off the kernel's main thread. What it shows goes when the graph changes.

    Args:
        desk: The widget's shared state.
        changes: Whether its actions change the model or the graph. No other action runs beside such a one.
        what_stays: Says what a cancelled action has left, if that may be more than nothing.
    """

    def __init__(self, desk: Desk, *, changes: bool = False, what_stays: Callable[[], str] | None = None) -> None:
        self.desk = desk
        self.failed = False
        self._changes = changes
        self._what_stays = what_stays
        self._action: tuple[str, object] | None = None  # the label and the variant of the work in progress
        self._job: wb.Job[Any] | None = None
        self._unfinished: queue.Queue[None] = queue.Queue()
        self._controls: dict[Any, bool] = {}  # and whether each has something to do
        self._subject: object = None  # what the result or the error belongs to
        self._mirrored: sessions.Outcome | None = None
        self._outcome = ui.HTML()
        self._progress: Progress | None = None  # made on first use, since most activities are never used
        super().__init__([self._outcome])
        self.add_class("wb-activity")
        desk.add_part(self._draw)

    @property
    def busy(self) -> bool:
        """Whether work is in progress."""
        return self._action is not None

    def run(
        self,
        label: str,
        work: Callable[[], Result],
        then: Callable[[Result], str | None] | None = None,
        *,
        variant: object = None,
    ) -> None:
        """Start work that the person asked for. If other work is in the way, tell them that it was not started.

        Args:
            label: What the work does, such as "Saving".
            work: The function to run on another thread.
            then: Gets its result, and may return HTML to show.
            variant: What tells apart actions with one label. A repeat of the action in progress just does nothing.
        """
        with self.desk.turn_lock:
            running = self._action
            obstacle = running[0] if running else self.desk.obstacle(self, changes=self._changes)
            if obstacle is None:
                self.desk.actions[self] = label, self._changes
                self._start(label, variant, work, then)
            else:
                logger.info("%s was not started, because %s is still in progress.", label, obstacle)
                if running != (label, variant):
                    text = f"“{label}” was not started, because “{obstacle}” was in progress. Try again."
                    self.say(render("hint", text))
        self.desk.redraw()

    def run_if_idle(self, label: str, work: Callable[[], object]) -> bool:
        """Start work that a panel needs for itself, and that is in nobody's way. Return whether it started."""
        with self.desk.turn_lock:
            if self.busy:
                return False
            self._start(label, None, work, None)
        self.desk.redraw()
        return True

    def wait(self) -> None:
        """Wait until the work in progress has ended, and its result has been drawn."""
        self._unfinished.join()
        self.desk.wait_until_drawn()

    def cancel(self) -> None:
        """Stop the work in progress."""
        with self.desk.turn_lock:
            if self._job and self._progress:
                self._progress.show_cancelling()
                self._job.cancel()

    def guarded(self, callback: Callable[..., object]) -> Callable[..., None]:
        """Wrap a callback so that its exceptions show here. Jupyter would put them in a log that nobody reads."""

        def call(*arguments: Any) -> None:
            try:
                callback(*arguments)
            except Exception as error:
                self.fail(error)

        return call

    def button(
        self, label: str, action: Callable[[], object], *, primary: bool = False, on_enter: bool = False
    ) -> ui.Button:
        """Make a button whose errors show here. With ``on_enter``, Enter in a field near it presses it."""

        def press(_: object) -> None:
            self.clear()
            action()

        button = ui.Button(description=label, button_style="primary" if primary else "")
        button.on_click(self.guarded(press))
        if on_enter:
            button.add_class("wb-on-enter")
        self.allow(button)
        return button

    def allow(self, control: Any, is_possible: object = True) -> None:
        """Enable a control while it has something to do, and no work is in the way of this activity's."""
        self._controls[control] = bool(is_possible)
        control.disabled = self._is_blocked or not is_possible

    def say(self, html: str) -> None:
        """Show a result in place of the last one."""
        self.failed, self._subject = False, self.desk.subject
        self._outcome.value = html

    def clear(self) -> None:
        """Remove the last result or error."""
        self.say("")

    def fail(self, error: BaseException) -> None:
        """Show an error, and log it."""
        logger.info("A widget shows this error: %s", error, exc_info=error)
        if isinstance(error, wb.WorkbenchError):
            findings = error.findings
        else:
            message = f"Unexpected {type(error).__name__}: {error}"[:500]
            details = "".join(traceback.format_exception(error))
            findings = (wb.Finding("widget", message, details=details, code="unexpected-error"),)
        self.say(render("error", findings))
        self.failed = True

    def mirror(self, outcome: sessions.Outcome | None) -> None:
        """Show the error of a call that the session has recorded, also if it was made in Python."""
        if outcome is self._mirrored or self.busy:
            return
        self._mirrored = outcome
        if outcome and outcome.error:
            self.fail(outcome.error)
        elif self.failed:
            self.clear()

    @property
    def _is_blocked(self) -> bool:
        return self.busy or self.desk.obstacle(self, changes=self._changes) is not None

    def _draw(self) -> None:
        if self._subject is not self.desk.subject:
            self._mirrored = None
            self.clear()
        for control, is_possible in list(self._controls.items()):
            self.allow(control, is_possible)

    def _start(self, label: str, variant: object, work: Callable[[], Any], then: Report | None) -> None:
        """Start a job. The caller holds the lock."""
        self._action = label, variant
        self._unfinished.put(None)
        self.clear()
        if self._progress is None:
            self._progress = Progress(self.cancel)
            self.children = [self._progress, self._outcome]
        self._progress.start(label)
        finish = functools.partial(self._finish, then, self.desk.subject)
        self._job = wb.Job(work, on_progress=self._progress.advance, on_done=finish)

    def _finish(self, then: Report | None, before: object, job: wb.Job[Any]) -> None:
        assert self._progress is not None
        try:
            result = job.result()
            report = then(result) if then else None
            late = (
                render("hint", "It had finished before it could be cancelled.") if self._progress.is_cancelled else ""
            )
            if report or late:
                self.say(late + (report or ""))
        except wb.CancelledError:
            logger.info("The work was cancelled.")
            self.say(render("banner", "remark", "Cancelled.", self._left_by_cancelling(before)))
        except BaseException as error:
            self.fail(error)
        with self.desk.turn_lock:
            self.desk.actions.pop(self, None)
            self._action = self._job = None
            set_visible(self._progress, False)
        self.desk.redraw()
        self._unfinished.get()
        self._unfinished.task_done()

    def _left_by_cancelling(self, before: object) -> str:
        if self._what_stays:
            return self._what_stays()
        has_changed = self._changes and self.desk.subject is not before
        return "The graph had been changed already; see its history." if has_changed else "Nothing was changed."
