"""The inputs on which runners are held against each other: a person's own, or ones that suit all sides."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import InputError, RunError, listing, suggest
from workbench.files import StrPath
from workbench.inputs.array_files import read_arrays
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, format_shape, is_float, is_number_type
from workbench.runners.runner import Runner, aliases
from workbench.sampling.variations import stretched_to

_OneBatch = Mapping[str, Any] | StrPath
GivenInputs = _OneBatch | Sequence[_OneBatch]


def guesses(reference: Runner, candidate: Runner, inputs: GivenInputs | None) -> Iterator[list[Batch]]:
    """Yield the batches to use, and then others for the case that the reference runs none of them."""
    if inputs is not None:
        yield _given_batches(inputs, reference, candidate)
        return
    yield _default_batches(reference, candidate)
    if not candidate._has_own_inputs:
        yield from reference._other_guesses()


def _default_batches(reference: Runner, candidate: Runner) -> list[Batch]:
    names = aliases(reference._former_names(), candidate._former_names())
    if reference._has_own_inputs:
        return reference._checked_on()
    known = [batch.renamed(names) for batch in candidate._checked_on()] or reference._checked_on()
    if candidate._has_own_inputs:
        return [Batch(batch.label, _fitted(batch.arrays, [reference, candidate])) for batch in known]
    batches = [batch for batch in known if _suits(batch, reference)]
    batches = batches or reference._make_up_inputs() or [batch.renamed(names) for batch in candidate._make_up_inputs()]
    theirs = aliases(candidate._former_names(), reference._former_names())
    inputs = [dataclasses.replace(item, name=theirs.get(item.name, item.name)) for item in candidate.inputs]
    if any(batch.fits(inputs) for batch in batches):
        return batches
    # The candidate's axes were fixed at other sizes than these.
    fitted = [Batch(batch.label, stretched_to(batch.arrays, inputs)) for batch in batches[:3]]
    return [batch for batch in fitted if batch.fits(reference.inputs)] or batches


def _suits(batch: Batch, runner: Runner) -> bool:
    return batch.fits(runner.inputs) and all(batch.arrays[item.name].dtype.name == item.dtype for item in runner.inputs)


def _given_batches(inputs: GivenInputs, *runners: Runner) -> list[Batch]:
    kinds = (Mapping, str, os.PathLike)
    given = [inputs] if isinstance(inputs, kinds) else inputs
    if not isinstance(given, Sequence) or not given or not all(isinstance(batch, kinds) for batch in given):
        raise InputError(
            "inputs must be a dict of arrays by input name, a .npz file of them, or a list or a folder of those.",
            code="bad-inputs",
        )
    given = [file for batch in given for file in ([batch] if isinstance(batch, Mapping) else input_files(batch))]
    batches = []
    for index, batch in enumerate(given):
        label = f"batch {index + 1} of " * (len(given) > 1) + "your inputs"
        arrays = batch if isinstance(batch, Mapping) else _from_file(Path(batch), runners[0])
        try:
            batches.append(Batch(label, _fitted(arrays, runners)))
        except InputError as error:
            if len(given) == 1:
                raise
            which = f"Batch {index + 1}" if isinstance(batch, Mapping) else Path(batch).name
            raise InputError(f"{which}: {error}", code=error.findings[0].code) from error
    return batches


def inputs_for(candidate: Runner, batch: Batch, names: Mapping[str, str]) -> Arrays:
    """Give the reference's inputs the candidate's names and types."""
    inputs = dict(batch.renamed(names).arrays)
    if missing := [tensor.name for tensor in candidate.inputs if tensor.name not in inputs]:
        raise RunError(
            f"the candidate needs {listing(missing)}, and the reference's inputs are {listing(inputs)}.",
            code="bad-inputs",
        )
    for tensor in candidate.inputs:
        if tensor.dtype != (array := inputs[tensor.name]).dtype.name and is_number_type(tensor.dtype):
            with np.errstate(all="ignore"):
                inputs[tensor.name] = array.astype(tensor.dtype)
    return inputs


def input_files(given: StrPath) -> list[Path]:
    """Give a file, or a folder's files of arrays."""
    if not (path := Path(given).expanduser()).is_dir():
        return [path]
    files = (file for file in path.iterdir() if file.suffix.lower() in (".npz", ".npy"))
    if not (found := sorted(file for file in files if not file.name.startswith("."))):
        raise InputError(f"The folder {path} has no .npz or .npy files.", code="empty-folder")
    return found


def _from_file(path: Path, runner: Runner) -> Arrays:
    if isinstance(arrays := read_arrays(path), dict):
        return arrays
    if len(names := [tensor.name for tensor in runner.inputs]) != 1:
        raise InputError(
            f"{path.name} holds one array, and the inputs are {listing(names)}; use a .npz file.", code="bad-inputs"
        )
    return {names[0]: arrays}


def _fitted(batch: Mapping[str, Any], runners: Sequence[Runner]) -> Arrays:
    """Check a batch against the reference's inputs, and give it their types."""
    known = sorted(name for runner in runners for name in runner._accepted_names())
    for name in batch.keys() - set(known):
        raise InputError(f"No input is named {name!r}. {suggest(str(name), dict.fromkeys(known))}", code="unknown-name")
    if missing := [tensor.name for tensor in runners[0].inputs if tensor.name not in batch]:
        raise InputError(f"inputs lacks {listing(missing)}.", code="bad-inputs")
    arrays = {name: _as_array(value) for name, value in batch.items()}
    for tensor in runners[0].inputs:
        array = arrays[tensor.name]
        if not tensor.accepts(array.shape):
            raise InputError(
                f"An array of shape {format_shape(array.shape)} doesn't fit the input {tensor}.", code="bad-inputs"
            )
        if array.dtype.name != tensor.dtype and (is_float(array) or array.dtype.kind in "iub"):
            arrays[tensor.name] = array.astype(tensor.dtype)
            if "float" not in tensor.dtype and (arrays[tensor.name] != array).any():
                raise InputError(
                    f"The input {tensor} can't hold the {array.dtype.name} values that were given.", code="bad-inputs"
                )
    return arrays


def _as_array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
