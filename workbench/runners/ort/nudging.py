"""Making a graph round differently in each run, which shows how much of its result is decided by rounding."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np
import onnx_ir as ir

from workbench.graphs.dependence import data_values
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.operators import opset_of, stored_tensor
from workbench.graphs.traversal import nodes_in, subgraphs_of
from workbench.runners.nudges import LARGEST_EXACT, MOST_WEIGHT_ELEMENTS, STEPS_PER_UNIT
from workbench.runners.ort.splicer import Splicer

# The operators that round, and how many of their first inputs hold data.
_ROUNDING_OPS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Sum", "Mean", "MatMul", "Einsum"), 2),
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "Attention", "LSTM", "GRU", "RNN"), 3),
    **dict.fromkeys(("GridSample", "PRelu", "RMSNormalization"), 2),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization"), 3),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "LpNormalization", "LRN", "Resize", "CumSum"), 1),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSumExp"), 1),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Exp", "Log", "Pow", "Sqrt", "Sin", "Cos", "Tan", "DFT", "STFT"), 1),
    **dict.fromkeys(("Erf", "Gelu", "Sigmoid", "Softplus", "Tanh", "Reciprocal"), 1),
}
# These take only float32. One level that falls the other way can change all that follows, so their nudges are larger,
# or the few runs would often miss what happened in the run that is being judged.
_DYNAMIC_QUANTIZERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_QUANTIZER_FACTOR = 8
_FIRST_OPSET_WITH_FLOAT_EQUAL = 11


def nudged_graph(graph: Graph, amount: float) -> Graph:
    """Return a graph in which the operands of each operation that rounds are multiplied by about ``1 ± amount``.

    Operands in float64 stay as they are, since a model uses that type just where fp32 would not do.
    """
    model = ir_of(graph).editable_copy()
    nudger = _Nudger(model, amount)
    data = data_values(model)
    for outer in [node for node in model.graph if not data.isdisjoint(node.outputs)]:
        for node in [outer, *(inner for body in subgraphs_of(outer) for inner in nodes_in(body))]:
            if _quantizes_float32(node) and node.inputs[0] is not None:
                node.replace_input_with(0, nudger.nudged(node.inputs[0], before=node, factor=_QUANTIZER_FACTOR))
            for position, value in enumerate(node.inputs[: _ROUNDING_OPS.get(node.op_type, 0)]):
                if value is not None and value.dtype == ir.DataType.FLOAT and not _is_large_weight(value):
                    node.replace_input_with(position, nudger.nudged(value, before=node))
    return Graph(model, graph.name)


def _quantizes_float32(node: ir.Node) -> bool:
    """Return whether a node does. Behind ONNX Runtime's own operators, only its scale shows the input's type."""
    if node.op_type == "QuantizeLinear":
        return {value.dtype for value in node.inputs[:2] if value and value.dtype} == {ir.DataType.FLOAT}
    return node.op_type in _DYNAMIC_QUANTIZERS


def _is_large_weight(value: ir.Value) -> bool:
    tensor = stored_tensor(value)
    return tensor is not None and math.prod(tensor.shape.numpy()) > MOST_WEIGHT_ELEMENTS


class _Nudger:
    """Adds the nodes that nudge a value."""

    def __init__(self, model: ir.Model, amount: float) -> None:
        self._amount = amount
        self._spares_exact_values = opset_of(model) >= _FIRST_OPSET_WITH_FLOAT_EQUAL
        self._splicer = Splicer(model, "nudge")
        self._seeds = itertools.count(1)

    def nudged(self, value: ir.Value, *, before: ir.Node, factor: float = 1) -> ir.Value:
        add = functools.partial(self._splicer.before, before)

        def number(size: float) -> ir.Value:
            return add("Constant", value=ir.tensor(np.array(size, np.float32)))

        factors = add("RandomNormalLike", value, mean=1.0, scale=factor * self._amount, seed=float(next(self._seeds)))
        moved = add("Mul", value, factors)
        if not self._spares_exact_values:
            return moved
        steps = add("Mul", value, number(STEPS_PER_UNIT))
        is_small = add("Less", add("Abs", value), number(LARGEST_EXACT))
        return add("Where", add("And", add("Equal", add("Floor", steps), steps), is_small), value, moved)
