"""The choice of what a graph is coloured by."""

from __future__ import annotations

from collections.abc import Callable

import workbench as wb
from workbench import exploring
from workbench import session as sessions

from ..controls import LABEL_STYLE, Dropdown, Quiet, offer
from ..desk import Desk
from .background import Background

_PLAIN, _TIME, _ERROR = "Operator", "Time", "Error"
_AT_HAND = {"FLOPs": "by_flops", "Parameters": "by_parameters", "Precision": "by_precision"}


class ColourChoice:
    """A ``dropdown``, and the ``background`` that measures time and error when they are chosen."""

    def __init__(self, desk: Desk, on_change: Callable[[], None]) -> None:
        self._desk = desk
        self._map: exploring.GraphMap | None = None
        self._quiet = Quiet()
        self.background = Background(desk, on_change)
        self.dropdown = Dropdown(description="Colour by", style=LABEL_STYLE, layout={"width": "180px"})
        for react in (self._measure, on_change):
            self._quiet.observe(self.dropdown, self.background.guarded(lambda _, react=react: react()))

    def follow(self, graph_map: exploring.GraphMap) -> None:
        """Offer what a graph can be coloured by. Only the session's current graph has an error."""
        self._map = graph_map
        choices = [_PLAIN, *_AT_HAND]
        if graph_map.graph:
            choices += [_TIME, _ERROR] if graph_map.graph is self._desk.subject else [_TIME]
        with self._quiet:
            chosen = self.dropdown.value if self.dropdown.value in choices else _PLAIN
            offer(self.dropdown, [(choice, choice) for choice in choices], chosen)
        self._measure()

    def forget(self) -> None:
        """Go back to Netron's own colours."""
        with self._quiet:
            offer(self.dropdown, [(_PLAIN, _PLAIN)], _PLAIN)
        self.background.want_nothing()

    def colouring(self, graph_map: exploring.GraphMap) -> exploring.Colouring | None:
        """Return the chosen colouring, if there is one by now."""
        choice = self.dropdown.value
        found: exploring.Colouring | None = self.background.result((graph_map, choice))
        return getattr(exploring, _AT_HAND[choice])(graph_map) if choice in _AT_HAND else found

    def _measure(self) -> None:
        graph_map, choice = self._map, self.dropdown.value
        graph = graph_map.graph if graph_map else None
        if graph and choice == _TIME:
            self.background.want((graph_map, choice), "Timing", lambda: exploring.by_time(wb.profile(graph)))
        elif graph and choice == _ERROR:
            session = self._desk.loaded()
            self.background.want(
                (graph_map, choice), "Comparing layers", lambda: exploring.by_error(sessions.layers_of(session, graph))
            )
        else:
            self.background.want_nothing()
