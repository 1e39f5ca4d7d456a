"""Annotations that contradict the graph make a runtime refuse it, or reuse the wrong memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import onnx_ir as ir

from workbench.edits.fixes.fix import Fix
from workbench.edits.simplify.cleanup import RepairShapes
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import nodes_in


def stale_values(model: ir.Model) -> Iterator[ir.Value]:
    """Yield the results whose declared type, rank or fixed sizes can't be."""
    inference = SymbolicShapeInference.of(model)
    for value in (value for node in nodes_in(model.graph) for value in node.outputs):
        facts = inference[value]
        if facts.dtype and value.dtype and facts.dtype != value.dtype:
            yield value
        elif facts.shape is not None and value.shape is not None:
            sizes = [
                pair for pair in zip(facts.shape, value.shape, strict=False) if all(isinstance(n, int) for n in pair)
            ]
            if len(facts.shape) != len(value.shape) or any(known != declared for known, declared in sizes):
                yield value


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    draft.apply(RepairShapes())


FIX = Fix("Infer the shape annotations afresh", lambda *_: False, _change, restores=True)
