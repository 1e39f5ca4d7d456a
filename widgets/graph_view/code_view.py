"""The model's code beside its graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from workbench import exploring

from ..markup import STATIC

_NO_LINES = "This graph doesn't say which lines of code it came from."
_RECORDED_ONLY = "The file is not here, or has changed, so these are only the lines that the graph recorded."


class CodeView(anywidget.AnyWidget):
    """One file at a time, with the selection's lines marked. A click on a line selects its nodes."""

    _esm = STATIC / "code-view.js"
    listing: Any = traitlets.Dict({"files": [], "lines": [], "active": []}).tag(sync=True)
    marked: Any = traitlets.List().tag(sync=True)
    caption = traitlets.Unicode().tag(sync=True)

    def __init__(self, select: Callable[[exploring.Selection], None], guarded: Callable[..., Any]) -> None:
        super().__init__()
        self._select = select
        self._shown: tuple[exploring.GraphMap, exploring.Code] | None = None
        self._selection: exploring.Selection = ()
        self._file = ""
        self.on_msg(guarded(self._receive))

    def show(self, graph_map: exploring.GraphMap, selection: exploring.Selection, caption: str) -> None:
        """Turn to the file of a selection, and mark its lines."""
        is_new_graph = self._shown is None or self._shown[0] is not graph_map
        if self._shown is None or is_new_graph:
            self._shown = graph_map, exploring.Code(graph_map)
        code = self._shown[1]
        with self.hold_sync():
            self.caption = caption
            if is_new_graph or selection != self._selection:
                self._selection = selection
                files = [line.file for line in code.lines_of(selection)[:1]]
                files += [self._file] if self._file in code.files else code.files
                self._turn_to(code, next(iter(files), ""), afresh=is_new_graph)

    def _turn_to(self, code: exploring.Code, file: str, *, afresh: bool = False) -> None:
        if not file:
            self.listing = {"files": [], "lines": [], "active": [], "remark": _NO_LINES}
        elif afresh or file != self._file:
            listing = code.listing(file)
            self.listing = {
                "files": list(map(exploring.file_label, code.files)),
                "file": code.files.index(file),
                "lines": list(listing.lines.items()),
                "active": list(listing.active),
                "remark": "" if listing.is_whole else _RECORDED_ONLY,
            }
        self._file = file
        self.marked = [line.line for line in code.lines_of(self._selection) if line.file == file]

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        if "line" in message:
            self._select(exploring.selection_of_line(self._file, message["line"]))
        elif self._shown:
            code = self._shown[1]
            self._turn_to(code, code.files[message["file"]])
