"""Reading the inputs that a user gives, and fitting a batch to a runner's names and types."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workbench.errors import InputError, RunError, listing, suggest
from workbench.files import StrPath, as_path
from workbench.graphs.processing.pictures import swapped_colours, to_layout
from workbench.graphs.processing.record import read_steps
from workbench.graphs.processing.steps import Picture
from workbench.inputs import images
from workbench.inputs.array_files import read_arrays
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo, format_shape, is_float, is_number_type
from workbench.runners.runner import Runner, facts_of

_OneBatch = Mapping[str, Any] | StrPath
GivenInputs = _OneBatch | Sequence[_OneBatch]


def given_batches(
    inputs: GivenInputs, reference: Runner, candidate: Runner, aliases: Mapping[str, str] | None = None
) -> list[Batch]:
    """Read the ``inputs`` argument as batches that fit the reference, or raise InputError.

    ``aliases`` has the reference's name for each other name that an input may be given by.
    """
    sources = _batch_sources(inputs)
    batches = []
    for number, source in enumerate(sources, start=1):
        label = "your inputs" if len(sources) == 1 else f"batch {number} of your inputs"
        label = source.name if isinstance(source, Path) and _is_only_picture_named(source, sources) else label
        arrays = _read_batch(source, reference) if isinstance(source, Path) else source
        arrays = {(aliases or {}).get(name, name): array for name, array in arrays.items()}
        try:
            batches.append(Batch(label, checked_arrays(_with_pictures_read(arrays, reference), reference, candidate)))
        except InputError as error:
            if len(sources) == 1:
                raise
            which = source.name if isinstance(source, Path) else f"Batch {number}"
            raise InputError(f"{which}: {error}", code=error.findings[0].code) from error
    return batches


def input_files(given: StrPath) -> list[Path]:
    """Return the file itself, or the .npz and .npy files in a folder, or else its pictures."""
    path = as_path(given)
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    found = [file for file in files if file.suffix.lower() in (".npz", ".npy")]
    found = found or [file for file in files if file.suffix.lower() in images.SUFFIXES]
    if not found:
        raise InputError(f"The folder {path} has no .npz or .npy files, and no pictures.", code="empty-folder")
    return found


def checked_arrays(batch: Mapping[str, Any], reference: Runner, candidate: Runner) -> Arrays:
    """Check a batch's names and shapes against the reference's inputs, and convert it to their types."""
    known = {*facts_of(reference).input_names, *facts_of(candidate).input_names}
    for name in batch:
        if name not in known:
            raise InputError(f"No input is named {name!r}. {suggest(str(name), sorted(known))}", code="unknown-name")
    missing = [tensor.name for tensor in reference.inputs if tensor.name not in batch]
    if missing:
        raise InputError(f"inputs lacks {listing(missing)}.", code="bad-inputs")
    arrays = {name: _as_array(value) for name, value in batch.items()}
    for tensor in reference.inputs:
        arrays[tensor.name] = _checked_array(arrays[tensor.name], tensor)
    return arrays


def inputs_for(candidate: Runner, batch: Batch, names: Mapping[str, str]) -> Arrays:
    """Convert a batch of the reference to the candidate's names and types. ``names`` maps its names to the batch's."""
    inputs = dict(batch.renamed(names).arrays)
    missing = [tensor.name for tensor in candidate.inputs if tensor.name not in inputs]
    if missing:
        raise RunError(
            f"the candidate needs {listing(missing)}, and the reference's inputs are {listing(inputs)}.",
            code="bad-inputs",
        )
    for tensor in candidate.inputs:
        array = inputs[tensor.name]
        if tensor.dtype != array.dtype.name and is_number_type(tensor.dtype):
            with np.errstate(all="ignore"):
                inputs[tensor.name] = array.astype(tensor.dtype)
    return inputs


def _batch_sources(inputs: GivenInputs) -> list[Mapping[str, Any] | Path]:
    """Return one dict or file for each batch."""
    kinds = (Mapping, str, os.PathLike)
    given = [inputs] if isinstance(inputs, kinds) else inputs
    if not isinstance(given, Sequence) or not given or not all(isinstance(item, kinds) for item in given):
        raise InputError(
            "inputs must be a dict of arrays by input name, a .npz file of them, or a list or a folder of those.",
            code="bad-inputs",
        )
    sources: list[Mapping[str, Any] | Path] = []
    for item in given:
        if isinstance(item, Mapping):
            sources.append(item)
        else:
            sources.extend(input_files(item))
    return sources


def _read_batch(path: Path, runner: Runner) -> Mapping[str, Any]:
    if path.suffix.lower() in images.SUFFIXES:
        return {tensor.name: path for tensor in runner.inputs[:1]}
    arrays = read_arrays(path)
    if isinstance(arrays, dict):
        return arrays
    names = [tensor.name for tensor in runner.inputs]
    if len(names) != 1:
        raise InputError(
            f"{path.name} holds one array, and the inputs are {listing(names)}; use a .npz file.", code="bad-inputs"
        )
    return {names[0]: arrays}


def _is_only_picture_named(path: Path, sources: Sequence[object]) -> bool:
    is_picture = path.suffix.lower() in images.SUFFIXES
    return is_picture and sum(isinstance(other, Path) and other.name == path.name for other in sources) == 1


def _read_picture(picture: Path | Image.Image, name: str, runner: Runner) -> Array:
    """Only a graph that prepares its pictures says what to make of one."""
    steps = (step for step in read_steps(facts_of(runner).processing) if isinstance(step, Picture))
    step = next((step for step in steps if step.gives[0] == name), None)
    tensor = next((tensor for tensor in runner.inputs if tensor.name == name), None)
    if step is None or tensor is None:
        message = f"A picture fits only an input that the edit PrepareImage has made. For {name}, give an array."
        raise InputError(message, code="bad-inputs")
    channels = tensor.shape and tensor.shape[step.layout.index("C")]
    prepare = images.plain(channels if isinstance(channels, int) else 3)
    values = images.read_images(picture, prepare) if isinstance(picture, Path) else prepare(picture)[None]
    pixels = (255 * values).round().astype(np.uint8).transpose(0, 2, 3, 1)
    return to_layout(swapped_colours(pixels) if step.bgr else pixels, step.layout)


def _with_pictures_read(arrays: Mapping[str, Any], runner: Runner) -> dict[str, Any]:
    read = dict(arrays)
    for name, value in arrays.items():
        if isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in images.SUFFIXES:
            read[name] = _read_picture(as_path(value), name, runner)
        elif isinstance(value, Image.Image):
            read[name] = _read_picture(value, name, runner)
    return read


def _checked_array(array: Array, tensor: TensorInfo) -> Array:
    if not tensor.accepts(array.shape):
        raise InputError(
            f"An array of shape {format_shape(array.shape)} doesn't fit the input {tensor}.", code="bad-inputs"
        )
    is_numeric = is_float(array) or array.dtype.kind in "iub"
    if array.dtype.name == tensor.dtype or not is_numeric:
        return array
    converted = array.astype(tensor.dtype)
    if "float" not in tensor.dtype and (converted != array).any():
        raise InputError(
            f"The input {tensor} can't hold the {array.dtype.name} values that were given.", code="bad-inputs"
        )
    return converted


def _as_array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
