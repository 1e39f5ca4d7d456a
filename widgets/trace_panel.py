"""Step 2: the operations that the model runs."""

from __future__ import annotations

from collections.abc import Iterable

import ipywidgets as ui

import workbench as wb

from .controls import DataTable
from .markup import render
from .panel import Panel

_COLUMNS = ("name", "op", "input shapes", "output shapes", "module", "source")


class TracePanel(Panel):
    """Shows the captured graph of a PyTorch model, or the nodes of an ONNX file."""

    step = "trace"
    purpose = "Every operation that the model runs. Search by any column; click a row for the code behind it."

    def __init__(self) -> None:
        super().__init__()
        self._started = False
        self._detail_of: list[tuple[str, object]] = []
        self._table = DataTable(self.activity.guarded(self._show_detail))
        self._findings, self._detail = ui.HTML(), ui.HTML()
        self._lay_out([self.activity, self._findings, self._table, self._detail])

    def set_on_show(self, on_show: bool) -> None:
        self._started = bool(self._table.children or self._findings.value)
        super().set_on_show(on_show)

    def _reset(self) -> None:
        super()._reset()
        self._started = False
        self._table.clear()
        self._findings.value = self._detail.value = ""

    def _draw(self, session: wb.Session) -> None:
        if not self._started and not self.activity.busy:
            self._started = True
            self.activity.run("Tracing", lambda: self._fill(session))

    def _fill(self, session: wb.Session) -> None:
        trace = session.trace() if session.model else None
        if session is not self.session:
            return
        if trace:
            self._findings.value = render("findings", trace.findings, "error")
            self._detail_of = [("stack", node) for node in trace.nodes]
            rows = [(n.name, n.op, _shapes(n.inputs), _shapes(n.outputs), n.module, n.source) for n in trace.nodes]
        else:
            nodes = session.history[0].graph.nodes
            self._detail_of = [("node", node) for node in nodes]
            rows = [(n.name, n.op_type, _shapes(n.inputs), _shapes(n.outputs), n.module or "", n.source) for n in nodes]
        self._table.show(_COLUMNS, ((*cells, str(source or "")) for *cells, source in rows))

    def _show_detail(self, index: int) -> None:
        self._detail.value = render(*self._detail_of[index])


def _shapes(tensors: Iterable[wb.TensorInfo | None]) -> str:
    shapes = (tensor.shape for tensor in tensors if tensor)
    return ", ".join("?" if shape is None else "×".join(map(_size, shape)) or "scalar" for shape in shapes)


def _size(size: int | str | None) -> str:
    return "?" if size is None else str(size)
