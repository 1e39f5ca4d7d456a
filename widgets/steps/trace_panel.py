"""The operations that the model runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb

from ..controls import DataTable, Plot, row, set_visible, tick_box
from ..destination import Destination
from ..markup import render
from .panel import Panel

_VIEWS = {
    "nodes": ("Graph", "The ATen operations that PyTorch captured. Click a row for the code behind it."),
    "code": ("Code", "The captured graph, written as Python."),
    "functions": ("Torch calls", "Each torch function that a real run called. Click a row for the code behind it."),
    "aten": ("ATen calls", "The operations that those calls came down to. Click a row for the code behind it."),
    "modules": ("Modules", "Each module with all that is inside it. FLOPs count matrix products only."),
    "gemms": ("Matrix products", "Each is M×K times K×N, at two FLOPs for a multiply-add."),
}


class TracePanel(Panel):
    """Shows what a PyTorch model runs, or the nodes of an ONNX file."""

    step = "trace"
    purpose = "Every operation that the model runs. Search by any column."

    def __init__(self) -> None:
        super().__init__()
        guarded = self.activity.guarded
        self._started = False
        self._trace: wb.Trace | None = None
        self._detail_of: list[tuple[str, object]] = []
        self._view = ui.ToggleButtons(options=[(title, view) for view, (title, _) in _VIEWS.items()])
        self._view.observe(guarded(lambda _: self._show_view()), "value")
        self._arguments = tick_box("Show arguments")
        self._arguments.observe(lambda _: self._trace_again(), "value")
        self._table = DataTable(guarded(self._show_detail))
        self._plot = Plot()
        self._findings, self._caption, self._detail, self._saved = ui.HTML(), ui.HTML(), ui.HTML(), ui.HTML()
        self._path = Destination("Save table as", "trace.csv", self.activity, width="300px")
        self._choices = row(self._view, self._arguments)
        self._saving = row(self._path.field, self.activity.button("Save CSV", self._save), self._saved)
        parts = [self._choices, self._caption, self._plot, self._table, self._detail, self._saving, self._path.notes]
        self._lay_out([self.activity, self._findings, *parts])
        self._reset()

    def set_on_show(self, on_show: bool) -> None:
        self._started = bool(self._table.children or self._trace)
        super().set_on_show(on_show)

    def _reset(self) -> None:
        super()._reset()
        self._path.reset()
        self._started = False
        self._trace = None
        self._table.clear()
        self._findings.value = self._caption.value = self._detail.value = ""
        for part in (self._choices, self._saving, self._plot):
            set_visible(part, False)

    def _trace_again(self) -> None:
        self._started = False
        self.refresh()

    def _draw(self, session: wb.Session) -> None:
        if not self._started:
            self._started = True  # first, since starting the work redraws the panel
            if not self.activity.run_if_idle("Tracing", lambda: self._fill(session)):
                self._started = False

    def _fill(self, session: wb.Session) -> None:
        options = {"arguments": True} if self._arguments.value else {}
        trace = session.trace(**options) if session.model else None
        if session is not self.session:
            return
        if trace is None:
            self._show_nodes(session.history[0].graph.nodes)
            return
        self._findings.value = render("findings", trace.findings, "remark" if trace.nodes else "error")
        if not trace.nodes and self._view.value in ("nodes", "code"):
            self._view.value = "functions"
        self._trace = trace
        set_visible(self._choices, True)
        self._show_view()

    def _show_view(self) -> None:
        trace, view = self._trace, self._view.value
        if trace is None:
            return
        self._caption.value = render("hint", _VIEWS[view][1])
        self._saved.value = ""
        self._path.refresh()
        self._detail.value = render("listing", trace.code) if view == "code" else ""
        self._plot.show(wb.plot_flops(trace) if view == "gemms" and trace.gemms else None)
        rows = [] if view == "code" else trace.rows(view)
        level = {"functions": "function", "aten": "aten"}.get(view)
        operations = trace.nodes if view == "nodes" else [call for call in trace.calls if call.level == level]
        self._detail_of = [("stack", operation) for operation in operations]
        set_visible(self._arguments, operations)
        set_visible(self._saving, rows)
        if rows:
            self._table.show(list(rows[0]), (list(cells.values()) for cells in rows))
        else:
            self._table.clear()
            if not self._detail.value:
                self._caption.value += render("hint", "There is nothing to show here.")

    def _show_nodes(self, nodes: Sequence[wb.Node]) -> None:
        self._detail_of = [("node", node) for node in nodes]
        self._table.show(("name", "op", "inputs", "outputs", "module", "source"), map(_node_row, nodes))

    def _show_detail(self, index: int) -> None:
        if index < len(self._detail_of):
            self._detail.value = render(*self._detail_of[index])

    def _save(self) -> None:
        assert self._trace is not None
        self._path.save("Saving", partial(self._trace.save_csv, table=self._view.value), self._show_saved)

    def _show_saved(self, path: Path) -> None:
        self._saved.value = render("hint", f"Saved {path}.")


def _node_row(node: wb.Node) -> tuple[Any, ...]:
    shapes = _shapes(node.inputs), _shapes(node.outputs)
    return node.name, node.op_type, *shapes, node.module or "", str(node.source or "")


def _shapes(tensors: Iterable[wb.TensorInfo | None]) -> str:
    return ", ".join(tensor.sizes for tensor in tensors if tensor)
