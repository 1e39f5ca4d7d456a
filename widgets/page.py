"""The widget's link to the page around it: the keyboard, double clicks and the theme."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anywidget

from .markup import STATIC
from .path_box import complete_again
from .plot import Plot


class Page(anywidget.AnyWidget):
    """Runs page.js on the widget that holds it. ``on_shown`` is called whenever a browser has drawn that."""

    _esm = STATIC / "page.js"

    def __init__(self, on_shown: Callable[[], None] = lambda: None) -> None:
        super().__init__(layout={"display": "none"})
        self._on_shown = on_shown
        self.on_msg(self._receive)

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        if "echo" in message:
            self.send(message)
        elif "complete" in message:
            complete_again(message["complete"])
        elif "dark" in message:
            Plot.set_dark(message["dark"])
            self._on_shown()
