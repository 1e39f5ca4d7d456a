"""`Workbench`: the widget with one tab for each step of the workflow."""

from __future__ import annotations

import sys
import threading
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.options.sameness import is_same

from .activity import Activity
from .cells import CellWidget, predecessor_of
from .controls import all_parts, close_all, row, set_visible
from .desk import Desk
from .footer import Footer
from .header import Header
from .markup import render, style_sheet
from .page import Page
from .steps.build_panel import BuildPanel
from .steps.compare_panel import ComparePanel
from .steps.doctor_panel import DoctorPanel
from .steps.edit_panel import EditPanel
from .steps.export_panel import ExportPanel
from .steps.load_panel import LoadPanel
from .steps.panel import GraphPanel, Panel
from .steps.precision_panel import PrecisionPanel
from .steps.trace_panel import TracePanel

_MARKS = {"open": "", "done": " ✓", "failed": " ✕", "unsure": " ?", "outdated": " ↻"}
_SECONDS_BETWEEN_LOOKS = 1.5  # at the model's files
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
        self._is_alone = step is not None
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None
        self._desk = Desk()
        self._header = Header(self._desk, offers_conversion=not self._is_alone)
        needs_graph = any(issubclass(kind, GraphPanel) for kind in kinds)
        self._load = LoadPanel(self._desk, self._attach, exports=self._is_alone and needs_graph)
        self._in_cell = CellWidget(source, options, self._desk, self.close)
        # A panel is made when it is first shown: a browser takes seconds to set up all their controls.
        self._kinds: list[Any] = [LoadPanel, *kinds]
        self._panels: dict[int, Panel] = {0: self._load}
        self._tabs = ui.Tab([ui.VBox([self._load]), *(ui.VBox() for _ in kinds)])
        self._tabs.observe(self._turn_page, "selected_index")
        self._next = ui.Button()
        self._next.on_click(lambda _: setattr(self._tabs, "selected_index", self._tabs.selected_index + 1))
        self._footer = Footer(self._desk, self._next)
        self._notice = row()
        self._notice_is_for: object = None  # the session that it speaks of, or None for the one that is loading
        super().__init__([style_sheet(), Page(self._watch_files), self._header, self._notice, self._tabs, self._footer])
        self.add_class("wb-root").add_class("wb-alone" if self._is_alone else "wb-walk")
        self._desk.add_part(self._draw)
        self._desk.redraw()
        self._start(source, options)

    @property
    def session(self) -> wb.Session | None:
        """The work so far, or None before a model is loaded. While one is loading, this waits for it."""
        self._load.activity.wait()
        self._header.activity.wait()
        return self._desk.session

    def close(self) -> None:
        """Stop all work, and remove the widget."""
        if self.comm:
            with self._desk.turn_lock:
                self._closed.set()
                self._desk.close()
            for part in all_parts(self):
                if isinstance(part, Activity):
                    part.cancel()
            close_all(self)
        super().close()

    def _start(self, source: Any, options: dict[str, Any]) -> None:
        """Close the widget of this cell's last run, and go on with its session or with the new source."""
        old = predecessor_of(self._in_cell)
        old_session = old.desk.session if old else None
        if old:
            old.close()
        if _is_session(source):
            self._load.adopt(source)
            return
        if old and old_session:
            has_edits = len(old_session.history) > 1 or bool(old_session.undone)
            has_results = any(old_session.model or step.engine for step in old_session.history)
            has_same_source = is_same(source, old.source)
            if has_same_source:
                self._desk.typed = old.desk.typed
            if has_same_source and is_same(options, old.options) and (has_edits or has_results or source is None):
                self._resume(old_session)
                return
            if has_edits:
                self._offer_to_resume(old_session)
        if source is not None:
            self._load.load(source, **options)

    def _resume(self, session: wb.Session) -> None:
        """Go on with the last run's work. A model that may have changed since is loaded again for that."""
        self._load.adopt(session)
        afresh = self._load.activity.button("Start afresh", self._start_afresh)
        self._show_notice("This goes on with the work from the cell's last run.", afresh, session)
        state = sessions.state_of(session)
        is_object = state.source is None and state.model is not None
        if self._desk.changed_files or is_object:
            self._header.reload()

    def _start_afresh(self) -> None:
        state = sessions.state_of(self._desk.loaded())
        self._tabs.selected_index = 0
        self._load.load(state.origin.source, **state.load_options)

    def _offer_to_resume(self, session: wb.Session) -> None:
        back = self._load.activity.button("Bring them back", lambda: self._load.adopt(session))
        self._show_notice("The cell's last run had edits, which this run doesn't use.", back, None)

    def _show_notice(self, text: str, button: ui.Button, session: wb.Session | None) -> None:
        self._notice_is_for = session
        self._notice.children = [ui.HTML(render("hint", text)), button]

    def _attach(self, session: wb.Session) -> None:
        if self._notice_is_for is None:
            self._notice_is_for = session
        if self._notice_is_for is not session:
            self._notice.children = []
        if self._closed.is_set():  # a load can end after it was cancelled
            return
        self._desk.attach(session)
        if self._closed.is_set():
            self._desk.attach(None)
        elif self._is_alone:
            self._tabs.selected_index = len(self._kinds) - 1

    def _watch_files(self) -> None:
        """Keep looking for changes to the model's files, from the time that a browser shows the widget."""

        def watch() -> None:
            while not self._closed.wait(_SECONDS_BETWEEN_LOOKS):
                self._desk.look_at_files(only_if_news=True)

        if self._watcher is None:
            self._watcher = threading.Thread(target=watch, name="workbench-files", daemon=True)
            self._watcher.start()

    def _turn_page(self, _: object) -> None:
        self._header.turn_page()
        self._desk.look_at_files()

    def _draw(self) -> None:
        current, state = self._tabs.selected_index or 0, self._desk.state
        if current not in self._panels:
            self._panels[current] = self._kinds[current](self._desk)
            self._tabs.children[current].children = [self._panels[current]]
        statuses: dict[str, str] = {**(sessions.statuses(state) if state else {}), "load": self._load.status}
        self._tabs.titles = [
            f"{number} {kind.step.capitalize()}{_MARKS[statuses.get(kind.step, 'open')]}"
            for number, kind in enumerate(self._kinds, 1)
        ]
        has_next = current + 1 < len(self._kinds)
        self._next.description = f"Next: {self._kinds[current + 1].step.capitalize()}" if has_next else ""
        self._next.button_style = "primary" if statuses.get(self._kinds[current].step) == "done" else ""
        set_visible(self._next, has_next and state)
        for index, panel in self._panels.items():
            panel.draw(is_shown=index == current)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        source = self._in_cell.source if isinstance(self._in_cell.source, str) else None
        summary = render("without_kernel", [kind.step for kind in self._kinds], source, self._desk.session)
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


def _is_session(source: object) -> bool:
    # Asking for wb.Session imports onnx, which would hold up the first screen.
    return "onnx" in sys.modules and isinstance(source, wb.Session)
