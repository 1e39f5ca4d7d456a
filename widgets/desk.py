"""`Desk`: what the parts of one widget share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

import workbench as wb
from workbench import exploring
from workbench import session as sessions
from workbench.logs import ignoring
from workbench.options.definition import options_of
from workbench.options.export import ExportOptions
from workbench.options.sameness import is_same

Keywords = Mapping[str, Any]
_MOST_MAPS = 3
_FORMS = ("export", "build")
_ONLY_FOR_ONE_MODEL = ("workarounds", "inputs")


class Desk:
    """The session, what has been typed for it, and the actions in progress. Each part draws itself from here.

    Attributes:
        session: The work, or None before a model is loaded.
        typed: What the forms of ``export`` and ``build`` hold. After a call, those are its options.
        allow_narrowing: Whether the doctor's box is ticked.
        output_options: What the doctor's form for outputs holds.
        waiting_edits: How many edits have been collected for a step, and not applied yet.
        is_checking: Whether a verdict is being worked out.
        changed_files: The model's files that are newer than what was loaded.
        place: Where the selection comes from, which the traced graph, the ONNX graph and the code share.
        actions: The label of each action in progress, and whether it changes the session, by who runs it.
        turn_lock: Held while ``actions`` is read and changed.
    """

    def __init__(self) -> None:
        self.session: wb.Session | None = None
        self.typed: dict[str, Keywords] = {form: {} for form in _FORMS}
        self.allow_narrowing = False
        self.output_options: Keywords = {}
        self.waiting_edits = 0
        self.is_checking = False
        self.changed_files: list[str] = []
        self.place: exploring.Place | None = None
        self._maps: list[exploring.GraphMap] = []
        self.actions: dict[object, tuple[str, bool]] = {}
        self.turn_lock = threading.RLock()
        self._last_calls: dict[str, sessions.Outcome | None] = {}
        self._stop_observing: Callable[[], None] = lambda: None
        self._parts: list[Callable[[], None]] = []
        self._drawing = threading.Condition()
        self._is_drawing = self._is_stale = False

    @property
    def state(self) -> sessions.SessionState | None:
        """A snapshot of the session."""
        session = self.session
        return sessions.state_of(session) if session else None

    @property
    def subject(self) -> object:
        """The current graph, or the model while it has none. A message is shown only while this stays the same."""
        state = self.state
        return state.subject if state else None

    @property
    def linked_subjects(self) -> list[wb.Trace | wb.Graph]:
        """The trace and the current graph, as far as they exist."""
        state = self.state
        if state is None:
            return []
        traced = state.outcome("trace")
        return [*([traced.result] if traced else []), *(step.graph for step in state.history.steps[-1:])]

    def map_of(self, subject: wb.Graph | wb.Trace) -> exploring.GraphMap:
        """Return the map of a graph. The last few are kept, since several views show the same graph."""
        maps = self._maps
        found = next((item for item in maps if item.subject is subject), None) or exploring.GraphMap(subject)
        self._maps = [found, *(item for item in maps if item is not found)][:_MOST_MAPS]
        return found

    def loaded(self) -> wb.Session:
        """Return the session, or raise InputError."""
        if self.session is None:
            raise wb.InputError("Load a model first.", code="nothing-to-do")
        return self.session

    def attach(self, session: wb.Session | None) -> None:
        """Switch to another session. The typed options stay, if it has none of its own and they can apply to it."""
        self._stop_observing()
        if session:
            state = sessions.state_of(session)
            self.typed = {form: state.last_options(form) or self._carried_over(form, state) for form in _FORMS}
            self._last_calls = {form: state.outcomes.get(form) for form in _FORMS}
        self.session = session
        self.waiting_edits = 0
        self.place, self._maps = None, []
        self._stop_observing = session.observe(self.look_at_files) if session else lambda: None
        self.changed_files = []
        self.look_at_files()

    def export_options(self) -> dict[str, Any]:
        """Return the typed options of an export, and the defaults of those that the last one had and they lack."""
        state = self.state
        if state is None or state.model is None:
            return {}
        known = options_of(ExportOptions)
        return {name: known[name].default for name in state.last_options("export")} | dict(self.typed["export"])

    def obstacle(self, runner: object, *, changes: bool) -> str | None:
        """Return the label of an action in the way of another. One that changes the session needs it to itself."""
        with self.turn_lock:
            in_the_way = (label for who, (label, other) in self.actions.items() if who is runner or changes or other)
            return next(in_the_way, None)

    def look_at_files(self, *, only_if_news: bool = False) -> None:
        """Find out which of the model's files have changed, and draw."""
        state, known = self.state, self.changed_files
        with ignoring(OSError, outcome="The model's files can't be looked at just now."):
            self.changed_files = [file.name for file in state.origin.changed_files()] if state else []
        if self.changed_files != known or not only_if_news:
            self.redraw()

    def add_part(self, draw: Callable[[], None]) -> None:
        """Call ``draw`` after each change."""
        self._parts.append(draw)

    def redraw(self) -> None:
        """Draw all parts. If a thread is at that already, it goes round once more, so that no click has to wait."""
        with self._drawing:
            self._is_stale = True
            if self._is_drawing:
                return
            self._is_drawing = True
        try:
            while self._takes_another_round():
                self._follow_calls()
                for draw in list(self._parts):
                    draw()
        except BaseException:
            self._stop_drawing()
            raise

    def wait_until_drawn(self) -> None:
        """Wait for the thread that is drawing, if one is."""
        with self._drawing:
            self._drawing.wait_for(lambda: not self._is_drawing)

    def close(self) -> None:
        """Let go of the session, and draw no more."""
        self._parts = []
        self.attach(None)

    def _takes_another_round(self) -> bool:
        with self._drawing:
            is_stale, self._is_stale = self._is_stale, False
            if not is_stale:
                self._stop_drawing()
            return is_stale

    def _stop_drawing(self) -> None:
        with self._drawing:
            self._is_drawing = False
            self._drawing.notify_all()

    def _follow_calls(self) -> None:
        """Put the options of a new export or build into its form, wherever that was called from."""
        state = self.state
        for form in _FORMS:
            last, new = self._last_calls.get(form), state.outcomes.get(form) if state else None
            if new and new is not last:
                self._last_calls[form] = new
                if not (last and is_same(new.options, last.options)):
                    self.typed[form] = new.options

    def _carried_over(self, form: str, new: sessions.SessionState) -> Keywords:
        old = self.state
        if old is None or is_same(old.origin.source, new.origin.source):
            return self.typed[form]
        if _input_names(old) != _input_names(new):
            return {}
        return {name: value for name, value in self.typed[form].items() if name not in _ONLY_FOR_ONE_MODEL}


def _input_names(state: sessions.SessionState) -> list[str]:
    with ignoring(wb.InputError, outcome="A model without an example has no inputs yet."):
        return [tensor.name for tensor in (state.model or state.history.steps[0].graph).inputs]
    return []
