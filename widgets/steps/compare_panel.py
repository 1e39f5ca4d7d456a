"""How the outputs differ, and from which layer on."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.options.sameness import is_same

from ..controls import Quiet, path_box, row, set_visible, text_box
from ..desk import Desk, Keywords
from ..destination import SaveRow
from ..markup import render
from ..option_form import TextField
from ..views.difference_view import DifferenceView
from ..views.layer_view import LayerView
from ..views.metric_choice import metric_choice, show_metric
from ..views.run_view import RunView
from .panel import GraphPanel

_FIELDS = ("inputs", "tolerance", "metric")


class ComparePanel(GraphPanel):
    """Compares the current graph with the original model."""

    step = "compare"
    purpose = "The outputs of the current graph, drawn against those of the original model."

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._options: Keywords | None = None  # those of the session that the fields were filled with
        self._repeated_for: object = None  # the graph for which the last comparison was started again
        self._layers: LayerView | None = None  # made on first use, since it loads Netron
        self._verdict_slot, self._figures, self._engine, self._speed = (ui.HTML() for _ in range(4))
        self._layers_slot = ui.VBox()
        self._view = DifferenceView(self.activity)
        self._quiet = Quiet()
        inputs = path_box("Inputs", placeholder="a .npz or .txt file, a folder, or empty", width="340px")
        tolerance = text_box("Tolerance", placeholder="1e-3, or OUTPUT=1e-3", width="260px").add_class("wb-own-enter")
        tolerance.continuous_update = False
        self._inputs, self._tolerance = TextField("inputs", inputs), TextField("tolerance", tolerance)
        self._metric = metric_choice()
        for field in (inputs, self._metric):
            self._quiet.observe(field, lambda _: desk.redraw())
        self._quiet.observe(tolerance, lambda _: self._judge_again())
        button = self.activity.button
        actions = row(
            button("Compare layers", partial(self._start, layers=True), primary=True),
            button("Compare outputs", self._start, on_enter=True),
            button("Time both", partial(self._time, by_module=False)),
            button("Time by module", partial(self._time, by_module=True)),
        )
        self._report = SaveRow(desk, ("Report", "Save report"), "report.html", self._save_report)
        asking = [self._verdict_slot, row(inputs, self._metric, tolerance), actions, self.activity]
        self._run = RunView(desk)
        results = [self._speed, self._layers_slot, self._view, self._figures, self._engine, self._report]
        self._lay_out([*asking, *results, ui.Accordion([self._run], titles=["A result from another machine"])])

    def _reset(self) -> None:
        super()._reset()
        self._options = None
        self._report.destination.reset()

    def _come_into_view(self) -> None:
        self._repeated_for = None

    def _draw(self, state: sessions.SessionState) -> None:
        step, timing = state.history.steps[-1], state.outcome("timing")
        self._show_options(state)
        self._repeat_for_new_graph(state)
        result = _comparison(state)
        self._verdict_slot.value = self._verdict_html(state, result)
        self._figures.value = render("figures", result) if result else ""
        self._engine.value = render("engine", step.engine, sessions.precision_of(step.graph)) if step.engine else ""
        self._speed.value = timing.result._repr_html_() if timing else ""
        self._report.destination.refresh()
        self._view.show(result)
        self._run.draw(state)
        set_visible(self._layers_slot, result and result.layers)
        if result and result.layers:
            self._layers = self._layers or LayerView(self.desk)
            self._layers_slot.children = [self._layers]
            self._layers.show(result, step.graph)

    def _show_options(self, state: sessions.SessionState) -> None:
        """Fill in each field whose option the session's last comparison has changed."""
        old, self._options = self._options, state.compare_options
        with self._quiet:
            for name, field in (("inputs", self._inputs), ("tolerance", self._tolerance)):
                if old is None or not is_same(old.get(name), state.compare_options.get(name)):
                    field.show(state.compare_options.get(name))
            if old is None or old.get("metric") != state.compare_options.get("metric"):
                show_metric(self._metric, state.compare_options.get("metric"))

    def _repeat_for_new_graph(self, state: sessions.SessionState) -> None:
        options = sessions.lasting_compare_options(state)
        if options and not state.outcome("compare") and self._repeated_for is not state.subject:
            work = partial(self._session.compare, **options)
            if self.activity.run_if_idle("Comparing", work):
                self._repeated_for = state.subject

    def _verdict_html(self, state: sessions.SessionState, result: wb.Comparison | None) -> str:
        verdict = render("verdict_or_not", result, self.desk.is_checking or self.activity.busy)
        asked = state.outcome("compare")
        used = asked.options if asked else {}
        typed = self._given(*_FIELDS)
        if result is None or all(is_same(typed.get(name), used.get(name)) for name in _FIELDS):
            return verdict
        text = "This verdict is not for what the fields below say. Press Compare outputs."
        return render("earlier", text, "", verdict)

    def _judge_again(self) -> None:
        # This is no job, which would disable the button whose click has taken the focus from the field.
        work = self.activity.guarded(lambda: sessions.judge_again(self._session, self._tolerance.value))
        self.activity.clear()
        if _comparison(sessions.state_of(self._session)):
            work()
        self.desk.redraw()

    def _given(self, *names: str) -> dict[str, Any]:
        values = {"inputs": self._inputs.value, "tolerance": self._tolerance.value, "metric": self._metric.value}
        return {name: values[name] for name in names if values[name] is not None}

    def _start(self, *, layers: bool = False) -> None:
        work = partial(self._session.compare, layers=layers, **self._given(*_FIELDS))
        self.activity.run("Comparing", work, variant=layers)

    def _time(self, *, by_module: bool) -> None:
        work = partial(sessions.time, self._session, by_module=by_module, **self._given("inputs"))
        self.activity.run("Timing", work, variant=by_module)

    def _save_report(self, path: str, *, overwrite: bool = False) -> Path:
        session = self._session
        return session.save_report(path, comparison=_comparison(sessions.state_of(session)), overwrite=overwrite)


def _comparison(state: sessions.SessionState) -> wb.Comparison | None:
    """Return the comparison that was asked for on the current graph, or else the graph's own."""
    asked = state.outcome("compare")
    return asked.result if asked else state.history.steps[-1].comparison
