"""How the outputs differ, and from which layer on."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb

from ..controls import row, set_visible, text_box
from ..destination import Destination
from ..markup import render
from ..views.difference_view import DifferenceView
from ..views.layer_view import LayerView
from .build_panel import engine_html
from .panel import GraphPanel


class ComparePanel(GraphPanel):
    """Compares the current graph with the original model."""

    step = "compare"
    purpose = "The outputs of the current graph, drawn against those of the original model."

    def __init__(self) -> None:
        super().__init__()
        self._graph: wb.Graph | None = None
        self._asked_for: wb.Comparison | None = None  # with layers, or on the person's inputs
        self._judged: tuple[wb.Comparison, str, wb.Comparison] | None = None
        self._layers: LayerView | None = None  # made on first use, since it loads Netron
        self._verdict_slot, self._figures, self._engine, self._speed, self._saved = (ui.HTML() for _ in range(5))
        self._layers_slot = ui.VBox()
        self._view = DifferenceView(self.activity)
        button = self.activity.button
        self._inputs = text_box("Inputs", placeholder="a .npz file or a folder, or empty", width="340px")
        self._tolerance = text_box("Tolerance", placeholder="1e-3, or OUTPUT=1e-3", width="260px")
        self._tolerance.continuous_update = False
        self._tolerance.observe(self._judge_again, "value")
        self._report = Destination("Report", "report.html", self.activity, width="280px")
        actions = row(
            button("Compare layers", partial(self._compare, layers=True), primary=True),
            button("Compare outputs", self._compare),
            button("Time both", partial(self._time, by_module=False)),
            button("Time by module", partial(self._time, by_module=True)),
        )
        asking = [self._verdict_slot, row(self._inputs, self._tolerance), actions, self.activity]
        results = [self._speed, self._layers_slot, self._view, self._figures, self._engine]
        saving = [row(self._report.field, button("Save report", self._save_report)), self._report.notes, self._saved]
        self._lay_out([*asking, *results, *saving])

    def _reset(self) -> None:
        super()._reset()
        self._report.reset()

    def _draw(self, session: wb.Session) -> None:
        self._report.refresh()
        if self._graph is not session.graph:
            self._graph = session.graph
            self._asked_for = None
            self._speed.value = self._saved.value = ""
        result = self._current(session)
        engine = session.history[-1].engine
        self._verdict_slot.value = render("verdict", result) if result else ""
        self._figures.value = render("figures", result) if result else ""
        self._engine.value = engine_html(engine) if engine else ""
        self._view.show(result)
        set_visible(self._layers_slot, result and result.layers)
        if result and result.layers:
            self._layers = self._layers or LayerView(self.activity)
            self._layers_slot.children = [self._layers]
            self._layers.show(result, session.graph)

    def _judge_again(self, _: object) -> None:
        self.activity.clear()
        self.refresh()

    def _current(self, session: wb.Session) -> wb.Comparison | None:
        result = self._asked_for or self._verdict(session, self.activity)
        text = self._tolerance.value.strip()
        if not (result and text):
            return result
        if self._judged is None or self._judged[:2] != (result, text):
            try:
                self._judged = result, text, result.with_tolerance(text)
            except wb.InputError as error:
                self.activity.fail(error)
                return result
        return self._judged[2]

    def _python(self, session: wb.Session) -> str:
        code, text = session.code(self.step), self._tolerance.value.strip()
        return code.replace("\nwb.plot", f"\nresult = result.with_tolerance({text!r})\nwb.plot") if text else code

    @property
    def _given_inputs(self) -> dict[str, Any]:
        path = self._inputs.value.strip()
        return {"inputs": path} if path else {}

    def _compare(self, *, layers: bool = False) -> None:
        graph = self._session.graph
        work = partial(self._session.compare, layers=layers, **self._given_inputs)

        def keep(result: wb.Comparison) -> None:
            self._asked_for = result if graph is self._graph else None

        self.activity.run("Comparing", work, keep, variant=work.keywords)

    def _time(self, *, by_module: bool) -> None:
        session = self._session
        work: Any
        if by_module:
            work = partial(wb.profile, session.graph, **self._given_inputs)
        else:
            original = session.model or session.history[0].graph
            work = partial(wb.latency, original, session.graph, **self._given_inputs)
        self.activity.run("Timing", work, self._show_times, variant=(by_module, work.keywords))

    def _show_times(self, times: Any) -> None:
        self._speed.value = times._repr_html_()

    def _save_report(self) -> None:
        def write(path: str, *, overwrite: bool = False) -> Path:
            return self._session.save_report(path, comparison=self._current(self._session), overwrite=overwrite)

        self._report.save("Saving", write, self._show_saved)

    def _show_saved(self, path: Path) -> None:
        self._saved.value = render("hint", f"Saved {path}.")
