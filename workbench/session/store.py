"""The current state of a session, which several threads may read and change."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from workbench.errors import BuildError, EditError, ExportError
from workbench.session.state import Keywords, Outcome, SessionState

Result = TypeVar("Result")
Change = Callable[[SessionState], SessionState]


class Store:
    """Swaps one state for the next, and tells the listeners. Changes take turns, and reading never waits."""

    def __init__(self, state: SessionState) -> None:
        self.state = state
        self.listeners: list[Callable[[], None]] = []
        # Listeners are never called under this lock, since they take locks of their own. No model runs under it.
        self._lock = threading.RLock()

    def change(self, change: Change) -> SessionState:
        """Make a change, and tell the listeners."""
        state = self.change_quietly(change)
        self.announce()
        return state

    def change_quietly(self, change: Change) -> SessionState:
        """Make a change while holding another lock. Call `announce` after releasing that."""
        with self._lock:
            self.state = change(self.state)
            return self.state

    def change_from(self, before: SessionState, change: Change, action: str) -> SessionState:
        """Make a change that was worked out from an earlier state, unless the graph is another by now."""

        def checked(now: SessionState) -> SessionState:
            if now.subject is not before.subject:
                raise EditError(f"The graph was changed during the {action}; try again.", code="graph-changed")
            return change(now)

        return self.change(checked)

    def announce(self) -> None:
        """Call the listeners."""
        for listener in list(self.listeners):
            listener()

    def recorded(self, call: str, options: Keywords, work: Callable[[], Result], before: SessionState) -> Result:
        """Do work on the state ``before``, and keep its result, or the error of a model that fails."""
        subject = before.subject_of(call)
        try:
            result = work()
        except (ExportError, BuildError) as error:
            failure = Outcome(subject, options, error=error)
            self.change(lambda state: state.with_outcome(call, failure))
            raise
        self.change(lambda state: state.with_outcome(call, Outcome(subject, options, result)))
        return result
