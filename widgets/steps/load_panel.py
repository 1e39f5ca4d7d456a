"""Choosing a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.files import as_path
from workbench.findings import mentions_of
from workbench.options.load import LoadOptions
from workbench.options.sameness import chosen, is_same

from ..controls import LABEL_STYLE, Quiet, row, tick_box
from ..desk import Desk
from ..markup import render
from ..option_form import OptionForm, TextField
from ..path_box import PathBox
from ..views.parts_view import PartsView
from ..wording import LABELS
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
        "your own code, as net.py:Net; a file; a from_pretrained folder; or a folder of saved work or of parts."
    )

    def __init__(self, desk: Desk, on_loaded: Callable[[wb.Session], None], *, exports: bool = False) -> None:
        super().__init__(desk, changes=True)
        self._on_loaded = on_loaded
        self._exports = exports  # the step that follows needs a graph
        self._warned_about: object = None
        self._loaded: tuple[str, Mapping[str, Any]] = "", {}  # the open model's text and options
        self._quiet = Quiet()
        field = PathBox(_SUGGESTIONS[0], also=_SUGGESTIONS, description="Model", style=LABEL_STYLE)
        field.layout.width = "min(520px, 70%)"
        self._source = TextField("source", field)
        self._quiet.observe(field, self._follow_source)
        self._has_loaded_options = False  # whether the form still holds those
        self._load = self.activity.button("Load", self._load_typed, primary=True, on_enter=True)
        self._summary = ui.HTML()
        self._trust = tick_box(LABELS["trust"])
        self._trust.tooltip = "Pickled modules, TorchScript and .pt2 files can run any code when they load."
        title = "Inputs, weights and other options"
        self._options = OptionForm(title, LoadOptions, own={"trust": self._trust}, on_typing=lambda _: desk.redraw())
        self._parts: PartsView | None = None  # made on first use, so that the first screen comes sooner
        self._in_parts = ui.Accordion([ui.VBox()], titles=["A model in parts"])
        self._in_parts.observe(lambda _: self._parts_view(), "selected_index")
        asking = row(field, self._load, self._trust)
        self._lay_out([asking, self.activity, self._options, self._in_parts, self._summary])

    @property
    def status(self) -> str:
        """The mark for the step's tab."""
        if self.activity.failed:
            return "failed"
        if self.desk.changed_files:
            return "outdated"
        return "done" if self.desk.session else "open"

    def load(self, source: Any, **options: Any) -> None:
        """Load a source in the background."""
        self._fill(source, options)
        self._has_loaded_options = False
        text = self._source.widget.value
        if _holds(source, "pipeline.json"):
            self.activity.run("Loading", lambda: wb.Pipeline.open(source), self._show_parts, variant=text)
            return

        def go_on(session: wb.Session) -> None:
            self._loaded, self._has_loaded_options = (text.strip(), options), True
            self._on_loaded(session)

        self.activity.run("Loading", lambda: self._open(source, options), go_on, variant=text)

    def adopt(self, session: wb.Session) -> None:
        """Go on with a session."""
        state = sessions.state_of(session)
        self._fill(state.origin.source, state.load_options)
        self._loaded, self._has_loaded_options = (self._source.widget.value, state.load_options), True
        if self._exports and not session.history:
            self.activity.run("Exporting", lambda: session.graph, lambda _: self._on_loaded(session))
        else:
            self._on_loaded(session)

    def _parts_view(self) -> PartsView:
        if self._parts is None:
            self._parts = PartsView(self.desk, lambda: (self._source.value or "", self._options.given), self._take_part)
            self._in_parts.children[0].children = [self._parts]
        return self._parts

    def _show_parts(self, pipeline: wb.Pipeline) -> None:
        self._parts_view().show_folder(pipeline)
        self._in_parts.selected_index = 0

    def _take_part(self, session: wb.Session) -> None:
        """The fields go on naming the whole model, so that it can be converted again."""
        self.activity.clear()
        self._loaded, self._has_loaded_options = (self._source.widget.value.strip(), self._options.given), False
        self._on_loaded(session)

    def _fill(self, source: Any, options: Mapping[str, Any]) -> None:
        with self._quiet:
            self._source.show(source)
        self._options.fill(options)

    def _follow_source(self, text: str) -> None:
        """Take the open model's options away with its name, and bring them back with it. Consent is for one source."""
        loaded_text, loaded = self._loaded
        options, is_loaded = self._options.given, text.strip() == loaded_text
        if is_loaded:
            options = {**loaded, **options}
        elif self._has_loaded_options:
            options = {name: value for name, value in options.items() if not is_same(value, loaded.get(name))}
        self._has_loaded_options = is_loaded
        self._options.fill({**options, "trust": False})
        self.desk.redraw()

    def _open(self, source: Any, options: dict[str, Any]) -> wb.Session:
        try:
            if _holds(source, "session.json"):
                session = wb.Session.open(source, trust=options.get("trust", False))
            else:
                session = wb.Session(source, **options)
            if session.model and isinstance(source, str):
                session.model.inputs  # noqa: B018 (raises without an example, and this is the place to give one)
        except (wb.LoadError, wb.InputError) as error:
            named = {option.name for item in error.findings for option in mentions_of(item)}
            if named & self._options.fields.keys() - {"trust"}:
                self._options.unfold()
            if any(finding.code == "has-parts" for finding in error.findings):
                self._in_parts.selected_index = 0
            raise
        if self._exports and not session.history:
            session.export(**self.desk.typed["export"])
        return session

    def _load_typed(self) -> None:
        history = self.desk.session.history if self.desk.session else ()
        if len(history) > 1 and self._warned_about is not history[-1].graph:
            self._warned_about = history[-1].graph
            text = "Press Load again to go ahead. Reload, above, keeps them for a model whose code has changed."
            self.activity.say(render("banner", "inconclusive", "Loading drops the edits to the current model.", text))
        else:
            self.load(self._source.value or "", **self._options.given)

    def _obstacle(self, state: sessions.SessionState | None) -> None:
        return None

    def _reset(self) -> None:
        self._load.button_style = "" if self.desk.session else "primary"

    def _python(self, state: sessions.SessionState) -> str:
        return "" if self.activity.failed else super()._python(state)

    def _draw(self, state: sessions.SessionState) -> None:
        text, options = self._loaded
        summary = render("loaded", state, sessions.headline(state))
        typed = {name: value for name, value in self._options.given.items() if name != "trust"}
        is_as_loaded = is_same(typed, chosen(LoadOptions, {**options, "trust": None}))
        if self.activity.failed:
            summary = render("hint", f"The earlier model, {state.name}, is still open.")
        elif self._source.widget.value.strip() != text or not is_as_loaded:
            summary = render("earlier", "This model is still open. Press Load for what the fields say.", "", summary)
        self._summary.value = summary


def _holds(source: Any, name: str) -> bool:
    """Return whether a source is a folder with some file."""
    return isinstance(source, str | os.PathLike) and os.path.isfile(as_path(source) / name)  # noqa: PTH113
