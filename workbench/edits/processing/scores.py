"""The edit that turns a classifier's logits into scores or labels."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated, Literal

from workbench.edits.arguments.types import AnyCase, Name
from workbench.edits.builder import formulas
from workbench.edits.builder.terms import Term
from workbench.edits.edit import Edit, edit
from workbench.edits.fixes.lowering import term_of
from workbench.edits.processing import ends
from workbench.errors import EditError
from workbench.graphs.draft import Draft
from workbench.graphs.nodes import describe_value
from workbench.graphs.processing.record import add_step
from workbench.graphs.processing.steps import ItemLimit, Scores


@edit
class DecodeScores(Edit):
    """Replace an output of logits by ``scores``, by the best of those and their ``labels``, or by the best label.

    Attributes:
        output: The logits. By default, the only output with floats.
        activation: ``softmax``, ``sigmoid`` or ``none``.
        axis: The axis of the classes. By default the last, or 1 for a map with four axes.
        top_k: How many of the best scores to keep, in falling order.
        argmax: Give only the best label.
    """

    _: KW_ONLY
    output: Name | None = None
    activation: Annotated[Literal["softmax", "sigmoid", "none"], AnyCase] = "softmax"
    axis: int | None = None
    top_k: ItemLimit | None = None
    argmax: bool = False

    def __str__(self) -> str:
        if self.argmax:
            return f"Take the best label of {self.output or 'the output'}"
        scores = "scores" if self.activation == "none" else f"{self.activation} scores"
        which = f"the top {self.top_k} {scores}" if self.top_k else f"the {scores}"
        return f"Take {which} of {self.output or 'the output'}"

    def _change(self, draft: Draft) -> None:
        if self.argmax and self.top_k:
            raise EditError("Choose either argmax or top_k.", code="bad-edit-argument")
        if self.activation == "none" and not (self.argmax or self.top_k):
            raise EditError("Without an activation, this needs argmax or top_k.", code="missing-argument")
        ends.prepare(draft)
        floats = ends.float_outputs(draft)
        old = ends.chosen(draft, self.output, "output", floats, "the logits")
        name, described = old.name or "", describe_value(old)
        if old not in floats:
            raise EditError(f"{described} has no floats.", code="edit-not-applicable")
        with ends.building(draft, "scores", old) as builder:
            logits = term_of(builder, old)
            axis = (1 if logits.rank == 4 else -1) if self.axis is None else self.axis
            if not -logits.rank <= axis < logits.rank:
                raise EditError(f"There is no axis {axis} in {described}.", code="bad-edit-argument")
            axis %= logits.rank
            classes = logits.fixed_shape[axis]
            if (
                classes is not None
                and classes < (self.top_k or 2)
                and (self.top_k or self.argmax or self.activation == "softmax")
            ):
                raise EditError(f"Axis {axis} of {described} has too few classes for that.", code="bad-edit-argument")
            shape = ends.dimensions_of(logits)
            shape[axis : axis + 1] = [] if self.argmax else [self.top_k or shape[axis]]
            new = {key: ends.declared(term, shape) for key, term in self._results(logits, axis).items()}
            names = ends.replace_outputs(draft, [old], new)
        step = Scores(
            takes=(name,), gives=names, activation=self.activation, axis=axis, top_k=self.top_k, argmax=self.argmax
        )
        add_step(draft.model, step)

    def _results(self, logits: Term, axis: int) -> dict[str, Term]:
        """The logits set the order, since an activation rounds large ones to the same score."""
        if self.argmax:
            return {"labels": formulas.argmax(logits, axis)}
        scores = logits.op("Softmax", axis=axis) if self.activation == "softmax" else logits
        scores = scores.op("Sigmoid") if self.activation == "sigmoid" else scores
        if self.top_k is None:
            return {"scores": scores}
        _, labels = formulas.top_k(logits, self.top_k, axis)
        return {"scores": scores.op("GatherElements", labels, axis=axis), "labels": labels}
