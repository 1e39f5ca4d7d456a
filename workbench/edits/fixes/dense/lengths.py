"""Arithmetic on shapes that have a selection's length in them. Each size is kept both as padded and as it really is."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import onnx_ir as ir

from workbench.edits.builder.formulas import BOOL, INT32, INT64, maximum, minimum, product
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.dense.padding import Length, PaddedCall

_SAME_ELEMENTS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Abs", "Cast")
# Each grows with its first operand, so the padded size stays the larger one.
_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Min": minimum,
    "Max": maximum,
}
_REDUCTIONS = {"ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}


def lengths_of_shape(call: PaddedCall) -> list[Length]:
    """Compute Shape or Size of a padded tensor."""
    counts = call.counts()
    sizes = enumerate(call.input(0).shape)
    lengths = [Length(size, call.count(0, axis) if axis in counts else None) for axis, size in sizes]
    if call.op_type == "Size":
        return [_product(call, lengths)]
    return lengths[call.attribute("start", 0) : call.attribute("end")]


def length_of_mask(call: PaddedCall) -> Length | None:
    """Recognize a sum that counts the true elements of a whole mask. Exporters use it as a selection's length."""
    node = call.node
    source = node.inputs[0].producer() if node.op_type == "ReduceSum" and node.inputs[0] else None
    if source is None or source.op_type != "Cast" or call.counts():
        return None
    facts = call.builder.inference
    facts.visit(node)
    result = facts[node.outputs[0]]
    if facts[source.inputs[0]].dtype != BOOL or result.dtype != INT64 or result.shape not in ((), (1,)):
        return None
    ones = call.input(0)
    return Length(product(ones.shape), ones.reduce("Sum", *range(ones.rank)))


def computed_lengths(call: PaddedCall) -> list[Length] | None:
    """Follow a node that reads lengths. Return None if its result is just a number, as that of a comparison is."""
    call.builder.inference.visit(call.node)
    result = call.builder.inference[call.node.outputs[0]]
    if result.dtype not in (INT32, INT64) or result.static_shape is None or len(result.static_shape) > 1:
        return None
    op = call.op_type
    if op in _SAME_ELEMENTS:
        return call.lengths(0)
    if op == "Concat":
        return [length for index in range(len(call.node.inputs)) for length in call.lengths(index)]
    if op in _REDUCTIONS:
        return [functools.reduce(functools.partial(_combined, call, _ARITHMETIC[_REDUCTIONS[op]]), call.lengths(0))]
    if op in _ARITHMETIC and len(call.node.inputs) == 2:
        return _arithmetic(call)
    if op == "Where":
        return _chosen(call)
    constants = [call.input(index).constant for index in range(1, len(call.node.inputs)) if call.optional(index)]
    numbers = [tensor.numpy().ravel().tolist() for tensor in constants if tensor is not None]
    if op == "Gather" and numbers:
        return [call.lengths(0)[index] for index in numbers[0]]
    if op == "Slice" and len(numbers) == len(constants):
        return call.lengths(0)[numbers[0][0] : numbers[1][0] : numbers[3][0] if len(numbers) > 3 else 1]
    return None


def _chosen(call: PaddedCall) -> list[Length] | None:
    """The tracer writes ``expand`` with a Where that replaces each -1. TensorRT can't take a shape from the data."""
    condition, sides = call.input(0).constant, (call.lengths(2), call.lengths(1))
    if condition is None or {condition.size} != set(map(len, sides)):
        return None
    return [sides[int(is_first)][at] for at, is_first in enumerate(condition.numpy().ravel())]


def _arithmetic(call: PaddedCall) -> list[Length] | None:
    first, second = call.lengths(0), call.lengths(1)
    if call.op_type in ("Sub", "Div") and any(length.real for length in second):
        return None
    longest = max(len(first), len(second))
    pairs = zip(first * (longest // len(first)), second * (longest // len(second)), strict=True)
    return [_combined(call, _ARITHMETIC[call.op_type], *pair) for pair in pairs]


def _product(call: PaddedCall, lengths: list[Length]) -> Length:
    return functools.reduce(functools.partial(_combined, call, operator.mul), lengths, Length(1))


def _combined(call: PaddedCall, operation: Callable[[Size, Size], Size], first: Length, second: Length) -> Length:
    padded = operation(first.padded, second.padded)
    if first.real is None and second.real is None:
        return Length(padded)
    return Length(padded, as_term(call.builder, operation(real_size(first), real_size(second))))


def real_size(length: Length) -> Size:
    """Return a size as the original graph has it."""
    return length.real or length.padded


def as_tensor(sizes: Term, like: ir.Value, call: PaddedCall) -> Term:
    """Give a vector of sizes the type and the rank of one of the graph's tensors."""
    facts = call.builder.inference[like]
    return (sizes.squeeze(0) if facts.shape == () else sizes).cast(facts.dtype or INT64)
