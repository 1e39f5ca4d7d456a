"""The search field of a graph, and the list of what it found."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as ui

from workbench import exploring

from ..activity import Activity
from ..controls import LABEL_STYLE, Quiet, offer, set_visible

_MOST_MATCHES = 200


class Finder:
    """A ``field`` and a list of what is ``found``. A whole name, Enter, or a choice in the list selects something."""

    def __init__(self, activity: Activity, select: Callable[[exploring.Selection], None]) -> None:
        self._select = select
        self._map: exploring.GraphMap | None = None
        self._selected: exploring.Selection = ()
        self._quiet = Quiet()
        self.field = ui.Text(description="Find", placeholder="name, op type, module or file.py:LINE", style=LABEL_STYLE)
        self.field.add_class("wb-own-enter").add_class("wb-find")
        self.found = ui.Select(description="Found", style=LABEL_STYLE, rows=4, layout={"width": "calc(100% - 4px)"})
        self._quiet.observe(self.field, activity.guarded(lambda _: self._find()))
        self._quiet.observe(self.found, activity.guarded(lambda choice: select(choice or self._selected)))
        self.field.on_msg(activity.guarded(lambda *_: self._go_to_next_match()))  # its only message is Enter
        set_visible(self.found, False)

    def follow(self, graph_map: exploring.GraphMap | None) -> None:
        """Search in another graph. None empties the field too."""
        self._map = graph_map
        if graph_map is None:
            self.field.value = ""
        self._list_matches()

    def mark(self, selection: exploring.Selection) -> None:
        """Keep the list in step, or its old row could not be picked again after a click in Netron."""
        self._selected, choices = selection, self._choices()
        with self._quiet:
            self.found.index = choices.index(selection) if selection in choices else None

    @property
    def _text(self) -> str:
        return str(self.field.value).strip()

    def _choices(self) -> list[Any]:
        return [choice for _, choice in self.found.options if choice] if self._text else []

    def _find(self) -> None:
        self._list_matches()
        choices = self._choices()
        if choices and choices[0][0] != "query" and choices[0][1] == self._text:
            self._select(choices[0])

    def _go_to_next_match(self) -> None:
        choices = self._choices()
        if choices:
            stays = self._selected[1:] == (self._text,)
            following = choices.index(self._selected) + (not stays) if self._selected in choices else 0
            self._select(choices[following % len(choices)])

    def _list_matches(self) -> None:
        graph_map, text = self._map, self._text
        set_visible(self.found, graph_map and text)
        if not (graph_map and text):
            return
        matches = exploring.matches(graph_map, text)
        if len(matches) > _MOST_MATCHES:
            matches[_MOST_MATCHES:] = [(f"and {len(matches) - _MOST_MATCHES:,} more; type on to narrow them down", ())]
        with self._quiet:
            offer(self.found, matches or [(f"Nothing matches {text}.", ())], self._selected or None)
