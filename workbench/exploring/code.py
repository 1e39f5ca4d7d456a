"""The code behind a graph, to show beside it."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from workbench.errors import listing
from workbench.exploring.graph_map import GraphMap, Place, Selection, parts_of
from workbench.logs import ignoring
from workbench.source_lines import SourceLine

_LARGEST_FILE = 2_000_000  # bytes


class Listing(NamedTuple):
    """A file's ``lines`` by number, and those that are ``active``: they lead to nodes."""

    file: str
    lines: Mapping[int, str]
    active: Sequence[int]
    is_whole: bool


class Code:
    """The files that a graph's nodes came from.

    Attributes:
        files: Their paths, the one with most nodes first.
    """

    def __init__(self, graph_map: GraphMap) -> None:
        self._map = graph_map
        self._recorded: dict[str, dict[int, str]] = {}
        stacks = [stack for stack in graph_map.stacks.values() if stack]
        for frame in {frame for stack in stacks for frame in stack}:
            lines = self._recorded.setdefault(frame.file, {})
            lines[frame.line] = lines.get(frame.line) or frame.text
        sizes = Counter(stack[-1].file for stack in stacks)
        self.files = sorted(self._recorded, key=lambda file: (-sizes[file], file))

    def listing(self, file: str) -> Listing:
        """Return a file, if it still has the lines that the graph recorded. If not, return just those."""
        recorded = self._recorded[file]
        lines = dict(enumerate((text.rstrip() for text in _read(file)), 1))
        is_same_code = all(
            number in lines and lines[number].strip().startswith(text) for number, text in recorded.items()
        )
        if not is_same_code:
            lines = {number: text for number, text in sorted(recorded.items()) if text}
        return Listing(file, lines, sorted(recorded.keys() & lines.keys()), is_same_code)

    def lines_of(self, selection: Selection) -> list[SourceLine]:
        """Return the lines to mark for a selection, the one to scroll to first.

        For a block, those are the lines of the outermost function in which its nodes part ways.
        """
        graph_map = self._map
        kind, key = parts_of(selection)
        nodes = [graph_map.flow.producers.get(key, "")] if kind == "tensor" else graph_map.nodes(selection)
        stacks = [stack for node in nodes if (stack := graph_map.stacks.get(node))]
        if kind == "line":
            return [frame for stack in stacks[:1] for frame in stack if str(frame) == key.line][:1]
        if kind != "block":
            return list(dict.fromkeys(stack[-1] for stack in stacks))
        levels = zip(*([(frame.file, frame.line) for frame in stack] for stack in stacks), strict=False)
        depth = next((depth for depth, level in enumerate(levels) if len(set(level)) > 1), None)
        return list(dict.fromkeys(stack[-1 if depth is None else depth] for stack in stacks))


def what_it_became(place: Place | None, maps: Sequence[GraphMap]) -> str:
    """Say which operators a line of code led to, in the traced graph and in the ONNX graph."""
    if place is None or place.line is None:
        return "Click a line that has a bar beside it, or a node."
    lines = [f"{place} became"]
    for graph_map in maps:
        operators = Counter(graph_map.operators(graph_map.nodes(("line", place))))
        names = (op if times == 1 else f"{op} × {times}" for op, times in operators.items())
        lines.append(f"{'in ONNX' if graph_map.graph else 'in the trace'}: {listing(names, 8) or 'nothing'}")
    return "\n".join(lines)


def selection_of_line(file: str, line: int) -> Selection:
    """Select all that a line leads to."""
    return "line", Place(str(SourceLine(file, line)))


def file_label(file: str) -> str:
    """Return a file's name without its folder. A notebook's cell has only a number for a name, which is explained."""
    path = PureWindowsPath(file)
    return f"a notebook cell ({path.name})" if path.parent.name.startswith("ipykernel_") else path.name


def _read(file: str) -> list[str]:
    """Read a file, or a notebook's cell. The name comes from a model, so only Python files are opened."""
    with ignoring(OSError, ValueError, outcome="The file is taken to be missing."):
        path = Path(file)
        if file in linecache.cache or (path.suffix == ".py" and path.is_file() and path.stat().st_size < _LARGEST_FILE):
            return linecache.getlines(file)
    return []
