"""The forms that the argument ``inputs`` takes. Each becomes a stream of batches, which have not been checked yet."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workbench.errors import InputError, listing
from workbench.files import StrPath, as_path
from workbench.inputs import array_files, images
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array
from workbench.sampling import media
from workbench.sampling.media import Sample
from workbench.sampling.target import Target

_ARRAYS, _TEXT = (".npz", ".npy"), (".txt",)
_MAKERS = {images.SUFFIXES: media.picture_batches, media.SOUND_SUFFIXES: media.sound_batches, _TEXT: media.text_batches}
_KINDS = (_ARRAYS, *_MAKERS)  # a folder is read for the first of these that it has
_LABEL_KEYS = ("labels", "label")
_FORMS = (
    "inputs must be a dict of arrays by input name, a .npz file of them, or a list or a folder of those; pictures, "
    "sounds or lines of text; or an iterable of batches, such as a DataLoader."
)


def raw_batches(inputs: Any, target: Target) -> Iterator[Batch]:
    """Yield each batch. Its label is the name of its file, if it has one of its own."""
    is_one = isinstance(inputs, Mapping | str | os.PathLike | Image.Image) or _is_array(inputs)
    if not (is_one or isinstance(inputs, Iterable)):
        raise InputError(_FORMS, code="bad-inputs")
    if not (is_one or isinstance(inputs, list | tuple)):
        return _in_fixed_batches((_from_item(item, target) for item in inputs), target)
    items = [inputs] if is_one else inputs
    if not is_one and items and all(isinstance(item, str) and not _is_path(item) for item in items):
        return _filling(media.text_batches([Sample(line) for line in items if line.strip()], target), target)
    if items and all(isinstance(item, Image.Image) for item in items):
        return _filling(media.picture_batches(list(map(Sample, items)), target), target)
    return _from_list(items, target)


def input_files(given: StrPath) -> list[Path]:
    """Return the file itself, or a folder's files of one kind. Without any, those of its subfolders, one a class."""
    path = as_path(given)
    if not path.is_dir():
        return [path]
    own = _visible(path)
    inner = [file for folder in own if folder.is_dir() for file in _visible(folder)]
    for files, suffixes in itertools.chain(
        itertools.product([own], _KINDS[:-1]), itertools.product([inner], _KINDS[1:]), [(own, _TEXT)]
    ):
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return found
    raise InputError(
        f"The folder {path} has no .npz or .npy files, and no pictures, sounds or text.", code="empty-folder"
    )


def as_array(value: Any) -> Array:
    """Make an array of a tensor, or of numbers."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _visible(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if not file.name.startswith("."))


def _is_array(item: object) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype")


def _is_path(text: str) -> bool:
    return text.lower().endswith(sum(_KINDS, array_files.SUFFIXES)) or (bool(text) and os.path.isdir(text))  # noqa: PTH112


def _from_list(items: Sequence[Any], target: Target) -> Iterator[Batch]:
    for are_paths, group in itertools.groupby(items, lambda item: isinstance(item, str | os.PathLike)):
        if are_paths:
            yield from _from_files([sample for item in group for sample in _labelled_files(as_path(item))], target)
        else:
            yield from (_from_item(item, target) for item in group)


def _from_files(samples: Sequence[Sample], target: Target) -> Iterator[Batch]:
    for kind, group in itertools.groupby(samples, lambda sample: _kind_of(sample.content)):
        alike = list(group)
        if kind == _ARRAYS:
            yield from (_from_arrays(sample.content, target) for sample in alike)
        else:
            yield from _filling(_MAKERS[kind](_lines_as_samples(alike) if kind == _TEXT else alike, target), target)


def _kind_of(path: Path) -> tuple[str, ...]:
    return next((kind for kind in _KINDS if path.suffix.lower() in kind), _ARRAYS)


def _labelled_files(path: Path) -> list[Sample]:
    """A subfolder is a class: the one of its number, or else that of its place among the sorted names."""
    files = input_files(path)
    if files[0] == path or files[0].parent == path:
        return list(map(Sample, files))
    names = [folder.name for folder in _visible(path) if folder.is_dir()]
    are_numbers = all(name.isdecimal() for name in names)
    labels = {name: int(name) if are_numbers else place for place, name in enumerate(names)}
    # Taking the classes in turn makes each part of the batches a fair sample.
    turns: Counter[Path] = Counter()
    ranked = []
    for file in files:
        turns[file.parent] += 1
        ranked.append((turns[file.parent], file))
    return [Sample(file, labels[file.parent.name]) for _, file in sorted(ranked)]


def lines_in(path: Path) -> list[str]:
    """Read the lines of a text file that are not blank."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.", code="unreadable-file") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text; save it with that encoding.", code="damaged-file") from error
    return [line.strip() for line in lines if line.strip()]


