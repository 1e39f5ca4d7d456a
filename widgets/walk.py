"""The guided walk through all steps."""

from __future__ import annotations

import sys
from typing import Any

import ipywidgets as ui

import workbench as wb

from .build_panel import BuildPanel
from .compare_panel import ComparePanel
from .controls import close_all, row, set_visible
from .doctor_panel import DoctorPanel
from .edit_panel import EditPanel
from .export_panel import ExportPanel
from .load_panel import LoadPanel
from .markup import style_sheet
from .precision_panel import PrecisionPanel
from .trace_panel import TracePanel


class Workbench(ui.VBox):
    """Load, trace, export, repair, edit, choose a precision, build and compare, in one cell.

    Args:
        source: Anything that `workbench.load` takes, or a `workbench.Session`. By default the first step asks.
        **options: The options of `workbench.load`.
    """

    def __init__(self, source: Any = None, **options: Any) -> None:
        self._load = LoadPanel(self._attach)
        self._panels = (
            self._load,
            TracePanel(),
            ExportPanel(),
            DoctorPanel(),
            EditPanel(),
            PrecisionPanel(),
            BuildPanel(),
            ComparePanel(),
        )
        titles = [f"{number} {panel.step.capitalize()}" for number, panel in enumerate(self._panels, 1)]
        self._tabs = ui.Tab(self._panels, titles=titles)
        self._tabs.observe(lambda _: self._turn_page(), "selected_index")
        self._next = ui.Button()
        self._next.on_click(lambda _: setattr(self._tabs, "selected_index", self._tabs.selected_index + 1))
        super().__init__([style_sheet(), self._tabs, row(self._next)])
        self.add_class("wb-root")
        self._turn_page()
        if _is_session(source):
            self._attach(source)
        elif source is not None:
            self._load.load(source, **options)

    @property
    def session(self) -> wb.Session | None:
        """The trip so far, or None before a model is loaded. While one is loading, this waits for it."""
        self._load.activity.wait()
        return self._load.session

    def close(self) -> None:
        """Stop all work, and remove the widget."""
        if self.comm:
            for panel in self._panels:
                panel.set_on_show(False)
                panel.activity.cancel()
                panel.attach(None)
            close_all(self)
        super().close()

    def _attach(self, session: wb.Session) -> None:
        for panel in self._panels:
            panel.attach(session)
        self._turn_page()

    def _turn_page(self) -> None:
        current = self._tabs.selected_index or 0
        following = self._tabs.titles[current + 1 : current + 2]
        self._next.description = f"Next: {following[0].partition(' ')[2]}" if following else ""
        set_visible(self._next, following and self._load.session)
        for index, panel in enumerate(self._panels):
            panel.set_on_show(index == current)

    def __repr__(self) -> str:
        return "Workbench: run this cell in Jupyter to load, trace, export, edit, build and compare a model."


def _is_session(source: object) -> bool:
    # Asking for wb.Session imports onnx, which would hold up the first screen.
    return "onnx" in sys.modules and isinstance(source, wb.Session)
