"""Pairing the boxes of both sides by their overlap, to tell which were missed and which are extra."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.comparison.items.rows import Rows, rows_of, scores_in
from workbench.display import count
from workbench.errors import listing
from workbench.graphs.processing.steps import Table
from workbench.inputs.batches import Batch
from workbench.inputs.boxes import overlaps
from workbench.inputs.tensors import Array, Arrays, is_float

LEAST_OVERLAP = 0.5
_MOST_BOXES = 2000  # of one picture on one side, since all pairs are measured
_ROW_WIDTHS = (4, 5, 6)  # the corners, and maybe a score and a label
_ALL_ROWS = ""  # the name of the counts that are made up for outputs which have none


@dataclass(frozen=True, eq=False)
class Detection:
    """A ``box`` as left, top, right and bottom, with its ``score``, ``label`` and ``mask`` where there are any."""

    box: tuple[float, ...]
    score: float | None
    label: int | None
    mask: Array | None = field(repr=False)

    def __str__(self) -> str:
        what = "a box" if self.label is None else f"label {self.label}"
        score = "" if self.score is None else f" ({self.score:.3g})"
        return f"{what}{score} at [{', '.join(f'{corner:.4g}' for corner in self.box)}]"


@dataclass(frozen=True, eq=False, repr=False)
class PairedBoxes:
    """What both sides have detected in one picture.

    Attributes:
        outputs: The outputs that the detections are in.
        trial: The batch of inputs.
        picture: The picture's number in that batch.
        pairs: A detection of the reference, one of the candidate with the same label, and their overlap.
        missed: Those that only the reference has.
        extra: Those that only the candidate has.
    """

    outputs: tuple[str, ...]
    trial: str
    picture: int
    pairs: tuple[tuple[Detection, Detection, float], ...]
    missed: tuple[Detection, ...]
    extra: tuple[Detection, ...]

    def __str__(self) -> str:
        place = f"{self.trial}, picture {self.picture}" if self.picture else self.trial
        numbers = f"{count(len(self.pairs), 'pair')} of boxes, {len(self.missed):,} missed, {len(self.extra):,} extra"
        text = f"On {place}: {numbers}."
        kinds = {"Missed": self.missed, "Extra": self.extra}
        return " ".join(
            [text, *(f"{kind}: {listing(map(str, kinds[kind]), 3, '; ')}." for kind in kinds if kinds[kind])]
        )

    def __repr__(self) -> str:
        return f"<PairedBoxes: {self}>"


def paired_boxes(tables: Sequence[Table], batch: Batch, expected: Arrays, actual: Arrays) -> Iterator[PairedBoxes]:
    """Pair the detections in each picture of a batch. Outputs that hold neither boxes nor masks are passed over."""
    for table in (*tables, *_tables_by_name(tables, expected)):
        sides = [rows_of(table, _with_counts(table, outputs)) for outputs in (expected, actual)]
        found = [_detections(rows) if rows else None for rows in sides]
        if found[0] is None or found[1] is None:
            continue
        counts = _with_counts(table, expected).get(table.length or _ALL_ROWS)
        listed = re.search(r"(?:^|\.)(\d+)\.", next(iter(table.axes)))  # as in output.1.boxes, for the second picture
        for number in range(len(counts) if counts is not None and counts.ndim else 1):
            first, second = ([item for of, item in side if of == number][:_MOST_BOXES] for side in (found[0], found[1]))
            names = (*table.axes, *filter(None, [table.length]))
            yield PairedBoxes(names, batch.label, int(listed[1]) if listed else number, *_paired(first, second))


def _tables_by_name(tables: Sequence[Table], outputs: Arrays) -> Iterator[Table]:
    """Find the other outputs named ``boxes``, each with those that have as many rows."""
    for name, boxes in outputs.items():
        is_new = all(name not in table.axes for table in tables)
        if is_new and name.rpartition(".")[2] == "boxes" and boxes.ndim in (2, 3):
            rows, stem = boxes.shape[:-1], name.removesuffix("boxes")
            alike = [key for key, array in outputs.items() if key.startswith(stem) and array.shape[: len(rows)] == rows]
            yield Table(dict.fromkeys(alike, len(rows) - 1), _ALL_ROWS if boxes.ndim == 3 else None)


def _with_counts(table: Table, outputs: Arrays) -> Arrays:
    first = outputs.get(next(iter(table.axes)))
    if table.length != _ALL_ROWS or first is None or first.ndim < 2:
        return outputs
    return {**outputs, _ALL_ROWS: np.full(len(first), first.shape[1])}


def _detections(rows: Rows) -> list[tuple[int, Detection]] | None:
    """Read each row, with the number of its picture."""
    columns = sorted(rows.columns.items(), key=lambda item: "box" not in item[0])
    maps = (array for _, array in columns if array.ndim == 3 or (array.ndim == 4 and array.shape[1] == 1))
    masks = next((array.reshape(len(array), *array.shape[-2:]) for array in maps if min(array.shape[-2:]) > 4), None)
    boxes = next((array for name, array in columns if _holds_corners(name, array)), None)
    if boxes is None:
        if masks is None or not any("mask" in name for name in rows.columns):
            return None
        boxes = np.array([_around(mask > 0.5) for mask in masks]).reshape(-1, 4)
    whole_numbers = (array for _, array in columns if array.ndim == 1 and array.dtype.kind in "iu")
    labels = next(whole_numbers, boxes[:, 5] if boxes.shape[1] == 6 else None)
    scores = boxes[:, 4] if boxes.shape[1] > 4 else scores_in(rows)
    return [
        (
            int(rows.of[at]),
            Detection(
                tuple(map(float, boxes[at, :4])),
                None if scores is None else float(scores[at]),
                None if labels is None else int(np.nan_to_num(labels[at])),
                None if masks is None else masks[at],
            ),
        )
        for at in range(len(boxes))
    ]


def _holds_corners(name: str, array: Array) -> bool:
    if not is_float(array) or array.ndim != 2 or array.shape[1] not in _ROW_WIDTHS:
        return False
    return "box" in name or bool((array[:, 2:4] >= array[:, :2]).all())


def _around(mask: Array) -> list[int]:
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else [0] * 4


def _paired(
    first: Sequence[Detection], second: Sequence[Detection]
) -> tuple[tuple[tuple[Detection, Detection, float], ...], tuple[Detection, ...], tuple[Detection, ...]]:
    """Take the pairs that overlap most first. Return them, and what is left of each side."""
    one, other = (np.array([item.box for item in side]).reshape(-1, 4) for side in (first, second))
    with np.errstate(all="ignore"):
        is_same = np.isclose(one[:, None], other, 1e-3, 1e-3, equal_nan=True).all(-1)  # also with no area
        shares = overlaps(one, other)
        shares = np.where(is_same & ~(shares >= LEAST_OVERLAP), 1, shares)
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for row, column in sorted(np.argwhere(shares >= LEAST_OVERLAP).tolist(), key=lambda at: -shares[*at]):
        if row not in partners and column not in taken and first[row].label == second[column].label:
            partners[row] = column
            taken.add(column)
    pairs = tuple((first[row], second[column], float(shares[row, column])) for row, column in sorted(partners.items()))
    missed = tuple(item for row, item in enumerate(first) if row not in partners)
    return pairs, missed, tuple(item for column, item in enumerate(second) if column not in taken)
