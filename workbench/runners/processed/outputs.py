"""Padding outputs, ranking scores, and decoding a detector's head."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graphs.processing.pictures import from_layout
from workbench.graphs.processing.steps import Boxes, Padding, Scores
from workbench.inputs.boxes import overlaps
from workbench.inputs.tensors import Array, Arrays
from workbench.runners.processed.pictures import in_picture


def padded(step: Padding, outputs: Sequence[Array]) -> list[Array]:
    """Return each output with its fixed number of rows, and then the count."""
    count = min(outputs[0].shape[step.axes[0]], step.max_items)
    fitted = [_fitted(array, axis, step.max_items) for array, axis in zip(outputs, step.axes, strict=True)]
    return [*fitted, np.array(count, np.int64)]


def _fitted(array: Array, axis: int, length: int) -> Array:
    rows = np.moveaxis(array, axis, 0)[:length]
    zeros = np.zeros((length - len(rows), *rows.shape[1:]), array.dtype)
    return np.moveaxis(np.concatenate([rows, zeros]), 0, axis)


def ranked(step: Scores, logits: Array) -> list[Array]:
    """Return the scores, the best of them with their labels, or the best label."""
    if step.argmax:
        return [np.asarray(logits.argmax(step.axis))]
    scores = _activated(logits, step.activation, step.axis).astype(logits.dtype)
    if step.top_k is None:
        return [scores]
    labels = np.argsort(-logits.astype(np.float64), step.axis, kind="stable").take(range(step.top_k), step.axis)
    return [np.take_along_axis(scores, labels, step.axis), labels]


def _activated(logits: Array, activation: str, axis: int = -1) -> Array:
    values = logits.astype(np.float64)
    if activation == "sigmoid":
        return np.asarray(0.5 + 0.5 * np.tanh(values / 2))
    if activation == "softmax":
        powers = np.exp(values - values.max(axis, keepdims=True))
        return np.asarray(powers / powers.sum(axis, keepdims=True))
    return values


def decoded(step: Boxes, head: Sequence[Array], inputs: Arrays) -> list[Array]:
    """Return the boxes, scores and labels of each picture, and their counts."""
    places, by_class = _read_head(step, [array[None] if array.ndim == 2 else array for array in head])
    corners = np.concatenate([places[..., :2] - places[..., 2:] / 2, places[..., :2] + places[..., 2:] / 2], -1)
    if step.image and step.layout.startswith("detr"):
        height, width = (step.picture and step.picture.size) or from_layout(
            inputs[step.image], step.image_layout
        ).shape[1:3]
        corners = corners * [width, height, width, height]
    columns: list[list[Array]] = []
    counts = []
    for boxes, scores, labels in zip(corners, by_class.max(-1), by_class.argmax(-1), strict=True):
        kept = _suppressed(step, boxes, scores, labels)
        columns.append([_fitted(array[kept], 0, step.max_items) for array in (boxes, scores, labels)])
        counts.append(len(kept))
    boxes, scores, labels = map(np.stack, zip(*columns, strict=True))
    if step.image and step.picture:
        boxes = in_picture(boxes, inputs[step.image], step.picture)
    return [boxes.astype(np.float32), scores.astype(np.float32), labels, np.array(counts, np.int64)]


def _read_head(step: Boxes, head: Sequence[Array]) -> tuple[Array, Array]:
    """Return each candidate's centre and size, and its score for each class."""
    if step.layout == "detr":
        return head[1].astype(np.float64), _activated(head[0], "softmax")[..., :-1]
    if step.layout == "detr_sigmoid":
        return head[1].astype(np.float64), _activated(head[0], "sigmoid")
    rows = (head[0].swapaxes(1, 2) if step.classes_first else head[0]).astype(np.float64)
    return rows[..., :4], rows[..., 5:] * rows[..., 4:5] if step.layout == "yolov5" else rows[..., 4:]


def _suppressed(step: Boxes, boxes: Array, scores: Array, labels: Array) -> Array:
    waiting = np.argsort(-scores, kind="stable")
    waiting = waiting[scores[waiting] > np.float32(step.min_score)]
    kept: list[int] = []
    while len(waiting) and len(kept) < step.max_items:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        is_rival = (labels[waiting] == labels[best]) | (not step.per_class)
        waiting = waiting[~(is_rival & (overlaps(boxes[best][None], boxes[waiting])[0] > step.max_overlap))]
    return np.array(kept, np.int64)
