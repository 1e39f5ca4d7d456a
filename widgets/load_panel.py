"""Step 1: choosing a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as ui

import workbench as wb

from .controls import LABEL_STYLE, row
from .panel import Panel

_SUGGESTIONS = ("demo:classifier", "timm:resnet18.a1_in1k")


class LoadPanel(Panel):
    """Loads a source, and hands the new session on."""

    step = "load"
    purpose = (
        "Name a model: demo:classifier (built in), timm:resnet18.a1_in1k (a download), or the path of an .onnx file."
    )

    def __init__(self, on_loaded: Callable[[wb.Session], None]) -> None:
        super().__init__()
        self._on_loaded = on_loaded
        self._warned_about: object = None
        self._source = ui.Combobox(
            _SUGGESTIONS[0], options=_SUGGESTIONS, description="Model", style=LABEL_STYLE, layout={"width": "520px"}
        )
        self._source.on_msg(self.activity.guarded(self._on_key))
        self._load = self._button("Load", self._load_typed, primary=True)
        self._summary = ui.HTML()
        self._lay_out([row(self._source, self._load), self.activity, self._summary])

    def load(self, source: Any, **options: Any) -> None:
        """Load a source in the background."""
        if isinstance(source, str):
            self._source.value = source
        self.activity.run("Loading", lambda: wb.Session(source, **options), self._on_loaded)

    def _on_key(self, _: object, message: dict[str, Any], __: object) -> None:
        if message.get("event") == "submit":  # Enter
            self._load_typed()

    def _load_typed(self) -> None:
        history = self.session.history if self.session else ()
        if len(history) > 1 and self._warned_about is not history[-1].graph:
            self._warned_about = history[-1].graph
            raise wb.InputError("Loading drops the edits to the current model. Press Load again to go ahead.")
        self.load(self._source.value)

    def _obstacle(self) -> None:
        return None

    def _reset(self) -> None:
        self._summary.value = ""

    def _refresh(self) -> None:
        self._load.disabled = self.activity.busy
        self._load.button_style = "" if self.session else "primary"
        super()._refresh()

    def _draw(self, session: wb.Session) -> None:
        self._summary.value = (session.model or session.history[0].graph)._repr_html_()
