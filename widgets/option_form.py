"""A fold-out form for a set of options. Its fields derive from the options' definitions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import ipywidgets as ui

from workbench.logs import ignoring
from workbench.options.definition import Option, options_of

from .controls import tick_box

_LABEL = {"description_width": "110px"}


class OptionForm(ui.Accordion):
    """One field for each option, by its name. An empty field leaves the option at its default.

    ``elsewhere`` names the options for which the panel has a control of its own.
    """

    def __init__(self, title: str, option_set: type, *, elsewhere: Collection[str] = ()) -> None:
        self._options = {name: item for name, item in options_of(option_set).items() if name not in elsewhere}
        self.fields = {name: _field(name, item) for name, item in self._options.items()}
        ticks_last = sorted(self.fields.values(), key=lambda field: isinstance(field, ui.Checkbox))
        super().__init__([ui.Box(ticks_last).add_class("wb-options")], titles=[title])

    @property
    def given(self) -> dict[str, Any]:
        """The options that are visible, and not at their default."""
        given = {}
        for name, field in self.fields.items():
            value = _read(field.value, self._options[name])
            if field.layout.display != "none" and value not in ("", self._options[name].default):
                given[name] = value
        return given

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


def _field(name: str, item: Option) -> ui.ValueWidget:
    label = item.label or name.replace("_", " ").capitalize()
    if item.default is False:
        return tick_box(label)
    choices = {"on": True, "off": False} if item.default is True else item.choices
    if choices:
        return ui.Dropdown(description=label, options=list(choices.items()), style=_LABEL)
    return ui.Text(description=label, placeholder=item.hint, tooltip=item.hint, style=_LABEL)


def _read(value: Any, item: Option) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if item.number and text:
        with ignoring(ValueError, outcome="The text is passed on, so that the library refuses it by name"):
            return item.number(text)
    return text
