"""Every blocker, and fixes with a preview."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import exploring
from workbench import session as sessions
from workbench.findings import mentions_of
from workbench.options.outputs import OutputOptions
from workbench.options.sameness import is_same

from ..activity import Activity
from ..controls import LABEL_STYLE, Quiet, offer, row, set_visible, tick_box
from ..desk import Desk
from ..graph_view.explorer import Explorer
from ..markup import render
from ..option_form import OptionForm
from ..wording import LABELS
from .panel import Panel


class DoctorPanel(Panel):
    """Diagnoses the current graph, or the model while it has none. Only Keep changes the session."""

    step = "doctor"
    purpose = "Find and fix whatever keeps this model from building in TensorRT. This works even if the export fails."

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._listed: wb.Diagnosis | None = None
        self._previewed: tuple[wb.Repair, wb.GraphDiff | None] | None = None
        self._marked: tuple[object, object] | None = None  # the graph in Netron, and what is marked in it
        self._explorer: Explorer | None = None  # made on first use, since it loads Netron
        self._quiet = Quiet()
        self._trying, self._keeping = Activity(desk), Activity(desk, changes=True)
        self._list = ui.Select(
            description="Blockers", style=LABEL_STYLE, rows=4, layout={"width": "calc(100% - 4px)"}
        ).add_class("wb-blockers")
        self._quiet.observe(self._list, self.activity.guarded(lambda _: self._discard()))
        self._narrowing = tick_box(LABELS["allow_narrowing"])
        self._narrowing.observe(lambda change: setattr(desk, "allow_narrowing", change.new), "value")
        self._outputs = OptionForm("Outputs whose length depends on the data", OutputOptions, on_typing=self._typed)
        self._diagnose = self.activity.button("Diagnose", self._start, primary=True)
        self._fix = self._trying.button("Fix", partial(self._try, everything=False))
        self._fix_all = self._trying.button("Fix all", partial(self._try, everything=True))
        self._trying.allow(self._list)
        keep = self._keeping.button("Keep", self._keep, primary=True)
        self._summary, self._about, self._outcome = ui.HTML(), ui.HTML(), ui.HTML()
        self._graph_slot = ui.VBox()
        self._acting = row(self._fix, self._fix_all, self._narrowing)
        self._deciding = row(keep, self._keeping.button("Discard", self._discard))
        found = [self._summary, self._list, self._about, self._outputs, self._acting, self._trying]
        previewing = [self._outcome, self._deciding, self._keeping, self._graph_slot]
        self._lay_out([row(self._diagnose), self.activity, *found, *previewing])

    def _reset(self) -> None:
        super()._reset()
        self._narrowing.value = False  # consent is for one model
        self._outputs.fill({})
        self._typed({})

    def _typed(self, options: dict[str, Any]) -> None:
        self.desk.output_options = options

    def _python(self, state: sessions.SessionState) -> str:
        return sessions.repair_preview(state) or super()._python(state)

    def _draw(self, state: sessions.SessionState) -> None:
        examined, tried = state.outcome("doctor"), state.outcome("repair")
        diagnosis, preview = (outcome.result if outcome else None for outcome in (examined, tried))
        self._list_blockers(diagnosis)
        finding = self._chosen
        self._trying.allow(self._fix, finding and finding.remedy)
        self._diagnose.button_style = "" if diagnosis else "primary"
        self._fix_all.button_style = "" if preview else "primary"
        self._summary.value = self._summary_of(state, examined)
        self._about.value = render("blocker", finding) if finding else ""
        set_visible(self._list, diagnosis and len(diagnosis.findings) > 1)
        set_visible(self._acting, finding)
        is_offered = finding and any(option.name in self._outputs.fields for option in mentions_of(finding))
        set_visible(self._outputs, is_offered or self._outputs.given)
        if is_offered:
            self._outputs.unfold()
        set_visible(self._deciding, preview and preview.applied)
        diff = self._changes(diagnosis, preview)
        self._outcome.value = render("repair", preview, diff) if preview else ""
        if preview and preview.applied:
            added = [node.name for node in diff.added] if diff else []
            marks = exploring.Marks({exploring.Tint("added by the fix", "#1769aa", "2 2"): added})
            self._show(preview.graph, marks, added)
        elif diagnosis and diagnosis.graph and finding and finding.nodes:
            self._show(diagnosis.graph, exploring.troubles(diagnosis.findings), list(finding.nodes))
        else:
            set_visible(self._graph_slot, False)

    def _summary_of(self, state: sessions.SessionState, examined: sessions.Outcome | None) -> str:
        if examined is None:
            return (
                render("hint", "The model has changed since the last diagnosis.") if "doctor" in state.outcomes else ""
            )
        is_about_graph = state.is_about_graph(examined.result)
        summary = render("diagnosis", examined.result, is_about_graph)
        subject, options = state.for_doctor(self._options())
        if is_about_graph == (subject is not state.model) and is_same(options, examined.options):
            return summary
        return render("earlier", "The options in Export or Build have changed since this diagnosis.", "", summary)

    def _list_blockers(self, diagnosis: wb.Diagnosis | None) -> None:
        if diagnosis is not self._listed:
            self._listed = diagnosis
            findings = diagnosis.findings if diagnosis else ()
            labels = [f"{item.source or item.node or item.stage}: {item.message}" for item in findings]
            with self._quiet:
                offer(self._list, [(label, index) for index, label in enumerate(labels)], 0)

    def _changes(self, diagnosis: wb.Diagnosis | None, preview: wb.Repair | None) -> wb.GraphDiff | None:
        if not (diagnosis and diagnosis.graph and preview and preview.graph and preview.recipe.steps):
            return None
        if self._previewed is None or self._previewed[0] is not preview:
            self._previewed = preview, wb.diff(diagnosis.graph, preview.graph)
        return self._previewed[1]

    def _show(self, graph: wb.Graph, marks: exploring.Marks, names: list[str]) -> None:
        set_visible(self._graph_slot, True)
        if self._marked == (graph, names):
            return
        self._marked = graph, names
        self._explorer = self._explorer or Explorer(self.activity, lambda: None)
        self._graph_slot.children = [self._explorer]
        self._explorer.show(graph, marks)
        if names:
            self._explorer.select(("node", names[0]))

    @property
    def _chosen(self) -> Any:
        findings = self._listed.findings if self._listed else ()
        return findings[self._list.value or 0] if findings else None

    def _options(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.desk.typed["build"].items() if name != "rebuild"}
        return self.desk.export_options() | settings

    def _start(self) -> None:
        self._discard()
        self.activity.run("Diagnosing", partial(self._session.diagnose, **self._options()))

    def _try(self, *, everything: bool) -> None:
        options = self._options() | self._outputs.given
        if self._narrowing.value:
            options["allow_narrowing"] = True
        if not everything:
            options["only"] = self._chosen
        self._trying.run("Trying fixes", partial(self._session.repair, apply=False, **options), variant=everything)

    def _discard(self) -> None:
        sessions.discard_repair(self._session)

    def _keep(self) -> None:
        self._keeping.run("Applying", partial(sessions.keep_repair, self._session))
