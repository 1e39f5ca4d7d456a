"""Small controls that the panels share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets as ui
import traitlets

from .path_box import PathBox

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


def path_box(label: str, value: str = "", *, placeholder: str = "", width: str = "420px") -> PathBox:
    """Make a labelled text field that completes paths."""
    return PathBox(value, description=label, placeholder=placeholder, style=LABEL_STYLE, layout={"width": width})


def tick_box(label: str) -> ui.Checkbox:
    """Make a labelled tick box."""
    return ui.Checkbox(description=label, indent=False)


class Dropdown(ui.Dropdown):
    """A dropdown in which None can be a choice. The stock one goes blank when that is chosen."""

    @traitlets.observe("index")
    def _show_none(self, change: Any) -> None:
        values = [option[1] if isinstance(option, tuple) else option for option in self.options]
        if change.new is None and None in values:
            self.index = values.index(None)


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


def all_parts(widget: ui.Widget) -> Iterator[ui.Widget]:
    """Yield the widgets that a widget is made of, the innermost first."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if isinstance(part, ui.Widget):
            yield from all_parts(part)
            yield part


def close_all(widget: ui.Widget) -> None:
    """Close the widgets that a widget is made of."""
    for part in list(all_parts(widget)):
        part.close()
