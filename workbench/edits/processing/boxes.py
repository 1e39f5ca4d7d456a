"""The edit that turns a detector's raw head into boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
import onnx_ir as ir

from workbench.edits.arguments.types import AnyCase, Name, Names
from workbench.edits.builder.boxes import kept_boxes
from workbench.edits.builder.formulas import FLOAT, INT32, INT64, argmax, concatenate, stack, where
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.edit import Edit, edit
from workbench.edits.fixes.lowering import term_of
from workbench.edits.processing import ends, placement
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft
from workbench.graphs.nodes import describe_value
from workbench.graphs.processing.record import add_step, steps_of
from workbench.graphs.processing.steps import Boxes, HeadLayout, ItemLimit, Picture, Share
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

_USUAL_OVERLAP = 0.45
_NAMES = ("boxes", "scores", "labels", "count")
_NOT_CLASSES = {"yolo": 4, "yolov5": 5, "detr": 1, "detr_sigmoid": 0}  # among each candidate's numbers


@edit
class DecodeBoxes(Edit):
    """Replace a detector's raw head by ``boxes``, ``scores``, ``labels`` and their ``count``, for each picture.

    The boxes are left, top, right and bottom in pixels, the surest first, and zeros follow them.

    Attributes:
        layout: ``yolo`` (a centre, a size and a score for each class), ``yolov5`` (with an objectness before the
            classes), ``detr`` (logits with a last class for no object, and boxes from 0 to 1) or ``detr_sigmoid``.
        outputs: The head; for DETR, the logits and then the boxes. By default they are told by their shapes.
        min_score: The score that a box must be above.
        max_overlap: The intersection over the union above which the less sure box is dropped. By default 0.45, and for
            DETR 1, which drops none.
        per_class: Whether only boxes of the same class drop each other.
        max_items: The number of rows.
        classes_first: Whether a YOLO head is [batch, 4 + classes, candidates]. By default as in its layout.
        image: The input that the boxes lie in, if several look like images.
    """

    layout: Annotated[HeadLayout, AnyCase]
    _: KW_ONLY
    outputs: Names = ()
    min_score: Share = 0.25
    max_overlap: Share | None = None
    per_class: bool = True
    max_items: ItemLimit = 100
    classes_first: bool | None = None
    image: Name | None = None

    def __str__(self) -> str:
        return f"Decode a {self.layout} head into boxes"

    @property
    def _is_detr(self) -> bool:
        return self.layout.startswith("detr")

    def _change(self, draft: Draft) -> None:
        ends.prepare(draft)
        old = self._head(draft)
        with ends.building(draft, "boxes", old[0]) as builder, builder.in_full_precision():
            given = [term_of(builder, value) for value in old]
            head = [term.unsqueeze(0) if term.rank == 2 else term for term in given]
            step = self._step(draft, old, head)
            image = term_of(builder, draft.tensor(step.image)) if step.image else None
            corners, by_class = _candidates(step, [term.cast(FLOAT) for term in head], image)
            results = _best(step, corners, by_class)
            if image and step.picture:
                results[0] = placement.in_picture(results[0], image, step.picture)
            batch = 1 if given[0].rank == 2 else ends.dimensions_of(given[0])[0]
            shapes = [batch, self.max_items, 4], [batch, self.max_items], [batch, self.max_items], [batch]
            names = ends.replace_outputs(
                draft, old, dict(zip(_NAMES, map(ends.declared, results, shapes), strict=True))
            )
        # ONNX's own inference would lose the name of the batch axis at the Loop.
        SymbolicShapeInference.of(draft.model, trust_names=True).annotate()
        draft.shapes_are_fresh = True
        add_step(draft.model, step.model_copy(update={"gives": names}))
        draft.remark(_description(step, by_class, names), code="processing-added")

    def _head(self, draft: Draft) -> list[ir.Value]:
        suitable = [value for value in ends.float_outputs(draft) if len(value.shape or ()) in (2, 3)]
        batched = [value for value in suitable if len(value.shape or ()) == 3]
        wanted = ["the logits", "the boxes"] if self._is_detr else ["the head"]
        if self.outputs and len(self.outputs) != len(wanted):
            raise EditError(f"outputs must name {listing(wanted)}.", code="bad-edit-argument")
        if self.outputs:
            head = [ends.chosen(draft, name, "output", (), "") for name in self.outputs]
        elif self._is_detr:
            head = [
                ends.chosen(draft, None, "output", _named(batched or suitable, word), what)
                for word, what in zip(("logits", "boxes"), wanted, strict=True)
            ]
        else:
            head = [ends.chosen(draft, None, "output", batched or suitable or ends.float_outputs(draft), wanted[0])]
        for value in head:
            if value not in suitable:
                message = f"{describe_value(value)} is no {self.layout} head, which has floats on two or three axes."
                raise EditError(message, code="edit-not-applicable")
        return head

    def _step(self, draft: Draft, old: Sequence[ir.Value], head: Sequence[Term]) -> Boxes:
        classes_first = self._has_classes_first(head[0])
        numbers = head[0].fixed_shape[1 if classes_first else 2]
        is_odd = self._is_detr and (old[0] is old[1] or head[1].fixed_shape[2] not in (4, None))
        if is_odd or (numbers is not None and numbers <= _NOT_CLASSES[self.layout]):
            described = listing(str(describe_value(value)) for value in old)
            raise EditError(f"A {self.layout} head has other shapes than {described}.", code="edit-not-applicable")
        images = ends.images_of(draft)
        image = ends.chosen(draft, self.image, "input", images, "the image") if images or self.image else None
        image = None if image and ends.is_resized_by_part(draft, image) else image
        name = image.name if image else None
        pictures = [step for step in steps_of(draft.model) if isinstance(step, Picture) and step.gives[0] == name]
        picture = next(iter(pictures), None)
        usual_overlap = 1 if self._is_detr else _USUAL_OVERLAP
        return Boxes(
            takes=tuple(value.name or "" for value in old),
            gives=_NAMES,
            layout=self.layout,
            classes_first=classes_first,
            min_score=self.min_score,
            max_overlap=usual_overlap if self.max_overlap is None else self.max_overlap,
            per_class=self.per_class,
            max_items=self.max_items,
            image=name,
            image_layout=picture.layout if picture else ends.layout_of(image) if image else "NCHW",
            picture=picture,
        )

    def _has_classes_first(self, head: Term) -> bool:
        """Take the layout's own order, unless its axis for the classes is dynamic. Ask if that is suspiciously long."""
        if self._is_detr or self.classes_first is not None:
            return bool(self.classes_first) and not self._is_detr
        is_usual = self.layout == "yolo"
        numbers, candidates = head.fixed_shape[1:] if is_usual else head.fixed_shape[:0:-1]
        if numbers is None:
            return is_usual == (candidates is None)
        if candidates is not None and numbers > 4 * candidates > 4 * _NOT_CLASSES[self.layout]:
            message = (
                f"This head would have {numbers - _NOT_CLASSES[self.layout]:,} classes and {candidates:,} candidates. "
                f"If it is the other way round, pass classes_first={not is_usual}, and else classes_first={is_usual}."
            )
            raise EditError(message, code="ambiguous-choice")
        return is_usual


