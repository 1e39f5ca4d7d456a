"""Choosing two steps or files to see side by side."""

from __future__ import annotations

import re
from typing import cast

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions

from ..activity import Activity
from ..controls import path_box, row, set_visible
from ..desk import Desk
from ..graph_view.diff_view import DiffView

Side = tuple["wb.Graph", str]  # and its title. Quoted, or the first screen would wait for ONNX


class PairChooser(ui.VBox):
    """Two fields, each for a number of the history or an ONNX file. Empty, they mean the last edit."""

    def __init__(self, desk: Desk) -> None:
        self._activity = Activity(desk)
        self._first = path_box("Step or file", placeholder="the step before", width="280px")
        self._second = path_box("against", placeholder="the current step", width="250px")
        self._view: DiffView | None = None  # made on first use, since it loads Netron twice
        self._slot = ui.VBox()
        self._shown_for: object = None
        showing = self._activity.button("Side by side", self._start, on_enter=True)
        self._hiding = self._activity.button("Hide", self._hide)
        super().__init__([row(self._first, self._second, showing, self._hiding), self._activity, self._slot])
        self._hide()

    def draw(self) -> None:
        """Hide a pair that was chosen for another graph, when its numbers may have meant other steps."""
        if self._shown_for is not self._activity.desk.subject:
            self._hide()

    def _hide(self) -> None:
        set_visible(self._slot, False)
        set_visible(self._hiding, False)

    def _start(self) -> None:
        state = sessions.state_of(self._activity.desk.loaded())
        current = len(state.history.steps) - 1
        texts = self._first.value.strip() or str(max(current - 1, 0)), self._second.value.strip() or str(current)

        def work() -> tuple[Side, Side, wb.GraphDiff]:
            first, second = (_side(state, text) for text in texts)
            return first, second, wb.diff(first[0], second[0])

        def show(found: tuple[Side, Side, wb.GraphDiff]) -> None:
            first, second, diff = found
            self._view = self._view or DiffView(self._activity)
            self._view.show(first[0], second[0], diff, [first[1], second[1]])
            self._slot.children, self._shown_for = [self._view], state.subject
            set_visible(self._slot, True)
            set_visible(self._hiding, True)

        self._hide()
        self._activity.run("Finding the differences", work, show, variant=texts)


def _side(state: sessions.SessionState, text: str) -> Side:
    numbered = re.fullmatch(r"(?:step\s*)?(-?\d{1,9})", text, re.IGNORECASE)
    if not numbered:
        return cast("wb.Graph", wb.load(text)), text  # diff refuses anything else
    steps, number = (*state.history.steps, *state.history.undone), int(numbered[1])
    if not 0 <= number < len(steps):
        raise wb.InputError(f"There is no step {number}; the history has 0 to {len(steps) - 1}.", code="unknown-name")
    return steps[number].graph, f"Step {number}: {steps[number]}"
