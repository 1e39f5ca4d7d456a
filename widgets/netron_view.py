"""Netron inside a cell, fed over the widget's own channel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

import workbench as wb

from . import netron_files
from .markup import STATIC


class NetronView(anywidget.AnyWidget):
    """Draws a graph without its weights. ``selected`` is the name of the chosen node, and can be set from either side.

    The browser asks for what it needs, so a saved notebook holds neither Netron nor the graph.
    """

    _esm = STATIC / "netron-widget.js"
    _css = STATIC / "netron.css"
    _version = traitlets.Unicode(netron_files.VERSION).tag(sync=True)
    _revision = traitlets.Int(0).tag(sync=True)
    selected = traitlets.Unicode("").tag(sync=True)

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        super().__init__()
        self._graph: wb.Graph | None = None
        self._on_error = on_error
        self.on_msg(self._receive)

    def show(self, graph: wb.Graph) -> None:
        """Draw a graph, keeping the viewport."""
        if graph is not self._graph:
            self._graph = graph
            self._revision += 1

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        try:
            if "failure" in message:
                raise wb.WorkbenchError(f"Netron can't draw this graph: {message['failure']}")
            revision, data = self._revision, self._fetch(message)
            self.send({"id": message["id"], "revision": revision}, [data] if data else [])
        except Exception as error:
            self._on_error(error)

    def _fetch(self, request: dict[str, Any]) -> bytes | None:
        if request["want"] == "bundle":
            return netron_files.bundle()
        if request["want"] == "file":
            return netron_files.single_file(request["name"])
        return self._graph.preview() if self._graph else None