def _named(outputs: Sequence[ir.Value], word: str) -> list[ir.Value]:
    """Find DETR's logits or boxes by their name, or else by whether they have four numbers."""
    by_name = [value for value in outputs if value.name in (word, f"pred_{word}")]
    return by_name or [value for value in outputs if value.shape and (value.shape[-1] == 4) == (word == "boxes")]


def _candidates(step: Boxes, head: Sequence[Term], image: Term | None) -> tuple[Term, Term]:
    """Return the corners and the score for each class, both with the candidates on axis 1."""
    if step.layout == "detr":
        places, by_class = head[1], head[0].op("Softmax", axis=2).slice(2, 0, -1)
    elif step.layout == "detr_sigmoid":
        places, by_class = head[1], head[0].op("Sigmoid")
    else:
        rows = head[0].transpose(0, 2, 1) if step.classes_first else head[0]
        places, by_class = rows.slice(2, 0, 4), rows.slice(2, _NOT_CLASSES[step.layout])
        by_class = by_class * rows.slice(2, 4, 5) if step.layout == "yolov5" else by_class
    centres, halves = places.slice(2, 0, 2), places.slice(2, 2, 4) * 0.5
    corners = concatenate([centres - halves, centres + halves], 2)
    if image and step.layout.startswith("detr"):
        sides = (step.picture and step.picture.size) or placement.sides_of(image, step.image_layout)
        height, width = (as_term(image.builder, side, FLOAT) for side in sides)
        corners = corners * stack([width, height, width, height], 0)
    return corners, by_class


def _best(step: Boxes, corners: Term, by_class: Term) -> list[Term]:
    """Give each candidate its best class, and suppress. Return the boxes, scores, labels and counts."""
    scores, labels = by_class.reduce("Max", 2), argmax(by_class, 2)
    by_box, sides = scores.unsqueeze(1), corners.transpose(0, 2, 1)
    kept = kept_boxes(
        [sides.slice(1, at, at + 1) for at in range(4)],
        by_box,
        by_box > step.min_score,
        step.max_overlap,
        step.max_items,
        labels=labels.unsqueeze(1) if step.per_class else None,
    ).squeeze(1)
    is_real, numbers = kept >= 0, kept.op("Max", 0)
    boxes = corners.op(
        "GatherElements", numbers.unsqueeze(2).op("Tile", as_term(kept.builder, np.array([1, 1, 4]))), axis=1
    )
    columns = [where(is_real, column.op("GatherElements", numbers, axis=1), 0) for column in (scores, labels)]
    return [where(is_real.unsqueeze(2), boxes, 0), *columns, is_real.cast(INT32).reduce("Sum", 1).cast(INT64)]


def _description(step: Boxes, by_class: Term, names: Sequence[str]) -> str:
    _, candidates, classes = ("any number of" if size is None else f"{size:,}" for size in by_class.fixed_shape)
    units = f"the pixels of {step.image}" if step.image else "the head's own units"
    return (
        f"The head is read as {candidates} candidates with {classes} classes. {listing(names[:3])} have the best "
        f"{step.max_items:,} with a score above {step.min_score:g}, and {names[3]} says how many are real. "
        f"The boxes are in {units}."
    )
