"""Variations of a model's example inputs. They reveal a graph that is right only for the example itself."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from workbench.inputs.tensors import Array, Arrays, TensorInfo, is_float

_LENGTHS = re.compile(r"(^|[_\W])(len|lens|lengths?)$", re.I)
_ROWS_BEYOND_CHANCE = 6  # fewer rows are taken for boxes only if their values look like pixels


def is_mask_name(name: str) -> bool:
    """Return whether an input's name suggests that it is a mask."""
    return "mask" in name.lower()


def padding_mask(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Make a mask whose rows are ones, and then zeros for up to half their length."""
    length = shape[-1]
    padding = rng.integers(min(1, length // 2), length // 2, (*shape[:-1], 1), endpoint=True)
    return np.asarray(np.arange(length) < length - padding)


def fresh(example: Arrays, seed: int, shapes: Mapping[str, tuple[int, ...]] | None = None) -> dict[str, Array]:
    """Draw new values in the range of the example's, for its shapes or for others."""
    rng = np.random.default_rng(seed)
    drawn = {
        name: _as_boxes(_like(name, array, (shapes or {}).get(name, array.shape), rng), array)
        for name, array in example.items()
    }
    batch_sizes = [len(array) for array in drawn.values() if array.ndim == 4]
    for name, regions in drawn.items():
        if _are_regions(example[name]):  # PyTorch reads past the batch without a word
            last = min([example[name][:, 0].max(), *(size - 1 for size in batch_sizes)])
            regions[:, 0] = rng.integers(0, max(last, 0), len(regions), endpoint=True)
    return drawn


def stretched(example: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    """Repeat or cut the example's own values to fill other shapes."""
    arrays = dict(example)
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            array = arrays[name]
            if array.size == 0:
                arrays[name] = np.zeros(shape, array.dtype)
            elif size != array.shape[axis]:
                arrays[name] = array.take(np.arange(size), axis, mode="wrap")
    return arrays


def stretched_to(example: Arrays, inputs: Iterable[TensorInfo]) -> dict[str, Array]:
    """Repeat or cut the example's values to the sizes that some inputs have fixed."""
    shapes = {}
    for item in inputs:
        array = example.get(item.name)
        if array is None or item.shape is None or len(item.shape) != array.ndim:
            continue
        sizes = zip(item.shape, array.shape, strict=True)
        shapes[item.name] = tuple(fixed if isinstance(fixed, int) else size for fixed, size in sizes)
    return stretched(example, shapes)


def scaled(inputs: Arrays, factor: float) -> dict[str, Array]:
    """Multiply the floating-point inputs by a factor, except masks and boxes, which would no longer be valid."""
    return {
        name: np.asarray(array * factor).astype(array.dtype) if is_float(array) and holds_signal(name, array) else array
        for name, array in inputs.items()
    }


def holds_signal(name: str, array: Array) -> bool:
    """Return whether an input holds real numbers or pixels that stay valid when they change: no mask, and no boxes."""
    has_numbers = array.size > 0 and (is_float(array) or array.dtype == np.uint8)
    return has_numbers and not is_mask_name(name) and _box_column(array) is None


def is_lengths_name(name: str) -> bool:
    """Return whether an input's name suggests that it holds the lengths of sequences."""
    return _LENGTHS.search(name) is not None


def rescaled_lengths(example: Arrays, shapes: Mapping[str, tuple[int, ...]], old: int, new: int) -> dict[str, Array]:
    """Return the inputs that hold lengths along an axis, for another size of that axis. Their order is kept."""
    rescaled = {}
    for name, array in stretched(example, shapes).items():
        given = example[name]
        if given.dtype.kind not in "iu" or given.ndim > 1 or not given.size:
            continue
        if 0 <= given.min() <= given.max() <= old and (is_lengths_name(name) or given.max() == old):
            lengths = np.asarray(-(-array.astype(np.int64) * new // old), given.dtype)
            is_descending = given.ndim == 1 and (given[:-1] >= given[1:]).all()
            rescaled[name] = np.sort(lengths)[::-1].copy() if is_descending else lengths
    return rescaled


def with_smaller_integers(example: Arrays) -> dict[str, Array]:
    """Move integers halfway to their smallest, and keep their order. Fresh ones nearly always reach the largest."""

    def lowered(name: str, array: Array) -> Array:
        if array.dtype.kind not in "iu" or not array.size or is_mask_name(name) or array.max() <= 1:
            return array
        return np.asarray(array.min() + (array - array.min()) // 2)

    return {name: lowered(name, array) for name, array in example.items()}


def wider_ids(ids: Array) -> Iterator[Array]:
    """Yield ids that are spread evenly from 0 up, over ever narrower ranges, and at last the ids themselves."""
    for factor in (8, 4, 2, 1.5, 1.2, 1):
        largest = factor * int(ids.max())
        if 1 < largest <= np.iinfo(ids.dtype).max:
            yield np.linspace(0, largest, ids.size).astype(ids.dtype).reshape(ids.shape)
    yield ids


def _as_boxes(values: Array, example: Array) -> Array:
    """Give values the example's type. Where that holds boxes as two corners, put the corners in order too."""
    array = np.array(values).astype(example.dtype)
    start = _box_column(example)
    if start is not None and array.shape[-1] == example.shape[-1]:
        first, second = (..., slice(start, start + 2)), (..., slice(start + 2, start + 4))
        array[first], array[second] = np.sort([array[first], array[second]], axis=0)
    return array


def _box_column(example: Array) -> int | None:
    """Find the column at which each row has the two corners of a box, if there is one."""
    if not is_float(example) or example.ndim < 2 or not 4 <= example.shape[-1] <= 6:
        return None
    if _are_regions(example):
        return 1
    rows = example.reshape(-1, example.shape[-1])
    if len(rows) < 2 or (len(rows) < _ROWS_BEYOND_CHANCE and (rows.min() < 0 or rows.max() < 16)):
        return None
    columns = range(example.shape[-1] - 3)
    return next((at for at in columns if (rows[:, at : at + 2] < rows[:, at + 2 : at + 4]).all()), None)


def _are_regions(example: Array) -> bool:
    """Return whether each row is an image's place in the batch and a box in that image, as ``roi_align`` takes them."""
    if not is_float(example) or example.shape[1:] != (5,) or not example.size:
        return False
    places = example[:, 0]
    return bool(places.min() == 0 and (places == places.round()).all() and (example[:, 1:3] < example[:, 3:]).all())


def _like(name: str, example: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw values of the same kind as one example array: a mask, flags, integers or real numbers."""
    if example.size == 0 or not (is_float(example) or example.dtype.kind in "iub"):
        return stretched({name: example}, {name: shape})[name]
    values = example.astype(np.float64) if is_float(example) else example
    low, high = values.min(), values.max()
    is_binary = bool(((values == 0) | (values == 1)).all())
    is_mask = is_binary and (is_mask_name(name) or example.dtype == bool)
    if is_mask and len(shape) == 2:
        # Padding is ones and then zeros, or the reverse where the mask marks what to ignore.
        mask = padding_mask(shape, rng)
        return mask if values.flat[0] or values.mean() > 0.5 else ~mask
    if is_mask or (is_binary and low != high):
        return rng.random(shape) < np.clip(values.mean(), 0.1, 0.9) if shape else np.asarray(not values)
    if not is_float(example):
        return rng.integers(low, high, shape, example.dtype, endpoint=True)
    if is_mask_name(name) or not np.isfinite(values).all():
        return np.asarray(rng.choice(values.ravel(), shape))
    if low == high:  # torch.zeros or torch.ones stood in for data
        return rng.standard_normal(shape) if low == 0 else low * rng.uniform(0.5, 1.5, shape)
    return np.asarray(np.clip(rng.normal(values.mean(), values.std(), shape), low, high))
