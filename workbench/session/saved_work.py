"""A session as a folder: the first graph, every step, and where the model came from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pydantic

from workbench.comparison.compare import compare
from workbench.engines.engine import Engine, record_of
from workbench.errors import InputError, LoadError, WorkbenchError
from workbench.file_formats import FileFormat
from workbench.files import replacing
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, GraphMetadata, ir_of, metadata_of
from workbench.inputs.array_files import read_arrays
from workbench.inputs.batches import Batch
from workbench.loading.addresses import parse_address
from workbench.loading.load import load
from workbench.logs import ignoring
from workbench.recipes.recipe import Recipe
from workbench.session.code import storable
from workbench.session.history import History, recipe_of
from workbench.session.state import DEFAULT_ENGINE_PATH, SessionState

if TYPE_CHECKING:
    from workbench.models.model import Model

FORMAT = FileFormat("onnx-workbench session", 1, "index of saved work")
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
        options: The options of each call, as far as they could be written down.
        engines: The engine file of each step that has one, and its hash.
    """

    format: str = FORMAT.name
    version: Literal[1] = 1
    name: str
    source: str | None
    is_pytorch: bool
    has_graph: bool
    undone: int = pydantic.Field(ge=0)
    options: dict[str, dict[str, Any]]
    engines: dict[int, tuple[str, str]] = {}
    batches: list[_StoredBatch] = []
    former_names: dict[str, str] = {}


def reloadable_source(state: SessionState) -> str | None:
    """Return the source from which the model can be loaded again, if it and all its options can be written down."""
    return state.source if storable(state.load_options).keys() == state.load_options.keys() else None


def write(folder: Path, state: SessionState) -> None:
    """Write a session's files, the index last."""
    _refuse_foreign_folder(folder, state.name)
    steps = (*state.history.steps, *state.history.undone)
    graph = steps[0].graph if steps else None
    metadata = metadata_of(graph) if graph else GraphMetadata()
    index = Index(
        name=state.name,
        source=reloadable_source(state),
        is_pytorch=state.model is not None,
        has_graph=graph is not None,
        undone=len(state.history.undone),
        options={
            "load": storable(state.load_options),
            "trace": storable(state.trace_options),
            "build": storable(state.build_options),
            "compare": storable(state.compare_options),
        },
        engines={
            number: (str(step.engine.path), record_of(step.engine).engine_hash)
            for number, step in enumerate(steps)
            if step.engine
        },
        batches=[
            _StoredBatch(
                label=item.label, names=list(item.arrays), slack=dict(item.slack), ignored=sorted(item.ignored)
            )
            for item in metadata.batches
        ],
        former_names=dict(metadata.former_names),
    )
    with replacing(folder / INDEX) as scratch:
        scratch.write_text(index.model_dump_json(indent=2), "utf-8")
        recipe_of(steps, state.export_options).save(folder / _STEPS)
        if graph:
            graph.save(folder / _GRAPH)
        if metadata.batches:
            _write_batches(folder / _BATCHES, metadata.batches)


def read(folder: Path, *, trust: bool) -> SessionState:
    """Read a folder, or raise LoadError. If the model can't be loaded again, the first graph's findings say why."""
    index, recipe = _read_index(folder), Recipe.open(folder / _STEPS, trust=trust)
    graph = _read_graph(folder, index) if index.has_graph else None
    model = None
    if index.is_pytorch:
        try:
            model = _model(index, graph, trust)
        except WorkbenchError as error:
            if graph is None:
                raise
            graph = _without_model(graph, error.findings[0])
    if model is None and graph is None:
        raise LoadError(f"{folder / INDEX} is damaged: it lists neither a model nor a graph.", code="damaged-file")
    history = _history(graph, recipe, index) if graph else History()
    engines = [step.engine.path for step in (*history.steps, *history.undone) if step.engine]
    return SessionState(
        model,
        index.source if model else str(folder / _GRAPH),
        history,
        engine_path=engines[-1] if engines else DEFAULT_ENGINE_PATH,
        load_options=index.options.get("load", {}) if model else {},
        trace_options=index.options.get("trace", {}),
        export_options=recipe.export,
        build_options=index.options.get("build", {}),
        compare_options=index.options.get("compare", {}),
    )


