"""Another model as an edit's argument. A recipe holds it as ONNX, so that opening one runs no code."""

from __future__ import annotations

import base64
import copy
import functools
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from workbench.edits.arguments.literals import Argument
from workbench.errors import EditError
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.graphs.io.lazy_weights import copy_weights
from workbench.inputs.parsing import unquoted
from workbench.loading.load import load
from workbench.loading.onnx_file import open_graph

_MOST_BYTES = 500_000_000  # half of what a recipe may have


class Part(Argument):
    """A graph, a PyTorch module or model, or anything that `load` takes.

    Attributes:
        exported: A PyTorch part's last export, and the model that was exported.
    """

    def __init__(self, given: Any) -> None:
        if isinstance(given, dict) and not all(isinstance(given.get(key), str) for key in ("name", "onnx")):
            raise ValueError("the stored model is damaged")
        if given is None or isinstance(given, int | float | list | tuple):
            raise ValueError("it must be a PyTorch module, a model, a graph or a file")
        self._given = unquoted(os.fspath(given)) if isinstance(given, str | os.PathLike) else given
        self.exported: tuple[Graph, object] | None = None
        self._is_pinned = False

    @property
    def name(self) -> str:
        """What to call it."""
        given = self._given
        if isinstance(given, str):
            return Path(given).name
        if isinstance(given, dict):
            return str(given["name"])
        if isinstance(given, np.ndarray):
            return "a graph"
        return str(getattr(given, "name", None) or getattr(given, "__name__", None) or type(given).__name__)

    @property
    def runs_code(self) -> bool:
        return isinstance(self._given, str) and not self._given.lower().endswith(".onnx")

    @functools.cached_property
    def source(self) -> Any:
        """The graph, or else what is to be exported."""
        given = self._given
        if isinstance(given, dict):
            return _from_bytes(_decoded(given["onnx"]), self.name)
        if isinstance(given, np.ndarray):
            return _from_bytes(given.tobytes(), self.name)
        loaded = load(given) if isinstance(given, str) else given
        return _in_memory(loaded, loaded.name) if isinstance(given, str) and isinstance(loaded, Graph) else loaded

    @property
    def settled(self) -> tuple[Graph, object] | None:
        """The graph to join and the model to check it with, unless it has to be exported for the graph at hand."""
        if self._is_pinned:
            return self.exported
        return (self.source, self.source) if isinstance(self.source, Graph) else None

    def pinned(self) -> Part:
        other = copy.copy(self)
        other._is_pinned = self.exported is not None
        return other

    def python(self, arrays: dict[str, Any] | None) -> str:
        if arrays is None:
            variable = re.sub(r"\W+", "_", f"my_{self.name.lower()}", flags=re.ASCII)  # stands for the user's own
            return repr(self._given) if isinstance(self._given, str) else variable
        name = f"values_{len(arrays)}"
        arrays[name] = np.frombuffer(self._content(), np.uint8)
        return f"arrays[{name!r}]"

    def json(self) -> Any:
        if isinstance(self._given, dict):
            return self._given
        return {"name": self.name, "onnx": base64.b64encode(self._content()).decode()}

    def _content(self) -> bytes:
        graph, _ = self.exported or self.settled or (None, None)
        if graph is None:
            raise EditError(f"{self.name} can be stored once the edit was applied.", code="code-not-storable")
        if ir_of(graph).weight_bytes > _MOST_BYTES:
            message = f"{self.name} has more than {_MOST_BYTES:,} bytes, which no recipe holds. Save the joined graph."
            raise EditError(message, code="past-limit")
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            return graph.save(Path(folder, "part.onnx"), external_data=False).read_bytes()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Part):
            return False
        return self._given is other._given or (isinstance(self._given, str | dict) and self._given == other._given)

    def __hash__(self) -> int:
        return hash(self.name)


def as_part(given: Any) -> Part:
    """Make a `Part` from anything that it takes."""
    return given if isinstance(given, Part) else Part(given)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError as error:
        raise EditError("The stored model is damaged.", code="damaged-file") from error


def _from_bytes(content: bytes, name: str) -> Graph:
    with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "part.onnx")
        path.write_bytes(content)
        return _in_memory(open_graph(path), name)


def _in_memory(graph: Graph, name: str) -> Graph:
    """Read the weights, so that the file may change."""
    model = ir_of(graph).editable_copy()
    copy_weights(model)
    return Graph(model, name, graph.findings, metadata_of(graph))
