"""The choice of what a graph is coloured by."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import cast

from workbench import exploring
from workbench import session as sessions

from ..controls import LABEL_STYLE, Dropdown, Quiet, offer
from ..desk import Desk
from .background import Background

_PLAIN = "Operator"


class ColourChoice:
    """A ``dropdown``, and the ``background`` that works out the colours."""

    def __init__(self, desk: Desk, on_change: Callable[[], None]) -> None:
        self._desk = desk
        self._map: exploring.GraphMap | None = None
        self._measured: Hashable = None
        self._quiet = Quiet()
        self.background = Background(desk, on_change, if_cancelled="The graph is still coloured by operator.")
        self.dropdown = Dropdown(description="Colour by", style=LABEL_STYLE, layout={"width": "180px"})
        self._quiet.observe(self.dropdown, self.background.guarded(lambda _: self._measure()))
        self._quiet.observe(self.dropdown, self.background.guarded(lambda _: on_change()))

    @property
    def is_stale(self) -> bool:
        """Whether something that the colours depend on has changed since `follow`."""
        return self._measured != self._key(self._map)

    def follow(self, graph_map: exploring.GraphMap) -> None:
        """Offer what a graph can be coloured by. Only the session's current graph has an error."""
        self._map = graph_map
        choices = [_PLAIN, "FLOPs", "Parameters", "Precision"]
        if graph_map.graph:
            choices += ["Time", "Error"] if graph_map.graph is self._desk.subject else ["Time"]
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
        """Return the chosen colouring, if it has been worked out by now."""
        return cast("exploring.Colouring | None", self.background.result(self._key(graph_map)))

    def _key(self, graph_map: exploring.GraphMap | None) -> Hashable:
        """Return all that the colours depend on. Errors are those of the Compare step's last result."""
        choice, state = self.dropdown.value, self._desk.state
        return graph_map, choice, state.outcome("compare") if state and choice == "Error" else None

    def _measure(self) -> None:
        graph_map, choice = self._map, self.dropdown.value
        self._measured = self._key(graph_map)
        ways: dict[str, Callable[[exploring.GraphMap], exploring.Colouring]] = {
            "FLOPs": exploring.by_flops,
            "Parameters": exploring.by_parameters,
            "Precision": exploring.by_precision,
            "Time": exploring.by_time,
            "Error": self._by_error,
        }
        if graph_map and choice in ways:
            self.background.want(self._measured, "Measuring", partial(ways[choice], graph_map))
        else:
            self.background.want_nothing()

    def _by_error(self, graph_map: exploring.GraphMap) -> exploring.Colouring:
        assert graph_map.graph is not None
        return exploring.by_error(sessions.layers_of(self._desk.loaded(), graph_map.graph))
