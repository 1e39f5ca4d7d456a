"""A table with search, sorting and pages."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as ui

_LONGEST_CELL = 70
_OPERATION = re.compile(r"(?:aten\.(\w+)\.\w+|torch\.(fft|linalg|special)\.(\w+)|torch\.(?:\w+\.)*(\w+))")


class DataTable(ui.Box):
    """Cells are text. A search also finds what a long cell leaves out, and an op by its other spellings."""

    def __init__(self, on_select: Callable[[int], None]) -> None:
        super().__init__()
        self._on_select = on_select

    def show(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Replace the contents."""
        # Both are slow to import, and not needed for the first screen.
        import pandas as pd
        from itables.widget import ITable

        texts = [[*map(_shown, row.values()), _also_found_by(row)] for row in rows]
        table = ITable(
            pd.DataFrame(texts, columns=[*rows[0], "also"]),
            select="single",
            maxBytes=0,
            pageLength=12,
            columnDefs=[{"targets": -1, "visible": False}],
            layout={"topStart": "search", "topEnd": None, "bottomStart": "info", "bottomEnd": "paging"},
            style="width:100%",
            classes="display compact",
        )
        table.add_class("wb-data-table").add_class("wb-own-enter")
        table.layout.width = "100%"
        table.observe(self._report, "selected_rows")
        self.clear()  # an ITable that is updated in place stops reporting clicks
        self.children = [table]

    def clear(self) -> None:
        """Remove the contents."""
        old = self.children
        self.children = []
        for table in old:
            table.close()

    def _report(self, change: Any) -> None:
        if change.new:
            self._on_select(change.new[0])


def _shown(cell: object) -> str:
    text = f"{cell:,}" if isinstance(cell, int) else str(cell)
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…"


def _also_found_by(row: Mapping[str, Any]) -> str:
    texts = [cell for cell in row.values() if isinstance(cell, str) and len(cell) > _LONGEST_CELL]
    operation = _OPERATION.fullmatch(row.get("op", ""))
    if operation:
        name = "_".join(filter(None, operation.groups()))
        texts += [f"aten::{name}", f"aten.{name}", f"torch.{name}"]
    return " ".join(texts)
