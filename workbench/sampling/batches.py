"""Reading the inputs that a user gives, and fitting a batch to a runner's names and types."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.errors import InputError, RunError, listing, suggest
from workbench.files import StrPath
from workbench.inputs import array_files
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo, format_shape, is_float, is_number_type
from workbench.runners.runner import Runner, facts_of
from workbench.sampling.sources import as_array, raw_batches
from workbench.sampling.target import Target

GivenInputs = Mapping[str, Any] | StrPath | Iterable[Any]

_MOST_BATCHES = 100_000  # an iterable may never end


def given_batches(
    inputs: GivenInputs, reference: Runner, candidate: Runner, aliases: Mapping[str, str] | None = None
) -> list[Batch]:
    """Read the ``inputs`` argument as batches that fit the reference, or raise InputError.

    ``aliases`` has the reference's name for each other name that an input may be given by.
    """
    return list(stream_batches(inputs, reference, candidate, aliases))


def stream_batches(
    inputs: GivenInputs, reference: Runner, candidate: Runner, aliases: Mapping[str, str] | None = None
) -> Iterator[Batch]:
    """Do as `given_batches`, one batch at a time."""
    raw = raw_batches(inputs, Target(reference, candidate))
    first = list(itertools.islice(raw, 2))
    if not first:
        raise InputError("inputs has no batch. If it is a generator, it may be used up.", code="bad-inputs")
    is_alone, labels = len(first) == 1, set[str]()
    for number, batch in enumerate(itertools.chain(first, raw), 1):
        if number > _MOST_BATCHES:
            raise InputError(f"inputs has more than the limit of {_MOST_BATCHES:,} batches.", code="past-limit")
        renamed = {(aliases or {}).get(name, name): array for name, array in batch.arrays.items()}
        try:
            arrays = checked_arrays(renamed, reference, candidate)
        except InputError as error:
            if is_alone:
                raise
            raise InputError(f"{batch.label or f'Batch {number}'}: {error}", code=error.findings[0].code) from error
        label = batch.label
        if not label or label in labels or label.lower().endswith(array_files.SUFFIXES):
            label = "your inputs" if is_alone else f"batch {number} of your inputs"
        labels.add(label)
        yield Batch(label, arrays, labels=batch.labels)


def rereadable(inputs: GivenInputs | None) -> GivenInputs | None:
    """Return inputs that can be read twice. A generator's batches are kept, to be regrouped as a loader's are."""
    return collections.deque(itertools.islice(inputs, _MOST_BATCHES + 1)) if isinstance(inputs, Iterator) else inputs


def checked_arrays(batch: Mapping[str, Any], reference: Runner, candidate: Runner) -> Arrays:
    """Check a batch's names and shapes against the reference's inputs, and convert it to their types."""
    known = {*facts_of(reference).input_names, *facts_of(candidate).input_names}
    for name in batch:
        if name not in known:
            raise InputError(f"No input is named {name!r}. {suggest(str(name), sorted(known))}", code="unknown-name")
    missing = [tensor.name for tensor in reference.inputs if tensor.name not in batch]
    if missing:
        raise InputError(f"inputs lacks {listing(missing)}.", code="bad-inputs")
    arrays = {name: as_array(value) for name, value in batch.items()}
    for tensor in reference.inputs:
        arrays[tensor.name] = checked_array(arrays[tensor.name], tensor)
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


def checked_array(array: Array, tensor: TensorInfo) -> Array:
    """Convert an array to an input's type, or raise InputError if it doesn't fit."""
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
