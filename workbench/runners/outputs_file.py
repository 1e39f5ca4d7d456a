"""The file of saved outputs: a .npz archive of arrays with a JSON index that names them. Nothing in it is pickled."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import ml_dtypes
import numpy as np
import pydantic

from workbench.engines.layers import inspected_layers, with_times
from workbench.errors import LoadError, first_line
from workbench.file_formats import FileFormat
from workbench.file_kinds import refuse_lfs_pointer
from workbench.inputs.tensors import Array, Arrays
from workbench.logs import ignoring
from workbench.runners.layers import Layers, Role
from workbench.runners.runner import Times
from workbench.saving.journal import finish_saves
from workbench.saving.rule import Output

FORMAT = FileFormat("onnx-workbench outputs", 1, "file of saved outputs")
_INDEX = "index.json"
_MOST_INDEX_BYTES = 200_000_000


class Entry(pydantic.BaseModel, defer_build=True):
    """One array in the archive. ``dtype`` names a type that NumPy lacks; such an array is stored as float32."""

    file: str
    dtype: Literal["bfloat16"] | None = None
    roles: list[Role] = []


class StoredRun(pydantic.BaseModel, defer_build=True):
    """The inputs, outputs and inner tensors of one batch."""

    label: str
    inputs: dict[str, Entry]
    outputs: dict[str, Entry]
    layers: dict[str, Entry] = {}
    failure: str = ""  # why a kit's run has no outputs


class StoredTimes(pydantic.BaseModel, defer_build=True):
    """What a kit has timed on the first batch.

    Attributes:
        ms: The first call, and then the timed ones.
        clock: What they were measured with.
        tf32: Whether the runtime could use TF32, if it ran on a GPU.
        layers: The JSON of TensorRT's engine inspector, or the same for ONNX Runtime's nodes.
        layer_ms: Each layer's mean.
        precisions: The type that each node of the graph computes in.
    """

    ms: list[pydantic.NonNegativeFloat] = pydantic.Field(min_length=2)
    clock: str
    tf32: bool | None = None
    layers: str = '{"Layers": []}'
    layer_ms: dict[str, float] = {}
    precisions: dict[str, str] = {}

    def read(self) -> Times:
        """Return them as a runner would."""
        layers = with_times(inspected_layers(self.layers, self.precisions), self.layer_ms)
        return Times(self.ms[0], tuple(self.ms[1:]), self.clock, layers)


class Index(pydantic.BaseModel, defer_build=True):
    """The archive's table of contents: which runner ran, and on which batches."""

    format: str
    version: int
    label: str = ""
    dtypes: list[str] = []
    random_outputs: list[str] = []
    former_names: dict[str, str] = {}
    processing: str = ""
    allowed_error: float | None = None
    runs: list[StoredRun] = []
    times: StoredTimes | None = None


def saved_run_output(path: Path) -> Output:
    """Describe a file of saved outputs that is to be written."""
    return Output(path, _objection)


def _objection(path: Path) -> str | None:
    index = b""
    outcome = f"{path} is not taken for saved outputs."
    with ignoring(KeyError, zipfile.BadZipFile, zlib.error, outcome=outcome), zipfile.ZipFile(path) as archive:
        index = archive.open(_INDEX).read(_MOST_INDEX_BYTES)
    return FORMAT.objection_to(index)


class RunWriter:
    """Writes a file of saved outputs, one array at a time."""

    def __init__(self, path: Path) -> None:
        self.archive = zipfile.ZipFile(path, "w")

    def add(self, array: Array, roles: Sequence[Role] = ()) -> Entry:
        """Store an array."""
        entry = Entry(file=f"{len(self.archive.filelist)}.npy", roles=list(roles))
        if array.dtype == ml_dtypes.bfloat16:
            entry.dtype = "bfloat16"
            array = array.astype(np.float32)
        elif array.dtype == object:
            array = array.astype(str)
        with self.archive.open(entry.file, "w", force_zip64=True) as file:
            np.lib.format.write_array(file, array, allow_pickle=False)
        return entry

    def add_all(self, arrays: Arrays) -> dict[str, Entry]:
        """Store some arrays by name."""
        return {name: self.add(array) for name, array in arrays.items()}

    def finish(self, index: Index) -> None:
        """Write the index."""
        self.archive.writestr(_INDEX, index.model_dump_json(indent=1, exclude_defaults=True))


class RunReader:
    """Reads a file of saved outputs, each array only when it is needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        finish_saves(path.parent)
        refuse_lfs_pointer(path)
        with self._reading():
            self._archive = zipfile.ZipFile(path)

    def index(self) -> Index:
        """Read the index."""
        if _INDEX not in self._archive.namelist():
            raise LoadError(
                f"{self.path.name} holds no saved outputs; wb.save_outputs writes such files.", code="wrong-file-kind"
            )
        with self._reading():
            if self._archive.getinfo(_INDEX).file_size > _MOST_INDEX_BYTES:
                raise ValueError(f"its index is past the limit of {_MOST_INDEX_BYTES:,} bytes")
            index = FORMAT.read(self._archive.read(_INDEX), Index, self.path.name)
            if not index.runs:
                raise ValueError("its index lists no runs")
            return index

    def times(self, index: Index) -> Times | None:
        """Read the times, if there are any."""
        with self._reading():
            return index.times.read() if index.times else None

    def read(self, entry: Entry) -> Array:
        """Read an array."""
        with self._reading(), self._archive.open(entry.file) as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
        if entry.dtype:
            return array.astype(ml_dtypes.bfloat16, copy=False)
        if array.dtype.kind == "U":
            return array.astype(object)
        return array

    def read_all(self, entries: dict[str, Entry]) -> dict[str, Array]:
        """Read some arrays by name."""
        return {name: self.read(entry) for name, entry in entries.items()}

    def close(self) -> None:
        """Close the file."""
        self._archive.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LoadError(f"Can't read {self.path}: {error.strerror or error}.", code="unreadable-file") from error
        except (ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise LoadError(
                f"{self.path.name} is damaged, or holds no saved outputs: {first_line(error)}.", code="damaged-file"
            ) from error


class StoredLayers(Layers):
    """The tensors of one run in a file of saved outputs."""

    def __init__(self, reader: RunReader, run: StoredRun) -> None:
        self._reader = reader
        self._entries = run.layers | run.outputs
        self.roles = {name: entry.roles for name, entry in run.layers.items() if entry.roles}
        self.outputs = reader.read_all(run.outputs)

    @property
    def names(self) -> Sequence[str]:
        return list(self._entries)

    def stream(self) -> Iterator[tuple[str, Array]]:
        return ((name, self._reader.read(entry)) for name, entry in self._entries.items())

    def in_order(self, names: Sequence[str]) -> Iterator[Array | None]:
        return (self._reader.read(self._entries[name]) if name in self._entries else None for name in names)
