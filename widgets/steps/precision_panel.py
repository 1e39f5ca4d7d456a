"""Half precision and quantization, and the nodes that must stay fp32."""

from __future__ import annotations

from functools import partial

import ipywidgets as ui

from workbench import session as sessions
from workbench.logs import ignoring
from workbench.number_formats import HALF_FORMATS, QUANTIZED_FORMATS
from workbench.options.sameness import is_same

from ..activity import Activity
from ..controls import LABEL_STYLE, path_box, row, set_visible, text_box
from ..desk import Desk
from ..markup import render
from ..option_form import TextField
from ..views.metric_choice import metric_choice, show_metric
from ..views.precision_view import PrecisionView
from .panel import GraphPanel

_USUAL_TOLERANCE = 1e-2


class PrecisionPanel(GraphPanel):
    """Finds a mixed precision for the current graph. Only Apply makes it a step of the history."""

    step = "precision"
    purpose = (
        "Optional: convert to half precision or quantize, and keep in fp32 what needs it. Errors are from the CPU."
    )

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._drawn: sessions.Outcome | None = None
        self._known: dict[str, sessions.Outcome] = {}
        self._view: PrecisionView | None = None  # made on first use, since it loads Netron
        placeholder = "a folder of .npz files, pictures or sounds, or a .txt file"
        self._inputs = TextField("inputs", path_box("Inputs", placeholder=placeholder, width="340px"))
        self._tolerance = text_box("Tolerance", str(_USUAL_TOLERANCE), width="160px")
        self._metric = metric_choice()
        self._dtype = ui.Dropdown(
            description="Type",
            options=[*HALF_FORMATS, *QUANTIZED_FORMATS],
            style=LABEL_STYLE,
            layout={"width": "150px"},
        )
        self._usual = _USUAL_TOLERANCE  # for the type and the metric that were chosen last
        for field in (self._dtype, self._metric):
            field.observe(lambda _: self._follow_with_tolerance(), "value")
        for field in (self._inputs.widget, self._tolerance, self._dtype, self._metric):
            field.observe(lambda _: desk.redraw(), "value")
            self.activity.allow(field)
        self._applying = Activity(desk, changes=True)
        self._find = self.activity.button("Find precision", self._start, primary=True, on_enter=True)
        self._apply = self._applying.button("Apply", self._make_step, primary=True)
        self._verdict_slot = ui.HTML()
        self._view_slot = ui.VBox()
        asking = row(self._inputs.widget, self._dtype, self._metric, self._tolerance, self._find, self._apply)
        self._lay_out([asking, self.activity, self._applying, self._verdict_slot, self._view_slot])

    def _reset(self) -> None:
        super()._reset()
        self._inputs.show(None)

    @property
    def _call(self) -> str:
        """The kind of search that the chosen type needs."""
        return _call_for(self._dtype.value)

    def _follow_with_tolerance(self) -> None:
        """Each type has its usual tolerance. One that the person has typed stays."""
        old, self._usual = self._usual, _usual_tolerance(self._dtype.value, self._metric.value)
        if self._typed_tolerance == old:
            self._tolerance.value = str(self._usual)

    def _follow_new_search(self, state: sessions.SessionState) -> None:
        """Show a search that was made from a cell, whichever type the field had."""
        for call in ("quantization", "precision"):
            found = state.outcome(call)
            if found and found.result and found is not self._known.get(call):
                self._known[call] = found
                self._dtype.value = found.result.edit.dtype

    def _draw(self, state: sessions.SessionState) -> None:
        self._follow_new_search(state)
        found, is_applied = state.outcome(self._call), sessions.is_precision_applied(state, self._call)
        self._find.button_style = "" if found else "primary"
        self._applying.allow(self._apply, not is_applied)
        self._apply.button_style = "" if is_applied else "primary"
        self._apply.description = "Applied" if is_applied else "Apply"
        set_visible(self._apply, found)
        if found and found is not self._drawn:
            self._verdict_slot.value = ""  # the details take a moment, and the two must not be of different choices
            self._show_options(found)
            self._view = self._view or PrecisionView(self.desk, self._change)
            self._view_slot.children = [self._view]
            self._view.show(found.result)
        self._drawn = found
        set_visible(self._view_slot, found)
        self._verdict_slot.value = self._verdict_html(state, found)

    def _show_options(self, found: sessions.Outcome) -> None:
        self._inputs.show(found.options["inputs"])
        show_metric(self._metric, found.options.get("metric"))
        if self._typed_tolerance != _tolerance_of(found):
            self._tolerance.value = str(_tolerance_of(found))

    def _verdict_html(self, state: sessions.SessionState, found: sessions.Outcome | None) -> str:
        if found is None:
            return (
                render("hint", "The graph has changed since the last search.") if self._call in state.outcomes else ""
            )
        verdict = render("mixed", found.result)
        typed = self._inputs.value, self._typed_tolerance, self._dtype.value, self._metric.value
        used = found.options["inputs"], _tolerance_of(found), found.result.edit.dtype, found.options.get("metric")
        if is_same(typed, used):
            return verdict
        return render("earlier", "This was found before the fields above were changed.", "", verdict)

    def _python(self, state: sessions.SessionState) -> str:
        return sessions.precision_search(state, self._call)

    @property
    def _typed_tolerance(self) -> float | str:
        with ignoring(ValueError, outcome="The text is passed on, so that the library refuses it by name"):
            return float(self._tolerance.value)
        return str(self._tolerance.value)

    def _start(self) -> None:
        options = {"tolerance": self._typed_tolerance, "dtype": self._dtype.value}
        options |= {"metric": self._metric.value} if self._metric.value else {}
        search = self._session.quantize if self._call == "quantization" else self._session.find_precision
        self.activity.run("Measuring", partial(search, self._inputs.value, **options))

    def _change(self, verb: str, nodes: str | list[str]) -> None:
        sessions.change_precision(self._session, verb, nodes, self._call)

    def _make_step(self) -> None:
        if self._drawn:
            self._applying.run("Converting", partial(self._session.apply_precision, self._drawn.result, check=False))


def _call_for(dtype: str) -> str:
    return "quantization" if dtype in QUANTIZED_FORMATS else "precision"


def _usual_tolerance(dtype: str, metric: object) -> float:
    return QUANTIZED_FORMATS[dtype].tolerance if dtype in QUANTIZED_FORMATS and not metric else _USUAL_TOLERANCE


def _tolerance_of(found: sessions.Outcome) -> float:
    given = found.options.get("tolerance")
    return _usual_tolerance(found.result.edit.dtype, found.options.get("metric")) if given is None else float(given)
