"""The names of the files of saved work, and the format of its index."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from workbench.engines.engine import record_of
from workbench.errors import LoadError
from workbench.file_formats import FileFormat
from workbench.file_kinds import refuse_lfs_pointer
from workbench.graphs.graph import GraphMetadata, ir_of, metadata_of
from workbench.session.code import storable
from workbench.session.state import SessionState

if TYPE_CHECKING:
    from workbench.models.model import Model

FORMAT = FileFormat("onnx-workbench session", 1, "index of saved work")
INDEX = "session.json"
GRAPH, STEPS, BATCHES = "original.onnx", "steps.json", "inputs.npz"


class StoredBatch(pydantic.BaseModel):
    """One batch of inputs, whose arrays are in the file of batches."""

    label: str
    names: list[str]
    slack: dict[str, float]
    ignored: list[str]
    needs_fp32: bool = False


class Index(pydantic.BaseModel):
    """Version 1 of session.json.

    Attributes:
        source: What `load` was given, if that was text and its options could be written down.
        undone: How many of the last steps were undone.
        options: The options of each call, as far as they could be written down.
        engines: The engine file of each step that has one, and its hash.
        graph_hashes: The `computation_hash` of each step's graph. Older work lacks them.
        weights_hash: The hash of the PyTorch model's weights. Older work lacks it.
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
    batches: list[StoredBatch] = []
    former_names: dict[str, str] = {}
    graph_hashes: list[str] = []
    weights_hash: str | None = None


def read_index(folder: Path) -> Index:
    """Read the index, or raise LoadError."""
    refuse_lfs_pointer(folder / INDEX)
    try:
        data = (folder / INDEX).read_bytes()
    except OSError as error:
        message = f"{folder} holds no saved work: {INDEX} can't be read ({error.strerror})."
        raise LoadError(message, code="unreadable-file") from error
    return FORMAT.read(data, Index, str(folder / INDEX))


def reloadable_source(state: SessionState) -> str | None:
    """Return the source from which the model can be loaded again, if it and all its options can be written down."""
    return state.source if storable(state.load_options).keys() == state.load_options.keys() else None


def index_of(state: SessionState) -> Index:
    """Describe a session."""
    steps = (*state.history.steps, *state.history.undone)
    graph = steps[0].graph if steps else None
    metadata = metadata_of(graph) if graph else GraphMetadata()
    own = reloadable_source(state), state.load_options, _weights_hash(state.model) if state.model else None
    source, load_options, weights_hash = state.absent_model or own
    return Index(
        name=state.name,
        source=source,
        is_pytorch=state.model is not None or state.absent_model is not None,
        has_graph=graph is not None,
        undone=len(state.history.undone),
        options={
            "load": storable(load_options),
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
            StoredBatch(
                label=item.label,
                names=list(item.arrays),
                slack=dict(item.slack),
                ignored=sorted(item.ignored),
                needs_fp32=item.needs_fp32,
            )
            for item in metadata.batches
        ],
        former_names=dict(metadata.former_names),
        graph_hashes=[ir_of(step.graph).computation_hash for step in steps],
        weights_hash=weights_hash,
    )


def _weights_hash(model: Model) -> str:
    from workbench.models.checkpoints.weights_hash import weights_hash  # torch is slow to import

    return weights_hash(model.module)


def identity(index: Index) -> str | None:
    """Return what tells work apart: the hash of its first graph, or of its weights while it has no graph."""
    return next(iter(index.graph_hashes), index.weights_hash)
