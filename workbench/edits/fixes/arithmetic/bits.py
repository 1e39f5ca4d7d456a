"""Rewrites shifts and bitwise operators as arithmetic in int64, which holds a uint64 by its bits."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.formulas import (
    FLOAT,
    INT64,
    where,
    wrapped,
)
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering
from workbench.inputs.tensors import Array

_LOWEST = -(2**63)
_POWERS = np.array([1 << bit for bit in range(64)], np.uint64).view(np.int64)


def _lower(call: Call) -> Term:
    dtype = call.input(0).dtype
    first = _widened(call.input(0))
    if call.op_type == "BitwiseNot":
        return (-1 if _has_sign_bit(dtype) else 2**dtype.bitwidth - 1) - first
    second = _widened(call.input(1))
    if call.op_type == "BitShift":
        shift = _left if call.attribute("direction") == "LEFT" else _right
        return shift(first, second, dtype)
    shared = _and(first, second, dtype)
    if call.op_type == "BitwiseAnd":
        return shared
    return (first - shared) + (second if call.op_type == "BitwiseOr" else second - shared)


def _widened(term: Term) -> Term:
    return (term.cast(FLOAT) if term.dtype == ir.DataType.UINT8 else term).cast(INT64)  # TensorRT's only cast of uint8


def _has_sign_bit(dtype: ir.DataType) -> bool:
    return dtype.is_signed() or dtype.bitwidth == 64


def _and(first: Term, second: Term, dtype: ir.DataType) -> Term:
    if first.constant is not None:
        first, second = second, first
    sign = -(2 ** (dtype.bitwidth - 1))
    bits = list(range(dtype.bitwidth - _has_sign_bit(dtype)))
    if second.constant is not None:
        masks = second.constant.numpy()
        if ((masks >= 0) & (masks < 2**62) & (masks & (masks + 1) == 0)).all():  # only the lowest bits
            return first % (second + 1)
        bits = [bit for bit in bits if (masks >> bit & 1).any()] or [0]
    powers = first.like(_POWERS[bits])
    one, other = (where(term < 0, term - sign, term).unsqueeze(-1) // powers % 2 for term in (first, second))
    shared = (one * other * powers).cumsum(-1).take(-1, -1)  # ONNX Runtime's ReduceSum rounds large integers
    return where((first < 0) & (second < 0), shared + sign, shared)


def _left(number: Term, amount: Term, dtype: ir.DataType) -> Term:
    return wrapped(number * _entry(_POWERS, amount), dtype)


def _right(number: Term, amount: Term, dtype: ir.DataType) -> Term:
    divisor = _entry(_POWERS[:63], amount)

    def shifted(positive: Term) -> Term:
        # Before version 1.32, ONNX Runtime's Max is wrong for large int64.
        return where(divisor > 0, positive // where(divisor > 0, divisor, 1), 0)

    if dtype.is_signed():
        return where(number < 0, -1 - shifted(-1 - number), shifted(number))
    if _has_sign_bit(dtype):
        return where(number < 0, shifted(number - _LOWEST) + _entry(_POWERS[::-1], amount), shifted(number))
    return shifted(number)


def _entry(table: Array, index: Term) -> Term:
    """Look up an index, with 0 for any beyond the table."""
    return index.like(np.append(table, 0)).take(where((index >= 0) & (index < len(table)), index, len(table)))


FIX = lowering(
    "Write bit operations as integer arithmetic",
    is_op("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
    _lower,
    cost="An and, or or xor of two tensors works on each bit separately, which takes up to 63 times their memory.",
)