def _lines_as_samples(files: Iterable[Sample]) -> list[Sample]:
    return [Sample(line, label) for path, label in files for line in lines_in(path)]


def _from_arrays(path: Path, target: Target) -> Batch:
    arrays = array_files.read_arrays(path)
    if not isinstance(arrays, dict) and len(target.inputs) != 1:
        message = f"{path.name} holds one array, and the inputs are {listing(target.inputs)}; use a .npz file."
        raise InputError(message, code="bad-inputs")
    return dataclasses.replace(_from_item(arrays, target), label=path.name)


def _from_item(item: Any, target: Target) -> Batch:
    """Read a dict, or the inputs in their order. Either may be followed by labels."""
    if isinstance(item, Batch):
        return item
    parts = list(item) if isinstance(item, list | tuple) else [item]
    if parts and isinstance(parts[0], Mapping):
        given, rest = dict(parts[0]), parts[1:]
    else:
        given, rest = dict(zip(target.inputs, parts, strict=False)), parts[len(target.inputs) :]
        if (
            not parts
            or len(rest) > 1
            or not all(_is_array(part) or isinstance(part, Image.Image) for part in given.values())
        ):
            raise InputError(_FORMS, code="bad-inputs")
    rest += [given.pop(key) for key in _LABEL_KEYS if key in given and key not in target.names]
    arrays = {name: _value_of(name, value, target) for name, value in given.items()}
    labels = rest[0] if rest and (_is_array(rest[0]) or isinstance(rest[0], int | list)) else None
    return Batch("", arrays, labels=None if labels is None else as_array(labels))


def _value_of(name: str, value: Any, target: Target) -> Array:
    is_file = isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in images.SUFFIXES
    if name in target.inputs and (is_file or isinstance(value, Image.Image)) and "str" not in target.inputs[name].dtype:
        return media.read_picture(as_path(value) if is_file else value, name, target)
    return as_array(value)


def _filling(batches: Iterator[Batch], target: Target) -> Iterator[Batch]:
    """Leave out a last batch that is too small for a fixed batch size, unless it is the only one."""
    size, is_first = target.fixed_batch, True
    for batch in batches:
        if is_first or size is None or _rows(batch) == size:
            yield batch
        is_first = False


def _in_fixed_batches(batches: Iterator[Batch], target: Target) -> Iterator[Batch]:
    """Regroup a loader's batches to the size that the graph has. Fewer samples than that are left over at the end."""
    size = target.fixed_batch
    waiting: list[Batch] = []
    for batch in batches:
        rows = _rows(batch)
        if size is None or rows is None or (rows == size and not waiting) or not _has_ranks(batch, target):
            yield batch
            continue
        for row in range(rows):
            arrays = {name: array[row : row + 1] for name, array in batch.arrays.items()}
            waiting.append(
                Batch(
                    "", arrays, labels=None if batch.labels is None else batch.labels.reshape(rows, -1)[row : row + 1]
                )
            )
            if len(waiting) == size:
                yield _joined(waiting)
                waiting = []


def _rows(batch: Batch) -> int | None:
    sizes = {len(array) if array.ndim else None for array in batch.arrays.values()}
    return sizes.pop() if len(sizes) == 1 else None


def _has_ranks(batch: Batch, target: Target) -> bool:
    return all(len(item.shape or ()) == np.ndim(batch.arrays.get(name, 0)) for name, item in target.inputs.items())


def _joined(batches: Sequence[Batch]) -> Batch:
    try:
        arrays = {name: np.concatenate([batch.arrays[name] for batch in batches]) for name in batches[0].arrays}
    except (ValueError, KeyError) as error:
        message = f"The graph takes batches of {len(batches)}, and these inputs differ too much to be regrouped."
        raise InputError(message, code="bad-inputs") from error
    labels = [batch.labels for batch in batches if batch.labels is not None]
    return Batch("", arrays, labels=np.concatenate(labels) if len(labels) == len(batches) else None)
