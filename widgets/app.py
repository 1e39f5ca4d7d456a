"""`Workbench`: the widget with one tab for each step of the workflow."""

from __future__ import annotations

import os
import sys
import threading
from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb

from .cells import CellWidget, predecessor_of
from .controls import close_all, row, set_visible
from .footer import Footer
from .markup import render, style_sheet
from .steps.build_panel import BuildPanel
from .steps.compare_panel import ComparePanel
from .steps.doctor_panel import DoctorPanel
from .steps.edit_panel import EditPanel
from .steps.export_panel import ExportPanel
from .steps.load_panel import LoadPanel
from .steps.panel import GraphPanel, Panel
from .steps.precision_panel import PrecisionPanel
from .steps.trace_panel import TracePanel

_LATER_STEPS = (TracePanel, ExportPanel, DoctorPanel, EditPanel, PrecisionPanel, BuildPanel, ComparePanel)


class Workbench(ui.VBox):
    """Load, trace, export, repair, edit, choose a precision, build and compare, in one cell.

    Args:
        source: Anything that `workbench.load` takes, a `workbench.Session`, or a folder of saved work. By default
            the first step asks.
        step: Show this step alone, such as ``"edit"``. One that needs a graph has the model exported.
        **options: The options of `workbench.load`.
    """

    def __init__(self, source: Any = None, *, step: str | None = None, **options: Any) -> None:
        kinds = _kinds_of(step)
        self._lock = threading.RLock()  # a load may end while a tab is clicked
        self._is_alone = step is not None
        self._is_closed = False
        needs_graph = any(issubclass(kind, GraphPanel) for kind in kinds)
        self._load = LoadPanel(self._attach, exports=self._is_alone and needs_graph)
        self._in_cell = CellWidget(source, options, lambda: self._load.session, self.close)
        # A panel is made when it is first shown: a browser takes seconds to set up all their controls.
        self._kinds: list[Any] = [LoadPanel, *kinds]
        self._panels: dict[int, Panel] = {}
        titles = [f"{number} {kind.step.capitalize()}" for number, kind in enumerate(self._kinds, 1)]
        self._tabs = ui.Tab([ui.VBox() for _ in titles], titles=titles)
        self._tabs.observe(lambda _: self._turn_page(), "selected_index")
        self._next = ui.Button()
        self._next.on_click(lambda _: setattr(self._tabs, "selected_index", self._tabs.selected_index + 1))
        self._footer = Footer(self._next)
        self._notice = row()
        super().__init__([style_sheet(), self._notice, self._tabs, self._footer])
        self.add_class("wb-root").add_class("wb-alone" if self._is_alone else "wb-walk")
        self._turn_page()
        self._start(source, options)

    @property
    def session(self) -> wb.Session | None:
        """The work so far, or None before a model is loaded. While one is loading, this waits for it."""
        self._load.activity.wait()
        return self._load.session

    def close(self) -> None:
        """Stop all work, and remove the widget."""
        if self.comm:
            with self._lock:
                self._is_closed = True
                self._footer.attach(None)
                for panel in self._panels.values():
                    panel.set_on_show(False)
                    panel.activity.cancel()
                    panel.attach(None)
            close_all(self)
        super().close()

    def _start(self, source: Any, options: dict[str, Any]) -> None:
        """Close the widget of this cell's last run, and go on with its session or with the new source."""
        old = predecessor_of(self._in_cell)
        old_session = old.current_session() if old else None
        if old:
            old.close()
        if _is_session(source):
            self._load.adopt(source)
            return
        if old and old_session:
            has_edits = len(old_session.history) > 1 or bool(old_session.undone)
            is_same = _is_same((source, options), (old.source, old.options))
            if is_same and (has_edits or source is None):
                self._resume(old_session)
                return
            if has_edits:
                self._offer_to_resume(old_session)
        if source is not None:
            self._load.load(source, **options)

    def _resume(self, session: wb.Session) -> None:
        self._load.adopt(session)
        text = "This goes on with the work from the cell's last run. To start afresh, load the model again."
        self._notice.children = [ui.HTML(render("hint", text))]

    def _offer_to_resume(self, session: wb.Session) -> None:
        back = self._load.activity.button("Bring them back", lambda: self._load.adopt(session))
        back.on_click(lambda _: setattr(self._notice, "children", []))
        self._notice.children = [ui.HTML(render("hint", "The cell's last run had edits to another model.")), back]

    def _attach(self, session: wb.Session) -> None:
        with self._lock:
            if self._is_closed:  # a load can end after it was cancelled
                return
            self._footer.attach(session)
            for panel in self._panels.values():
                panel.attach(session)
        if self._is_alone:
            self._tabs.selected_index = len(self._kinds) - 1
        self._turn_page()

    def _turn_page(self) -> None:
        current = self._tabs.selected_index or 0
        has_next = current + 1 < len(self._kinds)
        self._next.description = f"Next: {self._kinds[current + 1].step.capitalize()}" if has_next else ""
        set_visible(self._next, has_next and self._load.session)
        with self._lock:
            if current not in self._panels:
                panel = self._kinds[current]() if current else self._load
                self._panels[current] = panel
                panel.on_drawn = partial(self._highlight_next, panel)
                panel.attach(self._load.session)
                self._tabs.children[current].children = [panel]
        for index, panel in list(self._panels.items()):
            panel.set_on_show(index == current)

    def _highlight_next(self, panel: Panel) -> None:
        self._next.button_style = "primary" if panel.session and panel.is_done(panel.session) else ""

    def _repr_mimebundle_(self, **options: Any) -> Any:
        source = self._in_cell.source if isinstance(self._in_cell.source, str) else None
        summary = render("without_kernel", [kind.step for kind in self._kinds], source, self._load.session)
        return {**(super()._repr_mimebundle_(**options) or {}), "text/html": summary}

    def __repr__(self) -> str:
        return "Workbench: run this cell in Jupyter to load, trace, export, edit, build and compare a model."


def _kinds_of(step: str | None) -> list[Any]:
    wanted = str(step).strip().lower()
    kinds = [kind for kind in _LATER_STEPS if step is None or kind.step == wanted]
    if not kinds and wanted != LoadPanel.step:
        names = ", ".join(kind.step for kind in (LoadPanel, *_LATER_STEPS))
        raise wb.InputError(f"There is no step {step!r}; the steps are {names}.", code="unknown-name")
    return kinds


def _is_same(first: Any, second: Any) -> bool:
    """Compare text and plain numbers by value, and a module or a tensor by identity."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    is_plain = isinstance(first, str | int | float | os.PathLike) and type(first) is type(second)
    return first is second or (is_plain and first == second)


def _is_session(source: object) -> bool:
    # Asking for wb.Session imports onnx, which would hold up the first screen.
    return "onnx" in sys.modules and isinstance(source, wb.Session)
