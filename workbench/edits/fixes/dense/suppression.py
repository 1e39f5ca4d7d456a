"""NonMaxSuppression with a padded result, which has only as many rows as the nodes after it read."""

from __future__ import annotations

import math

import onnx_ir as ir

from workbench.edits.builder.boxes import kept_boxes
from workbench.edits.builder.formulas import FLOAT, INT64, arange, maximum, minimum, stack
from workbench.edits.builder.terms import Term, as_size, as_term
from workbench.edits.fixes.dense.layouts import ROW_BY_ROW
from workbench.edits.fixes.dense.padding import Compaction, Counts, PaddedCall
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes, subgraphs_of

_MOVES_ROWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice")


def suppress(call: PaddedCall) -> tuple[Term, Counts]:
    """Compute the rows of image, class and box."""
    if not call.counts(0).keys() <= {1} or not call.counts(1).keys() <= {2}:
        raise call.mixes()
    scores, least_score = call.input(1), _scalar(call, 4)
    batch, classes, boxes = scores.shape
    most = _scalar(call, 2) or as_term(call.builder, 0)
    read = call.padding.rows_read.get(call.node)
    slots = minimum(boxes, as_size(most)) if most.constant is not None else boxes
    slots = slots if read is None else minimum(slots, read)
    candidates = scores > least_score if least_score else scores.equals(scores)
    if call.counts(1):
        candidates = candidates & call.is_real(1, 2)
    max_overlap = _scalar(call, 3) or as_term(call.builder, 0, FLOAT)
    limit = most if most.constant is None else None
    kept = kept_boxes(_corners(call), scores, candidates, max_overlap, slots, most=limit)
    kept = kept.reshape(batch * classes * slots)
    lists = arange(call.builder, batch * classes * slots) // maximum(slots, 1)
    rows = stack([lists // classes, lists % classes, kept], 1)
    if batch == classes == 1:
        return rows, {0: (kept >= 0).cast(INT64).reduce("Sum", 0).value}
    compaction = Compaction.of(kept >= 0)
    return rows.take(compaction.sources.slice(0, 0, read) if read else compaction.sources), {0: compaction.total.value}


def _scalar(call: PaddedCall, index: int) -> Term | None:
    term = call.optional(index)
    return term.squeeze(*range(term.rank)) if term else None


def _corners(call: PaddedCall) -> list[Term]:
    """Return the low and then the high coordinates, each as images × 1 × boxes."""
    first, second, third, fourth = (call.input(0).take(at, 2).unsqueeze(1) for at in range(4))
    if call.attribute("center_point_box"):
        return [first - third / 2, second - fourth / 2, first + third / 2, second + fourth / 2]
    return [first.op("Min", third), second.op("Min", fourth), first.op("Max", third), second.op("Max", fourth)]


def rows_read(model: ir.Model) -> dict[ir.Node, int]:
    """Find the suppressions of which only the first rows matter, as in ``keep[:100]``, and how many those are."""
    nodes = list(all_nodes(model))
    suppressions = [node for node in nodes if node.op_type == "NonMaxSuppression"]
    if not suppressions:
        return {}
    facts = SymbolicShapeInference.of(model)
    passed_to = {
        inner: outer
        for node in nodes
        if node.op_type == "If"
        for body in subgraphs_of(node)
        for inner, outer in zip(body.outputs, node.outputs, strict=True)
    }
    found = {node: _rows_read(node.outputs[0], facts, passed_to) for node in suppressions}
    return {node: int(rows) for node, rows in found.items() if 0 < rows < math.inf}


def _rows_read(start: ir.Value, facts: SymbolicShapeInference, passed_to: dict[ir.Value, ir.Value]) -> float:
    most, pending, seen = 0.0, [start], set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if value.is_graph_output() and value not in passed_to:
            return math.inf
        pending += [passed_to[value]] if value in passed_to else []
        for node, position in value.uses():
            if taken := _first_rows(node, position, facts):
                most = max(most, taken)
            elif _keeps_rows(node, position, facts):
                pending += node.outputs
            else:
                return math.inf
    return most


def _first_rows(node: ir.Node, position: int, facts: SymbolicShapeInference) -> int | None:
    """Return how many rows a Slice takes from the front."""
    if node.op_type != "Slice" or position:
        return None
    starts, ends, *others = (facts[value].numbers for value in node.inputs[1:])
    is_plain = starts == [0] and others in ([], [[0]], [[0], [1]])
    return ends[0] if is_plain and ends and 0 < ends[0] < 2**31 - 1 else None


def _keeps_rows(node: ir.Node, position: int, facts: SymbolicShapeInference) -> bool:
    """Return whether each row of a node's results follows from the same row of one input."""
    shapes = [facts[value].shape for value in (node.inputs[position], *node.outputs)]
    if node.domain or not all(shapes) or len({shape[0] for shape in shapes if shape}) > 1:
        return False
    if node.op_type in ("Gather", "GatherND"):
        return bool(position) != bool(node.attributes.get_int("axis") or node.attributes.get_int("batch_dims"))
    if node.op_type == "MatMul":
        return position == 0
    return node.op_type in (*ROW_BY_ROW, *_MOVES_ROWS) and not (node.op_type == "Slice" and _may_reverse(node, facts))


def _may_reverse(node: ir.Node, facts: SymbolicShapeInference) -> bool:
    return len(node.inputs) > 4 and min(facts[node.inputs[4]].numbers or [0]) < 1
