"""The widgets that each notebook cell made last time, so that running it again can take their place."""

from __future__ import annotations

from typing import Any

from IPython.core.getipython import get_ipython

_made: dict[str, tuple[int, list[Any], list[Any]]] = {}  # by cell: its run, that run's widgets, and older ones


def predecessor_of(widget: Any) -> Any:
    """Note a new widget, and give the one that this cell made in its place on the run before, if any."""
    shell: Any = get_ipython()
    request = shell.get_parent() if hasattr(shell, "get_parent") else {}
    if (cell := request.get("metadata", {}).get("cellId")) is None:
        return None
    run, current, older = _made.get(cell, (0, [], []))
    if run != shell.execution_count:
        current, older = [], [*current, *older]
    _made[cell] = shell.execution_count, [*current, widget], older[1:]
    return next(iter(older), None)
