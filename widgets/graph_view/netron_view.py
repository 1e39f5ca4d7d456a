"""Netron inside a cell, fed over the widget's own channel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import anywidget
import traitlets

import workbench as wb

from ..markup import STATIC
from . import netron_files


class Tint(NamedTuple):
    """How some nodes stand out: a CSS colour, and a dash pattern for those who can't tell colours apart."""

    colour: str
    dashes: str = "none"


class NetronView(anywidget.AnyWidget):
    """Draws a graph without its weights.

    ``selected`` is ``("node", name)``, ``("tensor", name)`` or empty, and can be set from either side. The browser
    asks for what it needs, so a saved notebook holds neither Netron nor the graph.
    """

    _esm = STATIC / "netron-widget.js"
    _css = STATIC / "netron.css"
    _version = traitlets.Unicode(netron_files.VERSION).tag(sync=True)
    _revision = traitlets.Int(0).tag(sync=True)
    _tints: Any = traitlets.List().tag(sync=True)
    selected: Any = traitlets.Tuple(()).tag(sync=True)

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        super().__init__()
        self._shown: tuple[wb.Graph, Sequence[wb.Node] | None] | None = None
        self._on_error = on_error
        self.on_msg(self._receive)

    def show(self, graph: wb.Graph, nodes: Sequence[wb.Node] | None, tints: Mapping[Tint, Sequence[str]]) -> None:
        """Draw a graph or some of its nodes, keeping the viewport."""
        with self.hold_sync():
            self._tints = [
                {"colour": tint.colour, "dashes": tint.dashes, "names": list(names)} for tint, names in tints.items()
            ]
            if self._shown is None or graph is not self._shown[0] or nodes is not self._shown[1]:
                self._shown = graph, nodes
                self._revision += 1

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        try:
            if "failure" in message:
                raise wb.WorkbenchError(f"Netron can't draw this graph: {message['failure']}", code="viewer-failed")
            revision, data = self._revision, self._fetch(message)
            self.send({"id": message["id"], "revision": revision}, [data] if data else [])
        except Exception as error:
            self._on_error(error)

    def _fetch(self, request: dict[str, Any]) -> bytes | None:
        if request["want"] == "bundle":
            return netron_files.bundle()
        if request["want"] == "file":
            return netron_files.single_file(request["name"])
        return self._shown[0].preview(self._shown[1]) if self._shown else None
