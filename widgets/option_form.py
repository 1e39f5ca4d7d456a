"""A fold-out form for a set of options. Its fields derive from the options' definitions."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as ui

from workbench.logs import ignoring
from workbench.options.as_text import as_text
from workbench.options.definition import Option, options_of
from workbench.options.sameness import chosen, is_same

from .controls import Dropdown, Quiet, tick_box
from .path_box import PathBox
from .wording import label_of

_LABEL = {"description_width": "110px"}


class TextField:
    """A text field for the option ``name``. A value from Python stays what it is until its text is changed."""

    def __init__(self, name: str, widget: Any) -> None:
        self.widget = widget
        self._name = name
        self._shown: tuple[str, Any] = "", None

    @property
    def value(self) -> Any:
        """The value, or None if the field is empty."""
        text, value = self._shown
        return value if self.widget.value == text else self.widget.value.strip() or None

    def show(self, value: Any) -> None:
        """Put a value into the field, unless the field gives that already."""
        if not is_same(value, self.value):
            text = "" if value is None else as_text(self._name, value)
            self._shown = f"(given in Python: {type(value).__name__})" if text is None else text, value
            self.widget.value = self._shown[0]


class OptionForm(ui.Accordion):
    """One field for each option, by its name. An empty field leaves the option at its default.

    Args:
        title: What it is called while no option is set. After that, the names of those follow.
        option_set: The class that defines the options.
        own: The fields that the panel has made and lays out itself.
        on_typing: Gets the options whenever the person changes one.
    """

    def __init__(
        self,
        title: str,
        option_set: type,
        *,
        own: Mapping[str, ui.ValueWidget] | None = None,
        on_typing: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> None:
        self._title, self._option_set, self._own = title, option_set, own or {}
        self._options = options_of(option_set)
        self._on_typing = on_typing
        self._quiet = Quiet()
        self.fields = {name: self._own.get(name) or _field(name, item) for name, item in self._options.items()}
        self._texts = {
            name: TextField(name, field)
            for name, field in self.fields.items()
            if isinstance(field, ui.Text | ui.Textarea)
        }
        for field in self.fields.values():
            self._quiet.observe(field, self._changed)
        inside = [field for name, field in self.fields.items() if name not in self._own]
        ticks_last = sorted(inside, key=lambda field: isinstance(field, ui.Checkbox))
        super().__init__([ui.Box(ticks_last).add_class("wb-options")], titles=[title])

    @property
    def given(self) -> dict[str, Any]:
        """The options that are not at their default."""
        values = {name: field.value for name, field in self.fields.items()}
        values |= {name: _read(field.value, self._options[name]) for name, field in self._texts.items()}
        return chosen(self._option_set, values)

    def fill(self, options: Mapping[str, Any]) -> None:
        """Show the options of a call."""
        options, given = chosen(self._option_set, options), self.given
        with self._quiet:
            for name, field in self.fields.items():
                if is_same(options.get(name), given.get(name)):
                    continue
                if name in self._texts:
                    self._texts[name].show(options.get(name))
                elif isinstance(field, ui.Dropdown):
                    _choose(field, options.get(name, self._options[name].default))
                else:
                    field.value = bool(options.get(name))
        self._name_what_is_set()

    def unfold(self) -> None:
        """Bring the fields into view."""
        self.selected_index = 0

    def _changed(self, _: object) -> None:
        self._name_what_is_set()
        self._on_typing(self.given)

    def _name_what_is_set(self) -> None:
        labels = ", ".join(label_of(name, self._options[name]) for name in self.given if name not in self._own)
        self.titles = [f"{self._title} (set: {labels})" if labels else self._title]


def _field(name: str, item: Option) -> ui.ValueWidget:
    label = label_of(name, item)
    if item.default is False:
        return tick_box(label)
    choices = {"on": True, "off": False} if item.default is True else item.choices
    if choices:
        return Dropdown(description=label, options=list(choices.items()), style=_LABEL)
    kind = PathBox if item.is_path else ui.Text
    return kind(description=label, placeholder=item.hint, tooltip=item.hint, style=_LABEL)


def _choose(field: ui.Dropdown, value: Any) -> None:
    if value not in dict(field.options).values():
        field.options = [*field.options, (str(value), value)]
    field.index = [choice for _, choice in field.options].index(value)


def _read(value: Any, item: Option) -> Any:
    if isinstance(value, str) and item.number:
        with ignoring(ValueError, outcome="The text is passed on, so that the library refuses it by name"):
            return item.number(value)
    if isinstance(value, str) and item.repeat == "list" and re.search(r"\n\s*\n", value):
        return re.split(r"\n\s*\n", value)
    return value
