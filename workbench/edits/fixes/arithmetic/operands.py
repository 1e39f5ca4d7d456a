"""Rewrites operators that TensorRT has, but not for these ranks, types or attributes."""

from __future__ import annotations

import operator
import string
from collections.abc import Callable

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    BOOL,
    FLOAT,
    INT32,
)
from workbench.edits.builder.terms import Term, apply
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering

_WIDER = dict.fromkeys((BOOL, ir.DataType.INT8, ir.DataType.UINT8), INT32)
_WIDER |= dict.fromkeys((ir.DataType.FLOAT16, ir.DataType.BFLOAT16), FLOAT)
_ALONG_AN_AXIS = ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
_EXACT_IN_A_WIDER_TYPE = (
    *("ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "Max", "Min", "Clip", "Relu", "Sign", "MaxPool", "Mod"),
    *("Range", "Celu"),  # these round once, at the end
)


def _has_few_axes(model: ir.Model, node: ir.Node) -> bool:
    ranks = [len(value.shape) for value in node.inputs if value is not None and value.shape is not None]
    if is_op(*_ALONG_AN_AXIS)(model, node):
        return ranks in ([], [1])
    return (is_op("MatMul")(model, node) and 1 in ranks) or (node.op_type.startswith("Reduce") and ranks[:1] == [0])


def _with_more_axes(call: Call) -> Term:
    operand = call.input(0)
    if call.op_type == "MatMul":
        return _product(operand, call.input(1), operator.matmul)
    if call.op_type.startswith("Reduce") and not operand.rank:
        return operand.unsqueeze(0).op(call.op_type, keepdims=0)
    if operand.rank != 1:
        raise call.refusal("its input is no vector")
    return operand.unsqueeze(0).op(call.op_type, **{**call.node.attributes, "axis": 1}).squeeze(0)


def _product(left: Term, right: Term, multiply: Callable[[Term, Term], Term]) -> Term:
    """Multiply as MatMul does, with a function that takes no vectors."""
    result = multiply(left.unsqueeze(0) if left.rank == 1 else left, right.unsqueeze(1) if right.rank == 1 else right)
    return result.squeeze(*(axis for axis, side in ((-2, left), (-1, right)) if side.rank == 1))


def _multiplies_integers(model: ir.Model, node: ir.Node) -> bool:
    dtype = node.outputs[0].dtype
    return is_op("MatMul")(model, node) and dtype is not None and dtype.is_integer()


def _as_sum_of_products(call: Call) -> Term:
    def multiply(left: Term, right: Term) -> Term:
        products = left.unsqueeze(-1) * right.unsqueeze(-3)
        call.limit("its products", *products.shape)
        return products.reduce("Sum", -2)

    return _product(call.input(0), call.input(1), multiply)


def _has_narrow_type(model: ir.Model, node: ir.Node) -> bool:
    first = next(iter(node.inputs), None)
    return is_op(*_EXACT_IN_A_WIDER_TYPE)(model, node) and first is not None and first.dtype in _WIDER


def _in_wider_type(call: Call) -> list[Term]:
    narrow = call.input(0).dtype
    wider = FLOAT if call.op_type == "MaxPool" else _WIDER[narrow]
    inputs = [call.optional(at) for at in range(len(call.node.inputs))]
    widened = [term.cast(wider) if term and term.dtype == narrow else term for term in inputs]
    results = apply(call.builder, call.op_type, widened, dict(call.node.attributes), len(call.node.outputs))
    if narrow == BOOL and call.op_type.startswith("Reduce"):  # the maximum of nothing is the lowest integer
        return [results[0] > 0]
    return results


def _as_max_and_min(call: Call) -> Term:
    result, low, high = call.input(0), call.optional(1), call.optional(2)
    if low:
        result = result.op("Max", low)
    return result.op("Min", high) if high else result


def _has_capital_letters(model: ir.Model, node: ir.Node) -> bool:
    return is_op("Einsum")(model, node) and any(map(str.isupper, node.attributes.get_string("equation", "")))


def _with_small_letters(call: Call) -> Term:
    equation = call.attribute("equation")
    letters = sorted(set(filter(str.isalpha, equation)))  # their order decides an output that isn't spelt out
    if len(letters) > len(string.ascii_lowercase):
        raise call.refusal("its equation has more than 26 letters")
    renamed = equation.translate(str.maketrans(dict(zip(letters, string.ascii_lowercase, strict=False))))
    first, *others = map(call.input, range(len(call.node.inputs)))
    return first.op("Einsum", *others, equation=renamed)


EINSUM = lowering(
    "Write an Einsum with small letters", _has_capital_letters, _with_small_letters, cost="It does the same work."
)
BOUNDS = lowering("Write Clip as Max and Min", is_op("Clip"), _as_max_and_min, cost="It does the same work.")
VECTORS = lowering(
    "Give a vector or a scalar another axis", _has_few_axes, _with_more_axes, cost="It does the same work."
)
INTEGER_PRODUCT = lowering(
    "Write a MatMul of integers as products and a sum",
    _multiplies_integers,
    _as_sum_of_products,
    cost="It holds all products at once: rows times columns times their length.",
)
WIDER_TYPE = lowering("Compute a node in a wider type", _has_narrow_type, _in_wider_type, cost="It adds two casts.")
