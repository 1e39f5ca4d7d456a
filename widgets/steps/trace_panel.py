"""The operations that the model runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions

from ..controls import Quiet, row, set_visible, tick_box
from ..desk import Desk
from ..destination import SaveRow
from ..graph_view.explorer import Explorer
from ..graph_view.inspector import Inspector
from ..markup import render
from ..plot import Plot
from ..views.data_table import DataTable
from .panel import Panel

_VIEWS = {
    "picture": ("Graph", ""),
    "nodes": ("Operations", "The ATen operations that PyTorch captured. Click a row for the code behind it."),
    "code": ("As Python", "The captured graph, written as Python."),
    "functions": ("Torch calls", "Each torch function that a real run called. Click a row for the code behind it."),
    "aten": ("ATen calls", "The operations that those calls came down to. Click a row for the code behind it."),
    "modules": ("Modules", "Each module with all that is inside it. FLOPs count matrix products only."),
    "gemms": ("Matrix products", "Each is M×K times K×N, at two FLOPs for a multiply-add."),
}


class TracePanel(Panel):
    """Shows what a PyTorch model runs, or the nodes of an ONNX file."""

    step = "trace"
    purpose = "What the model runs. Double-click a block to unfold it, and click a node or a line of code."

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._tried: object = None  # the model for which tracing was started
        self._drawn: tuple[object, str] | None = None  # the trace or the ONNX graph, and the view
        self._detail_of: list[tuple[str, object]] = []
        self._quiet = Quiet()
        self._view = ui.ToggleButtons(options=[(title, view) for view, (title, _) in _VIEWS.items()])
        self._arguments = tick_box("Show arguments")
        self._quiet.observe(self._view, lambda _: desk.redraw())
        self._quiet.observe(self._arguments, lambda _: self._trace_again())
        self.activity.allow(self._arguments)
        self._table = DataTable(self.activity.guarded(self._show_detail))
        self._plot = Plot()
        self._explorer = Explorer(self.activity, desk.redraw, is_linked=True, shows_code=True)
        self._inspector = Inspector(self.activity, self._explorer)
        self._explorer.put_beside([self._inspector])
        self._again = self.activity.button("Trace", self._trace_again, primary=True)
        self._findings, self._caption, self._detail = ui.HTML(), ui.HTML(), ui.HTML()
        self._choices = row(self._view, self._arguments)
        self._saving = SaveRow(desk, ("Save table as", "Save CSV"), "trace.csv", self._save)
        self._tables = ui.VBox([self._caption, self._plot, self._table, self._detail, self._saving])
        results = [self._findings, self._choices, self._explorer, self._tables.add_class("wb-panel")]
        self._results = ui.VBox(results).add_class("wb-panel")
        self._lay_out([self.activity, row(self._again), self._results])

    def _reset(self) -> None:
        super()._reset()
        self._saving.destination.reset()
        self._explorer.forget()

    def _come_into_view(self) -> None:
        self._tried = None

    def _draw(self, state: sessions.SessionState) -> None:
        outcome = state.outcome("trace")
        set_visible(self._results, outcome or not state.model)
        set_visible(self._choices, outcome)
        set_visible(self._again, state.model and not outcome and not self.activity.busy)
        if state.model is None:
            self._show_nodes(state.history.steps[0].graph)
        elif outcome:
            self._show_trace(outcome)
        elif self._tried is not state.model and self.activity.run_if_idle("Tracing", self._trace):
            self._tried = state.model

    def _trace(self) -> wb.Trace:
        return self._session.trace(**({"arguments": True} if self._arguments.value else {}))

    def _trace_again(self) -> None:
        self.activity.run("Tracing", self._trace)

    def _show_trace(self, outcome: sessions.Outcome) -> None:
        trace = outcome.result
        with self._quiet:
            if not self.activity.busy:
                self._arguments.value = bool(outcome.options.get("arguments"))
            is_new = self._drawn is None or self._drawn[0] is not trace
            if is_new and not trace.nodes and self._view.value in ("nodes", "code"):
                self._view.value = "picture"
        view = self._view.value
        self._show_picture(trace if view == "picture" else None)
        if self._drawn == (trace, view):
            return
        self._drawn = trace, view
        self._findings.value = render("findings" if trace.nodes else "error", trace.findings)
        if view == "picture":
            self._findings.value += "" if trace.nodes else render("hint", "So the picture is of a real run's calls.")
            return
        self._caption.value = render("hint", _VIEWS[view][1])
        self._plot.show(wb.plot_flops(trace) if view == "gemms" and trace.gemms else None)
        level = {"functions": "function", "aten": "aten"}.get(view)
        operations = trace.nodes if view == "nodes" else [call for call in trace.calls if call.level == level]
        self._detail_of = [("stack", operation) for operation in operations]
        set_visible(self._arguments, operations)
        self._show_rows([] if view == "code" else trace.rows(view), trace.code if view == "code" else "")

    def _show_picture(self, trace: wb.Trace | None) -> None:
        set_visible(self._explorer, trace)
        set_visible(self._tables, not trace)
        if trace:
            set_visible(self._arguments, True)
            self._explorer.show(trace)
            self._inspector.draw()

    def _show_nodes(self, graph: wb.Graph) -> None:
        self._show_picture(None)
        if self._drawn is None or self._drawn[0] is not graph:
            self._drawn = graph, ""
            self._findings.value = self._caption.value = ""
            self._plot.show(None)
            self._detail_of = [("node", node) for node in graph.nodes]
            self._show_rows(sessions.node_rows(graph), "")

    def _show_rows(self, rows: list[Any], listing: str) -> None:
        self._detail.value = render("listing", listing)
        self._saving.destination.refresh()
        set_visible(self._saving, rows)
        if rows:
            self._table.show(rows)
        else:
            self._table.clear()
            if not listing:
                self._caption.value += render("hint", "There is nothing to show here.")

    def _show_detail(self, index: int) -> None:
        if index < len(self._detail_of):
            self._detail.value = render(*self._detail_of[index])

    def _save(self, path: str, **options: bool) -> Path:
        assert self._drawn is not None
        shown, view = self._drawn
        if isinstance(shown, wb.Graph):
            return sessions.save_node_rows(shown, path, **options)
        return cast("wb.Trace", shown).save_csv(path, table=view, **options)
