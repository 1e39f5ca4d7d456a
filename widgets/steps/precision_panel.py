"""Half precision, and the nodes that must stay fp32."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.number_formats import HALF_FORMATS

from ..controls import LABEL_STYLE, row, set_visible, text_box
from ..markup import render
from ..views.precision_view import PrecisionView
from .panel import GraphPanel


class PrecisionPanel(GraphPanel):
    """Finds a mixed precision for the current graph. Only Apply makes it a step of the history."""

    step = "precision"
    purpose = "Optional: convert to half precision, and keep in fp32 what needs it. Errors are simulated on the CPU."

    def __init__(self) -> None:
        super().__init__()
        self._studied: wb.Graph | None = None
        self._mixed: wb.MixedPrecision | None = None
        self._calls: list[str] = []
        self._view: PrecisionView | None = None  # made on first use, since it loads Netron
        self._inputs = text_box("Inputs", placeholder="a folder of .npz files, one batch each", width="340px")
        self._tolerance = text_box("Tolerance", "1e-2", width="160px")
        self._dtype = ui.Dropdown(
            description="Type", options=list(HALF_FORMATS), style=LABEL_STYLE, layout={"width": "150px"}
        )
        self._find = self.activity.button("Find precision", self._start, primary=True)
        self._apply = self.activity.button("Apply", self._make_step, primary=True)
        self._verdict_slot = ui.HTML()
        self._view_slot = ui.VBox()
        asking = row(self._inputs, self._tolerance, self._dtype, self._find, self._apply)
        self._lay_out([asking, self.activity, self._verdict_slot, self._view_slot])

    def is_done(self, session: wb.Session) -> bool:
        return bool(session.history) and self._is_applied(session)

    def _reset(self) -> None:
        super()._reset()
        self._studied = self._mixed = None

    def _draw(self, session: wb.Session) -> None:
        mixed, is_applied = self._current(session), self._is_applied(session)
        self._find.disabled = self.activity.busy
        self._find.button_style = "" if mixed else "primary"
        self._apply.disabled = self.activity.busy or is_applied
        self._apply.button_style = "" if is_applied else "primary"
        self._apply.description = "Applied" if is_applied else "Apply"
        set_visible(self._apply, mixed)
        set_visible(self._view_slot, mixed)
        self._verdict_slot.value = render("mixed", mixed) if mixed else ""
        if mixed:
            self._view = self._view or PrecisionView(self.activity, self._change)
            self._view_slot.children = [self._view]
            self._view.show(mixed)

    def _source(self, session: wb.Session) -> wb.Graph:
        """Return the graph to convert. If the last step is a conversion, a new one replaces it, so it is skipped."""
        edits = session.history[-1].edits
        is_conversion = len(edits) == 1 and isinstance(edits[0], wb.edits.ConvertPrecision)
        return session.history[-2 if is_conversion else -1].graph

    def _current(self, session: wb.Session) -> wb.MixedPrecision | None:
        return self._mixed if self._studied is self._source(session) else None

    def _is_applied(self, session: wb.Session) -> bool:
        mixed = self._current(session)
        return mixed is not None and session.history[-1].edits == (mixed.edit,)

    def _python(self, session: wb.Session) -> str:
        return "\n".join([*self._calls, "graph = mixed.graph"]) if self._current(session) else ""

    def _start(self) -> None:
        graph = self._source(self._session)
        inputs = self._inputs.value.strip() or None
        try:
            options: dict[str, Any] = {"tolerance": float(self._tolerance.value), "dtype": self._dtype.value}
        except ValueError:
            message = f"Tolerance takes a number such as 1e-2, not {self._tolerance.value!r}."
            raise wb.InputError(message, code="bad-option") from None
        arguments = ["graph", repr(inputs)] if inputs else ["graph"]
        arguments += [f"{key}={value!r}" for key, value in options.items()]

        def keep(mixed: wb.MixedPrecision) -> None:
            self._studied, self._mixed = graph, mixed
            self._calls = [f"mixed = wb.find_precision({', '.join(arguments)})"]

        self.activity.run("Measuring", partial(self._session.find_precision, inputs, **options), keep)

    def _change(self, verb: str, nodes: str) -> None:
        def keep(mixed: wb.MixedPrecision) -> None:
            self._mixed = mixed
            self._calls.append(f"mixed = mixed.{verb}({nodes!r})")

        self.activity.run("Simulating", partial(getattr(self._mixed, verb), nodes), keep, variant=(verb, nodes))

    def _make_step(self) -> None:
        mixed = self._current(self._session)
        if mixed:
            self.activity.run("Converting", partial(self._session.apply_precision, mixed, check=False))
