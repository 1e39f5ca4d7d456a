"""What this machine can export, build and run."""

from __future__ import annotations

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..desk import Desk
from ..markup import render


class MachineView(ui.Accordion):
    """Looks anew each time that it is opened."""

    def __init__(self, desk: Desk) -> None:
        self._activity, self._table = Activity(desk), ui.HTML()
        super().__init__([ui.VBox([self._activity, self._table])], titles=["What this machine can do"])
        self.observe(self._activity.guarded(self._look), "selected_index")

    def _look(self, _: object) -> None:
        if self.selected_index is not None:
            self._activity.run_if_idle("Looking at this machine", self._fill)

    def _fill(self) -> None:
        self._table.value = render("environment", wb.environment()) + render("code", "wb.environment()")
