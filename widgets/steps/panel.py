"""What the panels of all steps have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions

from ..activity import Activity
from ..controls import all_parts, set_visible
from ..desk import Desk
from ..markup import render


class Panel(ui.VBox):
    """One step: a sentence on what it is for, its controls and results, and the Python that does the same.

    A panel keeps no results. It draws one snapshot of the session, whenever that changes while the panel is visible.

    Attributes:
        activity: Runs the step's main action. Other buttons have activities of their own, beside them.
    """

    step: ClassVar[str]
    purpose: ClassVar[str]

    def __init__(self, desk: Desk, *, changes: bool = False) -> None:
        super().__init__()
        self.add_class("wb-panel").add_class(f"wb-step-{self.step}")
        self.desk = desk
        self.activity = Activity(desk, changes=changes)
        self._drawn_for: wb.Session | None = None
        self._drawn_state: sessions.SessionState | None = None
        self._was_shown = False
        self._notice, self._code, self._body = ui.HTML(), ui.HTML(), ui.VBox().add_class("wb-panel")
        set_visible(self._body, False)
        self.children = [ui.HTML(render("hint", self.purpose)), self._notice, self._body, self._code]

    def draw(self, *, is_shown: bool) -> None:
        """Bring the panel up to date. A hidden one does no work."""
        session = self.desk.session
        state = sessions.state_of(session) if session else None
        if session is not self._drawn_for:
            self._drawn_for = session
            self._reset()
        if is_shown and not self._was_shown:
            self._come_into_view()
        self._was_shown = is_shown
        if is_shown:
            self._drawn_state = state
            self.activity.guarded(self._refresh)(state)
            self.remove_class("wb-stale")
        elif state is not self._drawn_state:  # the browser turns to a tab before the kernel has drawn it
            self.add_class("wb-stale")

    def _refresh(self, state: sessions.SessionState | None) -> None:
        obstacle = self._obstacle(state)
        self._notice.value = render("banner", "remark", "", obstacle) if obstacle else ""
        set_visible(self._body, not obstacle)
        if state and not obstacle:
            self._draw(state)
        self._code.value = render("code", self._python(state)) if state and not obstacle else ""

    def _python(self, state: sessions.SessionState) -> str:
        return sessions.snippet(state, self.step)

    def _lay_out(self, children: Sequence[ui.Widget]) -> None:
        self._body.children = children

    @property
    def _session(self) -> wb.Session:
        return self.desk.loaded()

    def _obstacle(self, state: sessions.SessionState | None) -> str | None:
        """Return what has to happen before this step can be taken, if anything."""
        return None if state else "Load a model first, in step 1."

    def _reset(self) -> None:
        """Forget what belonged to the previous session."""
        for part in all_parts(self._body):
            if isinstance(part, Activity):
                part.cancel()

    def _come_into_view(self) -> None:
        """Allow work that the panel starts by itself to be tried again."""

    def _draw(self, state: sessions.SessionState) -> None:
        raise NotImplementedError


class GraphPanel(Panel):
    """A step that needs an ONNX graph."""

    def _obstacle(self, state: sessions.SessionState | None) -> str | None:
        if state and not state.history.steps:
            return "Export the model first, in step 3. If that fails, see step 4."
        return super()._obstacle(state)
