"""What the panels of all steps have in common."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..controls import set_visible
from ..markup import render


class Panel(ui.VBox):
    """One step: a sentence on what it is for, its controls and results, and the Python that does the same.

    A panel keeps no state of the workflow. It draws the session's, whenever that changes while the panel is visible.
    """

    step: ClassVar[str]
    purpose: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.add_class("wb-panel").add_class(f"wb-step-{self.step}")
        self.activity = Activity(self.refresh)
        self.session: wb.Session | None = None
        self.on_drawn: Callable[[], None] = lambda: None
        self._on_show = False
        self._lock = threading.RLock()
        self._stop_observing: Callable[[], None] = lambda: None
        self._notice, self._code, self._body = ui.HTML(), ui.HTML(), ui.VBox().add_class("wb-panel")
        set_visible(self._body, False)
        self.children = [ui.HTML(render("hint", self.purpose)), self._notice, self._body, self._code]

    def attach(self, session: wb.Session | None) -> None:
        """Show another session."""
        self._stop_observing()
        self.session = session
        self._stop_observing = session.observe(self.refresh) if session else lambda: None
        self._reset()
        self.refresh()

    def set_on_show(self, on_show: bool) -> None:
        """Tell the panel whether it can be seen. A hidden one does no work."""
        self._on_show = on_show
        self.refresh()

    def is_done(self, session: wb.Session) -> bool:
        """Return whether the step is finished, so that the Next button is highlighted."""
        return self.step in ("load", "trace")

    def refresh(self) -> None:
        """Bring the panel up to date."""
        if self._on_show:
            with self._lock:
                self.activity.guarded(self._refresh)()
                self.on_drawn()

    def _refresh(self) -> None:
        obstacle = self._obstacle()
        self._notice.value = render("banner", "remark", "", obstacle) if obstacle else ""
        set_visible(self._body, not obstacle)
        session = self.session
        if session and not obstacle:
            self._draw(session)
            self._code.value = render("code", self._python(session))
        else:
            self._code.value = ""

    def _python(self, session: wb.Session) -> str:
        return session.code(self.step)

    def _lay_out(self, children: Sequence[ui.Widget]) -> None:
        self._body.children = children

    @property
    def _session(self) -> wb.Session:
        if self.session is None:
            raise wb.InputError("Load a model first.", code="nothing-to-do")
        return self.session

    def _obstacle(self) -> str | None:
        """Return what has to happen before this step can be taken, if anything."""
        return None if self.session else "Load a model first, in step 1."

    def _reset(self) -> None:
        """Forget what belonged to the previous session."""
        self.activity.cancel()
        self.activity.clear()

    def _draw(self, session: wb.Session) -> None:
        raise NotImplementedError


class GraphPanel(Panel):
    """A step that needs an ONNX graph."""

    def __init__(self) -> None:
        super().__init__()
        self._checked: weakref.WeakSet[wb.Graph] = weakref.WeakSet()

    def set_on_show(self, on_show: bool) -> None:
        self._checked.clear()  # coming back is the way to retry a check that was cancelled
        super().set_on_show(on_show)

    def _obstacle(self) -> str | None:
        if self.session and not self.session.history:
            return "Export the model first, in step 3. If that fails, see step 4."
        return super()._obstacle()

    def _verdict(self, session: wb.Session, activity: Activity, *, earlier_too: bool = False) -> wb.Comparison | None:
        """Return the current graph's verdict, and start working out a missing one in the background."""
        history = session.history
        last = len(history) - 1
        indices = [last]
        if earlier_too:
            indices += reversed(range(1, last))
        for index in indices:
            step = history[index]
            if step.comparison is not None or step.graph in self._checked:
                continue
            self._checked.add(step.graph)  # first, since starting the work redraws the panel
            label = f"Checking step {index}" if earlier_too else "Checking"
            if not activity.run_if_idle(label, partial(session.compare, index)):
                self._checked.discard(step.graph)  # the panel is drawn again when the other work ends
            break
        return session.history[-1].comparison
