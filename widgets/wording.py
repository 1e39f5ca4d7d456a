"""Naming an option in a message as the widget shows it: by its field or its box."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

import workbench as wb
from workbench.findings import Mention, spelled
from workbench.options.as_text import as_text
from workbench.options.build import BuildOptions
from workbench.options.definition import Option, options_of
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench.options.outputs import OutputOptions
from workbench.options.parts import PartsChoice

_FORMS = {"Load": LoadOptions, "Export": ExportOptions, "Doctor": OutputOptions, "Build": BuildOptions}
# The doctor and the header use the options of these steps too, so a message says where the field is.
_STEPS = {name: step for step in ("Export", "Doctor", "Build") for name in options_of(_FORMS[step]) if name != "inputs"}


def label_of(name: str, option: Option) -> str:
    """Return what an option's field is called."""
    return option.label or name.replace("_", " ").capitalize()


_ALL_FORMS = (*_FORMS.values(), PartsChoice)
LABELS = {name: label_of(name, option) for form in _ALL_FORMS for name, option in options_of(form).items()} | {
    "allow_narrowing": "Allow fixes that narrow what the model accepts",
    "tolerance": "Tolerance",
}
_BUTTONS = {"overwrite": "Replace", "layers": "Compare layers"}
# A message about a bad value begins with the name of its option.
_ABOUT_AN_OPTION = ("bad-option", "bad-shapes", "bad-inputs", "inapplicable-option", "unknown-name", "past-limit")
_LEADING_OPTION = re.compile(rf"({'|'.join(LABELS)})(?:\['(.*?)'\])?(?= )")


def worded(text: str | None, findings: Iterable[wb.Finding]) -> str:
    """Return text from some findings, with the options that it names as fields and boxes."""
    findings = list(findings)
    text = spelled(text or "", findings, _spell)
    is_about_an_option = any(item.code in _ABOUT_AN_OPTION for item in findings)
    leading = _LEADING_OPTION.match(text) if is_about_an_option else None
    if leading is None:
        return text
    subject = f"In {_field(leading[1])}, {leading[2]}" if leading[2] else f"T{_field(leading[1])[1:]}"
    return subject + text[leading.end() :]


def _spell(option: Mention) -> str:
    if option.name in _BUTTONS:
        return f"the button “{_BUTTONS[option.name]}”"
    if option.name not in LABELS:
        return str(option)
    if option.value == "True":
        return f"a tick in the box “{LABELS[option.name]}”{_place(option.name)}"
    if not option.value:
        return _field(option.name)
    return f"“{as_text(option.name, ast.literal_eval(option.value))}” in {_field(option.name)}"


def _field(name: str) -> str:
    return f"the field “{LABELS[name]}”{_place(name)}"


def _place(name: str) -> str:
    return f" of the {_STEPS[name]} step" if name in _STEPS else ""
