"""Netron inside a cell, fed over the widget's own channel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

import workbench as wb
from workbench import exploring

from ..markup import STATIC
from . import netron_files


class NetronView(anywidget.AnyWidget):
    """Draws a picture, under a breadcrumb. The browser asks for what it needs, so a saved notebook holds none of it.

    Args:
        on_action: Gets what the person did, and to what: ``select`` and a selection, or ``unfold``, ``fold`` or
            ``back_to`` and a block's name.
        on_error: Gets what went wrong.
    """

    _esm = STATIC / "netron-widget.js"
    _css = STATIC / "netron.css"
    _version = traitlets.Unicode(netron_files.VERSION).tag(sync=True)
    _revision = traitlets.Int(0).tag(sync=True)
    tints: Any = traitlets.List().tag(sync=True)
    highlight: Any = traitlets.Dict({"boxes": []}).tag(sync=True)
    trail: Any = traitlets.List().tag(sync=True)

    def __init__(self, on_action: Callable[[str, Any], None], on_error: Callable[[BaseException], None]) -> None:
        super().__init__()
        self.picture: exploring.Picture | None = None
        self._on_action, self._on_error = on_action, on_error
        self.on_msg(self._receive)

    def show(self, picture: exploring.Picture) -> None:
        """Draw a picture, keeping the viewport."""
        if picture != self.picture:
            self.picture = picture
            self._revision += 1

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        try:
            if "failure" in message:
                raise wb.WorkbenchError(f"Netron can't draw this graph: {message['failure']}", code="viewer-failed")
            if "action" in message:
                self._on_action(message["action"], message["target"])
            else:
                self._answer(message)
        except Exception as error:
            self._on_error(error)

    def _answer(self, request: dict[str, Any]) -> None:
        reply, data = {"id": request["id"], "revision": self._revision}, None
        if request["want"] == "bundle":
            data = netron_files.bundle()
        elif request["want"] == "file":
            data = netron_files.single_file(request["name"])
        elif self.picture:
            data, reply["looks"] = self.picture
        self.send(reply, [data] if data else [])
