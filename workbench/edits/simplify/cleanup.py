"""Clean-up edits. They keep a model's results, interface, defaults, metadata, randomness and quantization."""

from __future__ import annotations

from dataclasses import KW_ONLY

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from workbench.display import count
from workbench.edits.builder.wiring import delete
from workbench.edits.edit import Edit, edit
from workbench.edits.simplify.simplifier import Simplifier
from workbench.errors import listing
from workbench.graphs.draft import Draft
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import subgraphs_of, top_graphs

_NODE_BYTES = 128  # about what a node takes in a file
_MAX_PASSES = 3


@edit
class RemoveDeadNodes(Edit):
    """Remove the nodes, weights and functions that no output needs."""

    def __str__(self) -> str:
        return "Remove dead nodes"

    def _change(self, draft: Draft) -> None:
        draft.sort()
        remove_dead(draft)


@edit
class FoldConstants(Edit):
    """Compute what depends only on constants and on fixed sizes.

    Attributes:
        max_growth: The bytes by which folding one node may grow the file.
    """

    _: KW_ONLY
    max_growth: int = _NODE_BYTES

    def __str__(self) -> str:
        return "Fold constants"

    def _change(self, draft: Draft) -> None:
        clean(draft, merge=False, bypass=False, max_growth=self.max_growth)


@edit
class MergeDuplicates(Edit):
    """Share the nodes that compute the same thing, and equal scalars and integer lists."""

    def __str__(self) -> str:
        return "Merge duplicates"

    def _change(self, draft: Draft) -> None:
        clean(draft, merge=True, bypass=False, max_growth=None)


@edit
class RepairShapes(Edit):
    """Drop the annotations of inner tensors, and infer them again from the inputs."""

    def __str__(self) -> str:
        return "Repair shapes"

    def _change(self, draft: Draft) -> None:
        draft.sort()
        SymbolicShapeInference.of(draft.model, trust_names=True).annotate()
        draft.shapes_are_fresh = draft.annotated = True


@edit
class Simplify(Edit):
    """Do all clean-ups, and bypass the nodes that do nothing. What isn't understood is left alone.

    Attributes:
        max_growth: The bytes by which folding one node may grow the file.
    """

    _: KW_ONLY
    max_growth: int = _NODE_BYTES

    def __str__(self) -> str:
        return "Simplify"

    def _change(self, draft: Draft) -> None:
        clean(draft, merge=True, bypass=True, max_growth=self.max_growth)


def clean(draft: Draft, *, merge: bool = True, bypass: bool = True, max_growth: int | None = _NODE_BYTES) -> None:
    """Simplify the model, and infer its annotations again. A cautious draft only loses its dead nodes."""
    draft.has_choice = True
    draft.sort()
    remove_dead(draft)
    if draft.cautious:
        return
    for _ in range(_MAX_PASSES):
        simplifier = Simplifier(draft, merge=merge, bypass=bypass, max_growth=max_growth)
        simplifier.run()
        if simplifier.changed:
            remove_dead(draft)
        # A weight may have lost its other readers since its folding was put off.
        if not (simplifier.changed and simplifier.too_large):
            break
    simplifier.inference.annotate()
    draft.shapes_are_fresh = True
    skipped = [node.name or "" for node in simplifier.too_large if node.graph is not None]
    if skipped:
        message = f"{count(len(skipped), 'node')} stayed unfolded, since the file would grow: {listing(skipped, 5)}."
        draft.remark(message, fix="A larger max_growth= allows the file to grow by more bytes.", code="not-folded")


def remove_dead(draft: Draft) -> None:
    """Remove from a sorted model what no output needs."""
    for graph in top_graphs(draft.model):
        _remove_dead_nodes(draft, graph)
    draft.drop_loose_weights()
    if draft.model.functions:
        RemoveUnusedFunctionsPass()(draft.model)


def _remove_dead_nodes(draft: Draft, graph: ir.Graph) -> None:
    draft.loose.extend(graph.initializers.values())
    for node in reversed(graph):
        if any(value.is_graph_output() or value.uses() for value in node.outputs):
            for body in subgraphs_of(node):
                _remove_dead_nodes(draft, body)
        else:
            delete(draft, node)
