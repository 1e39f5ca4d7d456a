"""Building a TensorRT engine."""

from __future__ import annotations

import re
from functools import partial

import ipywidgets as ui

import workbench as wb
from workbench.options.build import BuildOptions
from workbench.session.file_names import engine_files

from ..controls import LABEL_STYLE, row, set_visible
from ..destination import Destination
from ..markup import render
from ..option_form import OptionForm
from .folder_panel import FolderPanel
from .panel import GraphPanel


class BuildPanel(GraphPanel):
    """Builds the current graph, with progress and Cancel."""

    step = "build"
    purpose = "Build a TensorRT engine from the current graph. TensorRT-RTX needs no GPU for that."

    def __init__(self) -> None:
        super().__init__()
        self._path = Destination("Engine file", "model.engine", self.activity, engine_files, width="420px")
        self._build = self.activity.button("Build engine", self._start, primary=True)
        self._warning, self._result = ui.HTML(), ui.HTML()
        self._shapes = ui.Textarea(description="Shapes", style=LABEL_STYLE, rows=2, layout={"width": "min(860px, 98%)"})
        self._options = OptionForm("Settings", BuildOptions, elsewhere=["shapes"])
        folder = ui.Accordion([FolderPanel()], titles=["A folder of models"])
        asking = [self._warning, self._shapes, self._options, row(self._path.field, self._build), self._path.notes]
        self._lay_out([*asking, self.activity, self._result, folder])

    def _start(self) -> None:
        options = self._options.given
        text = self._shapes.value.strip()
        if text:
            options["shapes"] = re.split(r"\n\s*\n", text)
        self._path.save("Starting TensorRT", partial(self._session.build, **options))

    def is_done(self, session: wb.Session) -> bool:
        return any(step.engine for step in session.history[-1:])

    def _reset(self) -> None:
        super()._reset()
        self._shapes.value = ""
        self._path.reset()

    def _obstacle(self) -> str | None:
        return wb.why_no_tensorrt() or super()._obstacle()

    def _draw(self, session: wb.Session) -> None:
        step = session.history[-1]
        self._path.refresh()
        self._shapes.placeholder = _example(session.graph)
        set_visible(self._shapes, self._shapes.placeholder or self.activity.failed or self._shapes.value)
        self._build.disabled = self.activity.busy
        self._build.button_style = "" if step.engine else "primary"
        differs = step.comparison and step.comparison.verdict == "mismatch"
        text = "This graph doesn't match the original model, and neither will its engine."
        self._warning.value = render("banner", "inconclusive", "Note:", text) if differs else ""
        self._result.value = engine_html(step.engine) + render("built", step.engine) if step.engine else ""


def _example(graph: wb.Graph) -> str:
    """Write an example of a profile for the graph's first dynamic input, or nothing if it has none."""
    dynamic = (item for item in graph.inputs if not all(isinstance(size, int) for size in item.shape or ()))
    tensor = next(dynamic, None)
    if tensor is None:
        return ""
    bounds = []
    for bound, dynamic_size in (("min", 1), ("opt", 4), ("max", 16)):
        sizes = (size if isinstance(size, int) else dynamic_size for size in tensor.shape or ())
        bounds.append(f"{bound}={tensor.name}:{'x'.join(map(str, sizes))}")
    return f"{' '.join(bounds)}\nLeave it empty for a proposal. A blank line starts another profile."


def engine_html(engine: wb.Engine) -> str:
    """Render the banner that describes an engine."""
    return render("banner", "engine", "Engine:", str(engine))
