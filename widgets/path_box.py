"""A text field that completes paths from the notebook's folder."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Sequence
from typing import Any

import ipywidgets as ui

from workbench.files import as_path
from workbench.logs import ignoring

_MOST_SUGGESTIONS = 200
# What has been typed before the name that is being completed: other items of a list, NAME=, and folders.
_TYPED = re.compile(r"(?P<before>(?:.*[=;,]\s*)?)(?P<folder>(?:.*[/\\])?)(?P<start>.*)", re.S)
_DEFINITION = re.compile(r"^(?:class|def) ([A-Za-z]\w*)", re.M)

_boxes: weakref.WeakSet[PathBox] = weakref.WeakSet()


class PathBox(ui.Combobox):
    """Suggests what is in the folder that has been typed so far, and after ``file.py:`` what that file defines."""

    def __init__(self, value: str = "", *, also: Sequence[str] = (), **traits: Any) -> None:
        super().__init__(value, options=also, **traits)
        self._also = also
        self.observe(lambda _: self.complete(), "value")
        self.complete()
        _boxes.add(self)

    def complete(self) -> None:
        """Bring the suggestions up to date. The browser shows those that contain what has been typed."""
        self.options = (*completions(self.value), *self._also)


def complete_again(label: str) -> None:
    """Renew the suggestions of the fields with some label, since files may have come and gone."""
    for box in list(_boxes):
        if box.description == label:
            box.complete()


def completions(text: str) -> list[str]:
    """List the ways in which some text may go on."""
    typed = _TYPED.fullmatch(text)
    assert typed is not None
    with ignoring(OSError, ValueError, outcome=f"There is nothing to complete {text!r} with."):
        file, colon, _ = text.rpartition(":")
        if colon and file.lower().endswith(".py"):
            return [f"{file}:{name}" for name in _DEFINITION.findall(as_path(file).read_text("utf-8"))]
        with os.scandir(as_path(typed["folder"] or ".")) as entries:
            names = sorted(entry.name + ("/" if entry.is_dir() else "") for entry in entries)
        names = [name for name in names if not name.startswith((".", "__"))]
        if len(names) > _MOST_SUGGESTIONS:
            names = [name for name in names if name.lower().startswith(typed["start"].lower())]
        return [f"{typed['before']}{typed['folder']}{name}" for name in names[:_MOST_SUGGESTIONS]]
    return []
