"""A fold-out form for a function's keyword options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as ui

_LABEL = {"description_width": "110px"}


def text_option(label: str, placeholder: str) -> ui.Text:
    """Make a field whose placeholder shows what may be typed."""
    return ui.Text(description=label, placeholder=placeholder, tooltip=placeholder, style=_LABEL)


def choice_option(label: str, choices: Sequence[tuple[str, Any]]) -> ui.Dropdown:
    """Make a choice, of which the first is the default."""
    return ui.Dropdown(description=label, options=choices, style=_LABEL)


def tick_option(label: str) -> ui.Checkbox:
    """Make a tick box."""
    return ui.Checkbox(description=label, indent=False)


class Options(ui.Accordion):
    """Fields by option name. An empty field leaves the option at its default."""

    def __init__(self, title: str, **fields: ui.ValueWidget) -> None:
        self.fields = fields
        super().__init__([ui.Box(list(fields.values())).add_class("wb-options")], titles=[title])

    @property
    def given(self) -> dict[str, Any]:
        """The options that were filled in."""
        values = {name: field.value for name, field in self.fields.items() if field.layout.display != "none"}
        return {name: typed for name, value in values.items() if (typed := _stripped(value))}

    def fill(self, options: Mapping[str, Any]) -> None:
        """Show the options of a call, as far as a field can hold them."""
        for name, field in self.fields.items():
            value, kind = options.get(name), type(field.value)
            if isinstance(field, ui.Dropdown):
                field.index = 0
            else:
                field.value = value if isinstance(value, kind) else kind()

    def unfold(self) -> None:
        """Bring the fields into view."""
        self.selected_index = 0


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value
