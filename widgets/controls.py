"""Small controls that the panels share."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ipywidgets as ui

LABEL_STYLE = {"description_width": "initial"}


def row(*children: ui.Widget) -> ui.HBox:
    """Lay controls side by side, wrapping on a narrow page."""
    return ui.HBox(children).add_class("wb-row")


def set_visible(widget: ui.DOMWidget, visible: object) -> None:
    """Show or hide a widget."""
    widget.layout.display = None if visible else "none"


def text_box(label: str, value: str = "", *, placeholder: str = "", width: str = "420px") -> ui.Text:
    """Make a labelled text field."""
    return ui.Text(value, description=label, placeholder=placeholder, style=LABEL_STYLE, layout={"width": width})


def tick_box(label: str) -> ui.Checkbox:
    """Make a labelled tick box."""
    return ui.Checkbox(description=label, indent=False)


def offer(widget: Any, options: Sequence[tuple[str, Any]], value: Any) -> None:
    """Give a list its options and its value. A value that is not an option leaves nothing chosen."""
    values = [option for _, option in options]
    with widget.hold_sync():
        widget.options = options
        widget.index = values.index(value) if value in values else None


class Quiet:
    """Observes widgets, except for the changes that are made inside ``with``."""

    def __init__(self) -> None:
        self._state = threading.local()  # a click may arrive while another thread draws

    def observe(self, widget: ui.Widget, react: Callable[[Any], object], trait: str = "value") -> None:
        """Call ``react`` with each new value."""

        def on_change(change: Any) -> None:
            if not getattr(self._state, "depth", 0):
                react(change.new)

        widget.observe(on_change, trait)

    def __enter__(self) -> None:
        self._state.depth = getattr(self._state, "depth", 0) + 1

    def __exit__(self, *_: object) -> None:
        self._state.depth -= 1


def close_all(widget: ui.Widget) -> None:
    """Close the widgets that a widget is made of."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if isinstance(part, ui.Widget):
            close_all(part)
            part.close()


class Plot(ui.Image):
    """A matplotlib figure."""

    def __init__(self) -> None:
        super().__init__(format="png")
        self.add_class("wb-plot")
        set_visible(self, False)

    def show(self, figure: Any) -> None:
        """Draw a figure, or hide the plot for None."""
        if figure is not None:
            picture = io.BytesIO()
            figure.savefig(picture, format="png", dpi=150)
            self.value = picture.getvalue()
        set_visible(self, figure is not None)


class DataTable(ui.Box):
    """A table with search, sorting and pages. Cells are text."""

    def __init__(self, on_select: Callable[[int], None] | None = None) -> None:
        super().__init__()
        self._on_select = on_select

    def show(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Replace the contents."""
        # Both are slow to import, and not needed for the first screen.
        import pandas as pd
        from itables.widget import ITable

        texts = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in cells] for cells in rows]
        table = ITable(
            pd.DataFrame(texts, columns=list(columns)),
            select="single" if self._on_select else False,
            maxBytes=0,
            pageLength=12,
            layout={"topStart": "search", "topEnd": None, "bottomStart": "info", "bottomEnd": "paging"},
            style="width:100%",
            classes="display compact",
        )
        table.add_class("wb-data-table")
        table.layout.width = "100%"
        table.observe(self._report, "selected_rows")
        self.clear()  # an ITable that is updated in place stops reporting clicks
        self.children = [table]

    def clear(self) -> None:
        """Remove the contents."""
        old = self.children
        self.children = []
        for table in old:
            table.close()

    def _report(self, change: Any) -> None:
        if change.new and self._on_select:
            self._on_select(change.new[0])