def _refuse_foreign_folder(folder: Path, name: str) -> None:
    if not (folder / INDEX).exists():
        if any((folder / file).exists() for file in (_GRAPH, _STEPS, _BATCHES)):
            message = f"{folder} has files that saving would replace; choose a new folder."
            raise InputError(message, code="would-overwrite")
        return
    with ignoring(LoadError, outcome="The index that is there can't be read, so it is replaced"):
        old = _read_index(folder)
        if old.name != name:
            message = f"{folder} holds the work on {old.name}; choose another folder, or delete that one."
            raise InputError(message, code="would-overwrite")


def _write_batches(path: Path, batches: Sequence[Batch]) -> None:
    arrays = [array for batch in batches for array in batch.arrays.values()]
    with replacing(path) as scratch, scratch.open("wb") as file:
        # A .npz file can't hold bfloat16, which NumPy takes for raw bytes.
        np.savez(file, *(array.astype(np.float32) if array.dtype.kind == "V" else array for array in arrays))


def _history(graph: Graph, recipe: Recipe, index: Index) -> History:
    history = History.starting_at(graph).replay(recipe)
    for number, step in enumerate(history.steps):
        if number in index.engines:
            history = history.with_results(step.graph, engine=_engine(*index.engines[number]))
    for _ in range(min(index.undone, len(history.steps) - 1)):
        history = history.undo()
    return history


def _engine(path: str, digest: str) -> Engine | None:
    """Open a step's engine, if that file is still the one that the step built."""
    with ignoring(LoadError, outcome=f"The step is opened without its engine {path}"):
        engine = Engine.open(path)
        if record_of(engine).engine_hash == digest:
            return engine
    return None


def _without_model(graph: Graph, cause: Finding) -> Graph:
    message = f"The PyTorch model is not loaded, so steps are compared with its export. {cause.message}"
    finding = dataclasses.replace(cause, stage="load", message=message, code="model-not-reloaded")
    return Graph(ir_of(graph).model, graph.name, (finding, *graph.findings), metadata_of(graph))


def _read_index(folder: Path) -> Index:
    try:
        data = (folder / INDEX).read_bytes()
    except OSError as error:
        message = f"{folder} holds no saved work: {INDEX} can't be read ({error.strerror})."
        raise LoadError(message, code="unreadable-file") from error
    return FORMAT.read(data, Index, str(folder / INDEX))


def _read_graph(folder: Path, index: Index) -> Graph:
    graph = load(folder / _GRAPH)
    if not isinstance(graph, Graph):
        raise LoadError(f"{folder / _GRAPH} is not an ONNX file.", code="wrong-file-kind")
    stored = read_arrays(folder / _BATCHES) if index.batches else {}
    arrays = iter(dict(stored).values())  # of all batches, one after the other
    dtypes = {item.name: item.dtype for item in graph.inputs}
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
        raise LoadError(
            "It was given as a Python object, or with options that can't be saved.", code="model-not-reloaded"
        )
    if not trust and parse_address(index.source).kind == "factory":
        raise LoadError(f"{index.source} is code, which is run only with {mention('trust', True)}.", code="needs-trust")
    options: Mapping[str, Any] = index.options.get("load", {})
    model = load(index.source, **{**options, "trust": trust})
    if isinstance(model, Graph):
        raise LoadError(f"{index.source} is no longer a PyTorch model.", code="wrong-file-kind")
    if graph is not None and compare(model, graph).verdict == "mismatch":
        raise LoadError(f"{index.source} now computes something else than it did.", code="changed-file")
    return model
