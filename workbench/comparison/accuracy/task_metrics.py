"""The built-in metrics. Each scores every sample of a batch from 0 to 1, and more is better."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.comparison.items.detections import PairedBoxes, paired_boxes
from workbench.errors import InputError, listing
from workbench.graphs.processing.steps import Table
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, format_shape, is_float


@dataclass(frozen=True)
class Case:
    """A ``batch``, the ``expected`` and the ``actual`` outputs, their ``tables``, and the ``output`` that was named."""

    batch: Batch
    expected: Arrays
    actual: Arrays
    tables: Sequence[Table]
    output: str | None

    def sides(self, what: str, suits: Callable[[Array], object]) -> tuple[Array, Array]:
        """Return both sides of the output that was named, or else of the first that suits."""
        names = [name for name, array in self.expected.items() if suits(array) and self.output in (None, name)]
        if not names:
            shapes = listing(f"{name} {format_shape(array.shape)}" for name, array in self.expected.items())
            raise InputError(f"This metric needs an output with {what}, and there are {shapes}.", code="bad-option")
        return self.expected[names[0]], self.actual[names[0]]

    @property
    def pictures(self) -> list[PairedBoxes]:
        """The detections of both sides, paired."""
        paired = paired_boxes(self.tables, self.batch, self.expected, self.actual)
        return [item for item in paired if self.output is None or self.output in item.outputs]


class Scores(NamedTuple):
    """The scores of some samples, for the ``reference`` and for the ``candidate``."""

    reference: Array
    candidate: Array


def _agreement(scores: Array) -> Scores:
    return Scores(np.ones(scores.size), scores.ravel())


def _has_classes(array: Array) -> bool:
    return array.dtype.kind in "iu" or (is_float(array) and array.ndim > 0 and array.shape[_class_axis(array)] > 1)


def _class_axis(array: Array) -> int:
    return 1 if array.ndim > 3 else -1


def _best(array: Array) -> Array:
    """Return the best class of each sample. Scores with a NaN have none."""
    if not is_float(array):
        return array
    values, axis = array.astype(np.float32), _class_axis(array)
    return np.where(np.isnan(values).any(axis), -1, values.argmax(axis))


def top_1(case: Case) -> Scores:
    """Whether both sides choose the same class."""
    expected, actual = map(_best, case.sides("scores of classes", _has_classes))
    return _agreement(expected == actual)


def accuracy(case: Case) -> Scores:
    """Whether each side chooses the labelled class. Negative labels are left out."""
    labels, (scores, other) = labels_of(case.batch), case.sides("scores of classes", _has_classes)
    sides = _best(scores), _best(other)
    if labels.size != sides[0].size or labels.dtype.kind not in "iub":
        message = (
            f"The labels of {case.batch.label} are {labels.dtype.name} {format_shape(labels.shape)}, and accuracy "
            f"needs whole numbers of the shape {format_shape(sides[0].shape)}."
        )
        raise InputError(message, code="bad-inputs")
    if is_float(scores) and labels.max(initial=0) >= (classes := scores.shape[_class_axis(scores)]):
        message = f"A label in {case.batch.label} is {labels.max()}, and the model's classes are 0 to {classes - 1}."
        raise InputError(message, code="bad-inputs")
    return Scores(*((side.ravel() == labels.ravel())[labels.ravel() >= 0] for side in sides))


def labels_of(batch: Batch) -> Array:
    """Return a batch's labels, or raise InputError."""
    if batch.labels is None:
        message = (
            f"This metric needs labels, and there are none in {batch.label}. Give pairs of inputs and labels, a key "
            "named labels, or a folder with a subfolder for each class."
        )
        raise InputError(message, code="bad-inputs")
    return batch.labels


def cosine(case: Case) -> Scores:
    """The cosine between both sides' vectors: those on the last axis, or whole maps."""
    sides = case.sides("vectors", lambda array: is_float(array) and array.ndim and array.size)
    first, second = (
        side.astype(np.float64).reshape((len(side), -1) if side.ndim > 3 else (-1, side.shape[-1])) for side in sides
    )
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    is_same = (first == second).all(1).astype(np.float64)  # for vectors of zeros
    return _agreement(np.divide((first * second).sum(1), norms, out=is_same, where=norms != 0))


def mask_iou(case: Case) -> Scores:
    """The intersection over union of each detection's masks, or each picture's mean of that over its classes."""
    pictures = case.pictures
    if pictures:
        pairs = [(one.mask, other.mask) for item in pictures for one, other, _ in item.pairs]
        if any(one is None for one, _ in pairs):
            raise InputError("These detections have no masks; use the metric detections.", code="bad-option")
        paired = [_overlap(np.asarray(one) > 0.5, np.asarray(other) > 0.5) for one, other in pairs]
        return _agreement(np.array([*paired, *[0] * _unpaired(pictures)], np.float64))
    sides = case.sides("masks", lambda array: array.ndim > 2)
    if is_float(sides[0]) and (sides[0].ndim == 3 or sides[0].shape[1] == 1):
        threshold = 0.5 if 0 <= sides[0].min() <= sides[0].max() <= 1 else 0  # probabilities, or logits
        return _agreement(np.array(list(map(_overlap, sides[0] > threshold, sides[1] > threshold))))
    return _agreement(np.array(list(map(_mean_overlap, _best(sides[0]), _best(sides[1])))))


def _overlap(first: Array, second: Array) -> float:
    union = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / union if union else 1.0


def _mean_overlap(first: Array, second: Array) -> float:
    return float(np.mean([_overlap(first == label, second == label) for label in np.union1d(first, second)]))


def detections(case: Case) -> Scores:
    """Whether each detection of either side has a partner on the other."""
    pictures = case.pictures
    if not pictures:
        message = "No output holds boxes. Decode a raw head with the edit DecodeBoxes first."
        raise InputError(message, code="bad-option")
    return _agreement(np.repeat([1.0, 0.0], [sum(len(item.pairs) for item in pictures), _unpaired(pictures)]))


def _unpaired(pictures: Sequence[PairedBoxes]) -> int:
    return sum(len(item.missed) + len(item.extra) for item in pictures)


# By name, each with what people call it.
METRICS: dict[str, tuple[str, Callable[[Case], Scores]]] = {
    "top1": ("top-1 agreement", top_1),
    "accuracy": ("accuracy", accuracy),
    "cosine": ("cosine", cosine),
    "mask_iou": ("mask IoU", mask_iou),
    "detections": ("detection agreement", detections),
}
