"""A model in parts: converting it, the state of each part, and opening one in the usual steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.options.parts import PartsOptions

from ..activity import Activity
from ..controls import LABEL_STYLE, offer, path_box, row, set_visible
from ..desk import Desk
from ..destination import ReplaceQuestion, may_be_overruled
from ..markup import render
from ..option_form import OptionForm

_PURPOSE = (
    "A language model, an encoder-decoder or a diffusion pipeline is several graphs and a loop. This takes each part "
    "of the model above to an engine, and checks them together. Parts that are up to date are kept."
)


class PartsView(ui.VBox):
    """Converts the model that ``typed_model`` returns with its options, and hands a part's session to ``on_opened``.

    Attributes:
        pipeline: What is listed.
    """

    def __init__(
        self,
        desk: Desk,
        typed_model: Callable[[], tuple[Any, dict[str, Any]]],
        on_opened: Callable[[wb.Session], None],
    ) -> None:
        self.pipeline: wb.Pipeline | None = None
        self._desk, self._typed_model, self._on_opened = desk, typed_model, on_opened
        self._converting = Activity(desk, changes=True, what_stays=self._what_stays)
        self._opening = Activity(desk, changes=True)
        self._warned_about: object = None
        self._folder = path_box("Folder", "parts", width="260px")
        self._options = OptionForm("Parts, precision and other options", PartsOptions)
        self._question = ReplaceQuestion(self._converting)
        self._list, self._code = ui.HTML(), ui.HTML()
        self._choice = ui.Dropdown(description="Part", style=LABEL_STYLE, layout={"width": "260px"})
        self._choosing = row(self._choice, self._opening.button("Open in the steps", self._open))
        asking = row(self._folder, self._converting.button("Convert in parts", self._start, primary=True))
        results = [self._question, self._converting, self._list, self._choosing, self._opening, self._code]
        super().__init__([ui.HTML(render("hint", _PURPOSE)), self._options, asking, *results])
        self.add_class("wb-panel").add_class("wb-parts")
        desk.add_part(self._draw)
        self._draw()

    def show_folder(self, pipeline: wb.Pipeline) -> None:
        """List the parts of a folder that was opened."""
        self._folder.value = str(pipeline.folder)
        self._code.value = render(
            "code", "pipeline = " + sessions.call_of("Pipeline.open", repr(self._path), options={})
        )
        self._update(pipeline)

    @property
    def _path(self) -> str:
        return str(self._folder.value).strip()

    def _start(self) -> None:
        if not self._path:
            raise wb.InputError("Fill in the field “Folder”.", code="missing-argument")
        source, loading = self._typed_model()
        building = {name: value for name, value in self._desk.typed["build"].items() if name != "shapes"}
        self._run(source, self._path, loading | building | self._options.given)

    def _run(self, source: Any, folder: str, options: dict[str, Any]) -> None:
        named = repr(source) if isinstance(source, str) else "model"
        self._code.value = render(
            "code", "pipeline = " + sessions.call_of("convert_parts", named, repr(folder), options=options)
        )
        self._question.dismiss()
        self._update(None)

        def work() -> None:
            try:
                result = wb.convert_parts(source, folder, on_update=self._update, **options)
                refused = [item for part in result.parts for item in part.findings if item.code == "would-overwrite"]
            except wb.InputError as error:
                if not may_be_overruled(error.findings):
                    raise
                refused = list(error.findings)
            if refused:
                self._question.ask(refused, partial(self._run, source, folder, {**options, "overwrite": True}))

        self._converting.run("Converting", work)

    def _open(self) -> None:
        assert self.pipeline is not None
        history = self._desk.session.history if self._desk.session else ()
        if len(history) > 1 and self._warned_about is not history[-1].graph:
            self._warned_about = history[-1].graph
            text = "Press the button again to go ahead."
            self._opening.say(render("banner", "inconclusive", "That closes the current model and its steps.", text))
            return
        part = self.pipeline.part(self._choice.value)

        def go_on(session: wb.Session) -> str:
            self._on_opened(session)
            self._warned_about = session.history[-1].graph if session.history else None  # its steps are saved
            return render("part_opened", part)

        self._opening.run("Opening", part.open, go_on, variant=part.name)

    def _update(self, pipeline: wb.Pipeline | None) -> None:
        self.pipeline = pipeline
        self._desk.redraw()

    def _what_stays(self) -> str:
        done = [part.name for part in self.pipeline.parts if part.path] if self.pipeline else []
        return f"These were done before that, and are kept: {', '.join(done)}." if done else "No part was converted."

    def _draw(self) -> None:
        pipeline, is_busy = self.pipeline, self._converting.busy
        self._list.value = render("parts", pipeline, is_busy) if pipeline else ""
        names = [part.name for part in pipeline.parts] if pipeline else []
        if names != [name for name, _ in self._choice.options]:
            offer(self._choice, [(name, name) for name in names], next(iter(names), None))
        set_visible(self._choosing, names and not is_busy)
