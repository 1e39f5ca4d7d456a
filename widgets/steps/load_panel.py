"""Choosing a model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.files import as_path
from workbench.findings import mentions_of
from workbench.options.definition import options_of
from workbench.options.load import LoadOptions

from ..controls import LABEL_STYLE, row, tick_box
from ..markup import render
from ..option_form import OptionForm
from .panel import Panel

_SUGGESTIONS = (
    *(f"demo:{name}" for name in ("classifier", "inpaint", "multiview", "vae", "overflow")),
    "timm:resnet18.a1_in1k",
    "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "hf:openai/whisper-tiny",
    "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
)


class LoadPanel(Panel):
    """Loads a source, and hands the new session on."""

    step = "load"
    purpose = (
        "Name a model: demo:classifier (built in); hf:ID, hf:ID/file.onnx, timm:NAME or torchvision:NAME (downloads); "
        "your own code, as net.py:Net; a file; a from_pretrained folder; or a folder of saved work."
    )

    def __init__(self, on_loaded: Callable[[wb.Session], None], *, exports: bool = False) -> None:
        super().__init__()
        self._on_loaded = on_loaded
        self._exports = exports  # the step that follows needs a graph
        self._warned_about: object = None
        self._source = ui.Combobox(
            _SUGGESTIONS[0], options=_SUGGESTIONS, description="Model", style=LABEL_STYLE, layout={"width": "520px"}
        )
        self._source.on_msg(self.activity.guarded(self._on_key))
        self._load = self.activity.button("Load", self._load_typed, primary=True)
        self._summary = ui.HTML()
        self._trust = tick_box(options_of(LoadOptions)["trust"].label)
        self._trust.tooltip = "Pickled modules, TorchScript and .pt2 files can run any code when they load."
        self._source.observe(lambda _: setattr(self._trust, "value", False), "value")  # consent is for one source
        self._options = OptionForm("Inputs, weights and other options", LoadOptions, elsewhere=["trust"])
        self._lay_out([row(self._source, self._load, self._trust), self._options, self.activity, self._summary])

    def load(self, source: Any, **options: Any) -> None:
        """Load a source in the background."""
        if isinstance(source, str):
            self._source.value = source
            self._options.fill(options)
            self._trust.value = bool(options.get("trust"))
        self.activity.run("Loading", lambda: self._open(source, options), self._on_loaded, variant=self._source.value)

    def adopt(self, session: wb.Session) -> None:
        """Go on with a session."""
        if self._exports and not session.history:
            self.activity.run("Exporting", lambda: session.graph, lambda _: self._on_loaded(session))
        else:
            self._on_loaded(session)

    def _open(self, source: Any, options: dict[str, Any]) -> wb.Session:
        try:
            is_saved = isinstance(source, str | os.PathLike) and os.path.isfile(as_path(source) / "session.json")  # noqa: PTH113
            if is_saved:
                session = wb.Session.open(source, trust=options.get("trust", False))
            else:
                session = wb.Session(source, **options)
            if session.model and isinstance(source, str):
                session.model.inputs  # noqa: B018 (raises without an example, and this is the place to give one)
        except (wb.LoadError, wb.InputError) as error:
            if any(option.name in self._options.fields for item in error.findings for option in mentions_of(item)):
                self._options.unfold()
            if error.findings[0].code == "needs-trust":
                advice = f"If you trust where it came from, tick “{self._trust.description}” and load it again."
                raise wb.LoadError(dataclasses.replace(error.findings[0], fix=advice)) from error
            raise
        if self._exports and not session.history:
            session.export()
        return session

    def _on_key(self, _: object, message: dict[str, Any], __: object) -> None:
        if message.get("event") == "submit":  # Enter
            self._load_typed()

    def _load_typed(self) -> None:
        history = self.session.history if self.session else ()
        if len(history) > 1 and self._warned_about is not history[-1].graph:
            self._warned_about = history[-1].graph
            message = "Loading drops the edits to the current model. Press Load again to go ahead."
            raise wb.InputError(message, code="edits-at-risk")
        options = self._options.given
        if self._trust.value:
            options["trust"] = True
        self.load(self._source.value, **options)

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
        if session.model and session.history:  # the graph's own card shows them otherwise
            losses = [item for item in session.history[0].graph.findings if item.code in ("work-differs", "steps-lost")]
            self._summary.value += render("findings", losses)
