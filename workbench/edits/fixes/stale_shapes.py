"""Infers shape annotations again. Wrong ones make a runtime refuse the graph, or reuse the wrong memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import onnx_ir as ir

from workbench.edits.fixes.fix import Fix
from workbench.edits.simplify.cleanup import RepairShapes
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.rules import TensorFacts
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import nodes_in


def stale_values(model: ir.Model) -> Iterator[ir.Value]:
    """Yield the node outputs whose declared type, rank or fixed sizes contradict the inferred ones."""
    inference = SymbolicShapeInference.of(model)
    for node in nodes_in(model.graph):
        for value in node.outputs:
            if _contradicts(value, inference[value]):
                yield value


def _contradicts(value: ir.Value, facts: TensorFacts) -> bool:
    if facts.dtype and value.dtype and facts.dtype != value.dtype:
        return True
    if facts.shape is None or value.shape is None:
        return False
    if len(facts.shape) != len(value.shape):
        return True
    sizes = zip(facts.shape, value.shape, strict=True)
    return any(isinstance(known, int) and isinstance(declared, int) and known != declared for known, declared in sizes)


def _change(draft: Draft, _: Collection[ir.Node]) -> None:
    draft.apply(RepairShapes())


FIX = Fix("Infer the shape annotations afresh", lambda *_: False, _change, restores=True, whole_graph=True)
