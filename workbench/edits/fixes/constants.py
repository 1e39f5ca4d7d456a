"""Computes a node whose inputs are constant in advance, so that no runtime has to support its operator."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.evaluator import evaluate
from workbench.edits.builder.node_builder import NeedsFixedSizesError, NodeBuilder, replacing
from workbench.edits.fixes.fix import Fix
from workbench.graphs.dependence import draws_random_numbers
from workbench.graphs.draft import refusal
from workbench.graphs.operators import constant_of, opset_of
from workbench.graphs.traversal import subgraphs_of

_READS_SHAPE = ("Shape", "Size")


def _suits(model: ir.Model, node: ir.Node) -> bool:
    """Return whether a node depends on no input's values. It may depend on their shapes."""
    seen = {node}
    pending = [node]
    while pending:
        current = pending.pop()
        if current.domain or subgraphs_of(current) or draws_random_numbers(model, current):
            return False
        if current.op_type in _READS_SHAPE:
            continue
        for value in filter(None, current.inputs):
            producer = value.producer()
            if producer is None and constant_of(model, value) is None:
                return False
            if producer is not None and producer not in seen:
                seen.add(producer)
                pending.append(producer)
    return True


def _rewrite(builder: NodeBuilder) -> list[ir.Value]:
    known: dict[ir.Value | None, ir.TensorProtocol | None] = {None: None}
    pending = [builder.node]
    while pending:
        node = pending[-1]
        unknown = [value for value in node.inputs if value not in known and not _look_up(builder, value, known)]
        producers = [value.producer() for value in unknown if value is not None]
        if any(producer is None or producer.op_type in _READS_SHAPE for producer in producers):
            raise NeedsFixedSizesError.at(builder.node)
        if producers:
            assert producers[0] is not None
            pending.append(producers[0])
            continue
        results = evaluate(node, [known[value] for value in node.inputs], opset_of(builder.model))
        if not results:
            raise refusal(node, f"ONNX Runtime can't compute {node.name}.", code="fix-not-applicable")
        known.update(zip(node.outputs, results, strict=True))
        pending.pop()
    tensors = [known[value] for value in builder.node.outputs]
    return [builder.constant(tensor.numpy()) for tensor in tensors if tensor is not None]


def _look_up(
    builder: NodeBuilder, value: ir.Value | None, known: dict[ir.Value | None, ir.TensorProtocol | None]
) -> bool:
    """Add a value to ``known`` if it is a constant or shape inference knows it, and return whether it is there."""
    facts = builder.inference[value]
    tensor = constant_of(builder.model, value)
    if tensor is not None:
        known[value] = tensor
    elif facts.dtype and facts.numbers is not None and facts.static_shape is not None:
        known[value] = ir.Tensor(np.array(facts.numbers, facts.dtype.numpy()).reshape(facts.static_shape))
    return value in known


FIX = Fix("Compute nodes whose inputs are constant", _suits, replacing(_rewrite))
