"""Every blocker, and fixes with a preview."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb

from ..controls import LABEL_STYLE, Quiet, offer, row, set_visible, tick_box
from ..graph_view.explorer import Explorer
from ..graph_view.netron_view import Tint
from ..markup import render
from .panel import Panel

_BLOCKED = ("blocked", Tint("#c62828", "6 2"))
_NEW = ("added by the fix", Tint("#1769aa", "2 2"))


class DoctorPanel(Panel):
    """Diagnoses the current graph, or the model while it has none. Only Keep changes the session."""

    step = "doctor"
    purpose = "Find and fix whatever keeps this model from building in TensorRT. This works even if the export fails."

    def __init__(self) -> None:
        super().__init__()
        self._examined: wb.Graph | None = None  # the session's graph at the time
        self._diagnosis: wb.Diagnosis | None = None
        self._preview: wb.Repair | None = None
        self._explorer: Explorer | None = None  # made on first use, since it loads Netron
        self._call = ""  # the Python for the preview
        self._quiet = Quiet()
        button = self.activity.button
        self._list = ui.Select(
            description="Blockers", style=LABEL_STYLE, rows=4, layout={"width": "calc(100% - 4px)"}
        ).add_class("wb-blockers")
        self._quiet.observe(self._list, lambda _: self._discard())
        self._narrowing = tick_box("Allow fixes that narrow what the model accepts")
        self._diagnose = button("Diagnose", self._start, primary=True)
        self._fix = button("Fix", partial(self._try, everything=False))
        self._fix_all = button("Fix all", partial(self._try, everything=True))
        self._keep = button("Keep", self._keep_preview, primary=True)
        self._summary, self._about, self._outcome = ui.HTML(), ui.HTML(), ui.HTML()
        self._graph_slot = ui.VBox()
        self._acting = row(self._fix, self._fix_all, self._narrowing)
        self._deciding = row(self._keep, button("Discard", self._discard))
        found = [self._summary, self._list, self._about, self._acting]
        self._lay_out([row(self._diagnose), self.activity, *found, self._outcome, self._deciding, self._graph_slot])

    def is_done(self, session: wb.Session) -> bool:
        return self._diagnosis is not None and not self._diagnosis.findings

    def _reset(self) -> None:
        super()._reset()
        self._diagnosis = self._preview = None

    def _python(self, session: wb.Session) -> str:
        return f"{self._call}\ngraph = repaired.graph" if self._preview else session.code(self.step)

    def _draw(self, session: wb.Session) -> None:
        if self._examined is not _graph_of(session):
            self._diagnosis = self._preview = None
        diagnosis, preview, finding = self._diagnosis, self._preview, self._chosen
        for control in (self._diagnose, self._fix_all, self._keep):
            control.disabled = self.activity.busy
        self._fix.disabled = self.activity.busy or not (finding and finding.remedy)
        self._diagnose.button_style = "" if diagnosis else "primary"
        self._fix_all.button_style = "" if preview else "primary"
        self._summary.value = render("diagnosis", diagnosis) if diagnosis else ""
        self._about.value = render("blocker", finding) if finding else ""
        set_visible(self._list, diagnosis and len(diagnosis.findings) > 1)
        set_visible(self._acting, finding)
        set_visible(self._deciding, preview and preview.applied)
        before = diagnosis.graph if diagnosis else None
        after = preview.graph if preview and preview.applied else None
        diff = wb.diff(before, after) if before and after and preview and preview.recipe.steps else None
        self._outcome.value = render("repair", preview, diff) if preview else ""
        set_visible(self._graph_slot, finding and (after or (before and finding.nodes)))
        if after:
            self._show(after, _NEW, [node.name for node in diff.added] if diff else [])
        elif before and finding and finding.nodes:
            self._show(before, _BLOCKED, list(finding.nodes))

    def _show(self, graph: wb.Graph, look: tuple[str, Tint], names: list[str]) -> None:
        self._explorer = self._explorer or Explorer(self.activity, lambda: None)
        self._graph_slot.children = [self._explorer]
        self._explorer.show(graph, {look: names})
        if names:
            self._explorer.select(("node", names[0]))

    @property
    def _chosen(self) -> Any:
        findings = self._diagnosis.findings if self._diagnosis else ()
        return findings[self._list.value or 0] if findings else None

    def _start(self) -> None:
        self.activity.run("Diagnosing", self._examine)

    def _examine(self) -> None:
        session = self._session
        graph = _graph_of(session)
        diagnosis = session.diagnose()
        with self._lock, self._quiet:
            labels = [f"{item.source or item.node or item.stage}: {item.message}" for item in diagnosis.findings]
            offer(self._list, [(label, index) for index, label in enumerate(labels)], 0)
            self._examined = graph
            self._diagnosis = diagnosis
            self._preview = None

    def _try(self, *, everything: bool) -> None:
        session, allowed = self._session, self._narrowing.value
        only = None if everything else self._chosen
        diagnosing = session.code(self.step)
        arguments = diagnosing.partition("(")[2].removesuffix(")")  # repair takes those of diagnose
        if allowed:
            arguments += ", allow_narrowing=True"
        if not everything:
            arguments += f", only=diagnosis.findings[{self._list.value}]"
        self._call = f"{diagnosing}\nrepaired = wb.repair({arguments})"
        work = partial(session.repair, apply=False, allow_narrowing=allowed, only=only)
        self.activity.run("Trying fixes", work, partial(setattr, self, "_preview"), variant=arguments)

    def _discard(self) -> None:
        self._preview = None
        self.refresh()

    def _keep_preview(self) -> None:
        def work(repair: wb.Repair) -> None:
            self._session.replay(repair.recipe)
            self._examine()

        if self._preview:
            self.activity.run("Applying", partial(work, self._preview))


def _graph_of(session: wb.Session) -> wb.Graph | None:
    return session.graph if session.history else None
