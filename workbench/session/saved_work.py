"""A session as a folder: the first graph, every step, and where the model came from."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal

import numpy as np
import pydantic

from workbench.comparison.compare import compare
from workbench.engines.engine import Engine
from workbench.errors import InputError, LoadError, WorkbenchError
from workbench.files import replacing
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.inputs.array_files import read_arrays
from workbench.inputs.batches import Batch
from workbench.loading.addresses import parse_address
from workbench.loading.load import load
from workbench.recipes.recipe import Recipe

if TYPE_CHECKING:
    from workbench.models.model import Model

FORMAT: Final = "onnx-workbench session"
VERSION: Final = 1
INDEX = "session.json"
_GRAPH, _STEPS, _BATCHES = "original.onnx", "steps.json", "inputs.npz"


class _StoredBatch(pydantic.BaseModel):
    label: str
    names: list[str]
    slack: dict[str, float]
    ignored: list[str]


class Index(pydantic.BaseModel):
    """Version 1 of session.json.

    Attributes:
        source: What `load` was given, if that was text and its options could be written down.
        undone: How many of the last steps were undone.
        options: Those of each call, as far as they could be written down.
        engines: The engine file of each step that has one, and its hash.
    """

    format: Literal["onnx-workbench session"] = FORMAT
    version: Literal[1] = VERSION
    name: str
    source: str | None
    is_pytorch: bool
    has_graph: bool
    undone: int = pydantic.Field(ge=0)
    options: dict[str, dict[str, Any]]
    engines: dict[int, tuple[str, str]] = {}
    batches: list[_StoredBatch] = []
    former_names: dict[str, str] = {}


@dataclass(frozen=True)
class Work:
    """What a folder held. The ``graph``'s findings say why the ``model`` is missing, if it is."""

    index: Index
    model: Model | None
    graph: Graph | None
    recipe: Recipe

    def engine(self, step: int) -> Engine | None:
        """Give a step's engine, if that file is still the same."""
        with contextlib.suppress(KeyError, LoadError):
            path, digest = self.index.engines[step]
            return engine if (engine := Engine.open(path))._record.engine_hash == digest else None
        return None


def write(folder: Path, index: Index, graph: Graph | None, recipe: Recipe) -> None:
    """Write the files, the index last."""
    if (
        folder.is_dir()
        and not (folder / INDEX).exists()
        and any((folder / name).exists() for name in (_GRAPH, _STEPS, _BATCHES))
    ):
        raise InputError(f"{folder} has files that saving would replace; choose a new folder.", code="would-overwrite")
    with contextlib.suppress(LoadError):
        if (old := _read_index(folder)).name != index.name:
            raise InputError(
                f"{folder} holds the work on {old.name}; choose another folder, or delete that one.",
                code="would-overwrite",
            )
    batches: Sequence[Batch] = metadata_of(graph).batches if graph else ()
    index.batches = [
        _StoredBatch(label=item.label, names=list(item.arrays), slack=dict(item.slack), ignored=sorted(item.ignored))
        for item in batches
    ]
    index.former_names = dict(metadata_of(graph).former_names) if graph else {}
    with replacing(folder / INDEX) as scratch:
        scratch.write_text(index.model_dump_json(indent=2), "utf-8")
        recipe.save(folder / _STEPS)
        if graph:
            graph.save(folder / _GRAPH)
        if batches:
            with replacing(folder / _BATCHES) as store, store.open("wb") as file:
                np.savez(
                    file,
                    *(
                        array.astype(np.float32) if array.dtype.kind == "V" else array
                        for item in batches
                        for array in item.arrays.values()
                    ),
                )


def read(folder: Path, *, trust: bool) -> Work:
    """Read a folder, or raise LoadError."""
    index, recipe = _read_index(folder), Recipe.open(folder / _STEPS, trust=trust)
    graph = _read_graph(folder, index) if index.has_graph else None
    model, trouble = None, None
    if index.is_pytorch:
        try:
            model = _model(index, graph, trust)
        except WorkbenchError as error:
            if graph is None:
                raise
            trouble = (
                f"The PyTorch model is not loaded, so steps are held against its export. {error.findings[0].message}"
            )
    if graph and trouble:
        findings = (Finding("load", trouble, code="model-not-reloaded"), *graph.findings)
        graph = Graph(ir_of(graph).model, graph.name, findings, metadata_of(graph))
    return Work(index, model, graph, recipe)


def _read_index(folder: Path) -> Index:
    try:
        data = json.loads((folder / INDEX).read_bytes())
        if data["format"] == FORMAT and data["version"] > VERSION:
            raise LoadError(
                f"{folder} was saved at version {data['version']}, and needs a newer onnx-workbench.",
                code="newer-version",
            )
        return Index.model_validate(data)
    except OSError as error:
        raise LoadError(
            f"{folder} holds no saved work: {INDEX} can't be read ({error.strerror}).", code="unreadable-file"
        ) from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise LoadError(f"{folder / INDEX} is damaged, or is not from Session.save.", code="damaged-file") from error


def _read_graph(folder: Path, index: Index) -> Graph:
    if not isinstance(graph := load(folder / _GRAPH), Graph):
        raise LoadError(f"{folder / _GRAPH} is no ONNX file.", code="wrong-file-kind")
    stored = read_arrays(folder / _BATCHES) if index.batches else {}
    arrays, dtypes = iter(dict(stored).values()), {item.name: item.dtype for item in graph.inputs}
    batches = []
    for item in index.batches:
        inputs = {
            name: array.astype(dtypes.get(name, array.dtype)) for name, array in zip(item.names, arrays, strict=False)
        }
        batches.append(Batch(item.label, inputs, item.slack, frozenset(item.ignored)))
    metadata = dataclasses.replace(metadata_of(graph), batches=tuple(batches), former_names=index.former_names)
    return Graph(ir_of(graph).model, index.name, graph.findings, metadata)


def _model(index: Index, graph: Graph | None, trust: bool) -> Model:
    if index.source is None:
        raise LoadError("It was an object in Python, or was loaded with such.", code="model-not-reloaded")
    if not trust and parse_address(index.source).kind == "factory":
        raise LoadError(f"{index.source} is code, which is run only with {mention('trust', True)}.", code="needs-trust")
    options: Mapping[str, Any] = index.options.get("load", {})
    if isinstance(model := load(index.source, **{**options, "trust": trust}), Graph):
        raise LoadError(f"{index.source} is no PyTorch model any more.", code="wrong-file-kind")
    if graph is not None and compare(model, graph).verdict == "mismatch":
        raise LoadError(f"{index.source} now computes something else than it did.", code="changed-file")
    return model
