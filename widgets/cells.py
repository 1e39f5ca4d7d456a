"""The widgets that each notebook cell made last time, so that running the cell again can replace them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from IPython.core.getipython import get_ipython

from .desk import Desk


class CellWidget(NamedTuple):
    """What a widget's successor needs of it.

    Attributes:
        source: The source that the widget was made with.
        options: The load options that it was made with.
        desk: Its session, and what was typed into its forms.
        close: Closes it.
    """

    source: Any
    options: dict[str, Any]
    desk: Desk
    close: Callable[[], None]


class _Cell(NamedTuple):
    run: int  # IPython's execution count
    current: list[CellWidget]  # made in that run
    older: list[CellWidget]  # made in earlier runs, and not replaced yet


_cells: dict[str, _Cell] = {}


def predecessor_of(widget: CellWidget) -> CellWidget | None:
    """Record a new widget, and return the one that this cell made in its place on the run before, if any."""
    shell: Any = get_ipython()
    request = shell.get_parent() if hasattr(shell, "get_parent") else {}
    cell_id = request.get("metadata", {}).get("cellId")
    if cell_id is None:
        return None
    run, current, older = _cells.get(cell_id, _Cell(0, [], []))
    if run != shell.execution_count:
        older = [*current, *older]
        current = []
    _cells[cell_id] = _Cell(shell.execution_count, [*current, widget], older[1:])
    return next(iter(older), None)
