"""A node whose inputs are constant is computed once, so no runtime has to know its operator."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.evaluator import evaluate
from workbench.edits.fixes.fix import Fix, NeedsFixedSizesError, NodeBuilder, replacing
from workbench.graphs.draft import refusal
from workbench.graphs.operators import constant_of, opset_of
from workbench.graphs.randomness import draws_random_numbers
from workbench.graphs.traversal import subgraphs_of

_READS_SHAPE = ("Shape", "Size")


def _suits(model: ir.Model, node: ir.Node) -> bool:
    """Tell a node that depends on no input's contents."""
    seen, pending = {node}, [node]
    while pending:
        if (current := pending.pop()).domain or subgraphs_of(current) or draws_random_numbers(model, current):
            return False
        for value in () if current.op_type in _READS_SHAPE else filter(None, current.inputs):
            if (maker := value.producer()) is None and constant_of(model, value) is None:
                return False
            if maker is not None and maker not in seen:
                seen.add(maker)
                pending.append(maker)
    return True


def _rewrite(builder: NodeBuilder) -> list[ir.Value]:
    known: dict[ir.Value | None, ir.TensorProtocol | None] = {None: None}
    pending = [builder.node]
    while pending:
        node = pending[-1]
        unknown = [value for value in node.inputs if value not in known and not _look_up(builder, value, known)]
        if makers := [value.producer() for value in unknown if value is not None]:
            if any(maker is None or maker.op_type in _READS_SHAPE for maker in makers):
                raise NeedsFixedSizesError.at(builder.node)
            pending += filter(None, makers[:1])
        elif results := evaluate(pending.pop(), [known[value] for value in node.inputs], opset_of(builder.model)):
            known.update(zip(node.outputs, results, strict=True))
        else:
            raise refusal(node, f"ONNX Runtime can't compute {node.name}.", code="fix-not-applicable")
    return [builder.constant(tensor.numpy()) for value in builder.node.outputs if (tensor := known[value]) is not None]


def _look_up(
    builder: NodeBuilder, value: ir.Value | None, known: dict[ir.Value | None, ir.TensorProtocol | None]
) -> bool:
    facts = builder.inference[value]
    if (tensor := constant_of(builder.model, value)) is not None:
        known[value] = tensor
    elif facts.dtype and facts.numbers is not None and facts.static_shape is not None:
        known[value] = ir.Tensor(np.array(facts.numbers, facts.dtype.numpy()).reshape(facts.static_shape))
    return value in known


FIX = Fix("Compute nodes whose inputs are constant", _suits, replacing(_rewrite))
