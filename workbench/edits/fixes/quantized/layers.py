"""ONNX Runtime's other quantized operators. Each rounds where its kernel does, since that decides the ties."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.evaluator import evaluate
from workbench.edits.builder.formulas import FLOAT, INT32, concatenate, product, where
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.quantized.levels import Grid, grid_at, levels_of, saturated, single, zero_at
from workbench.edits.fixes.runtime_ops.family import (
    MICROSOFT,
    OPSET,
    Lower,
    in_channels_first,
    in_domain,
    window_attributes,
)
from workbench.edits.fixes.runtime_ops.normalization import embedded
from workbench.inputs.tensors import Array

_LEVELS = 256
_FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS = 13


def _real(call: Call, index: int) -> Term:
    """Dequantize an input that is followed by its scale and its zero point."""
    return grid_at(call, index + 1).real(call.input(index))


def _target(call: Call, index: int) -> Grid:
    return grid_at(call, index, call.input(0).dtype)


def _add(call: Call, left: Term, right: Term) -> Term:
    first, second, target = grid_at(call, 1), grid_at(call, 4), _target(call, 6)
    first_ratio, second_ratio = first.scale / target.scale, second.scale / target.scale
    offset = target.scale.like(target.zero) - (first_ratio * first.zero + second_ratio * second.zero)
    return saturated((left * first_ratio + (right * second_ratio + offset)).op("Round"), target.dtype)


def _mul(call: Call, left: Term, right: Term) -> Term:
    first, second, target = grid_at(call, 1), grid_at(call, 4), _target(call, 6)
    steps = (left - first.zero) * (right - second.zero) * (first.scale * second.scale / target.scale)
    return saturated((steps + target.zero).op("Round"), target.dtype)


def _of_two(formula: Callable[[Call, Term, Term], Term]) -> Lower:
    """Use a formula on two inputs' levels if it gives the kernel's result for every pair, and else look that up.

    The kernel fuses products and sums, so it rounds a rare pair the other way, and later layers amplify that.
    """

    def lower(call: Call) -> Term:
        dtype, left, right = call.input(0).dtype, levels_of(call.input(0)), levels_of(call.input(3))
        lowest = int(np.iinfo(dtype.numpy()).min)
        pairs = (np.indices((_LEVELS, _LEVELS)).reshape(2, -1) + lowest).astype(dtype.numpy())
        table = _kernels_results(call, pairs)
        computed = formula(call, *map(left.like, pairs)).constant if table is not None else None
        if table is None or (computed is not None and np.array_equal(computed.numpy(), table)):
            return formula(call, left, right)
        return left.like(table).take(((left - lowest) * _LEVELS + (right - lowest)).cast(INT32)).cast(dtype)

    return lower


def _kernels_results(call: Call, pairs: Array) -> Array | None:
    """Run a node on other operands, if its scales and zero points are constant."""
    given = [call.optional(index) for index in range(len(call.node.inputs))]
    tensors = [None if term is None else term.constant for term in given]
    tensors[0], tensors[3] = map(ir.Tensor, pairs)
    if any(term is not None and tensor is None for term, tensor in zip(given, tensors, strict=True)):
        return None
    results = evaluate(call.node, tensors, OPSET)
    return None if results is None else results[0].numpy()


def _elementwise(function: Callable[[Call, Term], Term]) -> Lower:
    return lambda call: _target(call, 3).quantized(function(call, _real(call, 0)))


def _softmax(call: Call) -> Term:
    real, axis, target = _real(call, 0), call.attribute("axis", -1), _target(call, 3)
    if call.attribute("opset") < _FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
        shares = real.op("Flatten", axis=axis).op("Softmax", axis=1).reshape(*real.shape)
    else:
        shares = real.moveaxis(axis, -1).op("Softmax", axis=real.rank - 1).moveaxis(-1, axis)
    return target.rounded(shares * (1 / target.scale).op("Floor"))


def _global_average_pool(call: Call) -> Term:
    source, target, x = grid_at(call, 1), _target(call, 3), call.input(0)
    axes = range(1, x.rank - 1) if call.attribute("channels_last") else range(2, x.rank)
    count = as_term(call.builder, product(x.shape[axis] for axis in axes), FLOAT)
    return target.rounded(
        source.centered(x).reduce("Sum", *axes, keepdims=True) * (source.scale / (target.scale * count))
    )


def _average_pool(call: Call) -> Term:
    x, window, channels_last = call.input(0), window_attributes(call), call.attribute("channels_last")
    sides = x.fixed_shape[1:-1] if channels_last else x.fixed_shape[2:]
    is_padded = any(window.get("pads", ())) or "SAME" in window.get("auto_pad", "")
    if list(sides) == list(window["kernel_shape"]) and not is_padded:
        return _global_average_pool(call)
    means = in_channels_first(
        _real(call, 0), lambda image: image.op("AveragePool", **window), channels_last=channels_last
    )
    target = _target(call, 3)
    return saturated((means / target.scale + target.zero).op("Round"), target.dtype)


def _max_pool(call: Call) -> Term:
    x, window = call.input(0), window_attributes(call)
    return in_channels_first(levels_of(x), lambda image: image.op("MaxPool", **window), channels_last=True).cast(
        x.dtype
    )


def _concat(call: Call) -> Term:
    parts = [_real(call, index) for index in range(2, len(call.node.inputs), 3)]
    return grid_at(call, 0).quantized(concatenate(parts, call.attribute("axis")))


def _where(call: Call) -> Term:
    return grid_at(call, 7).quantized(where(call.input(0), _real(call, 1), _real(call, 4)))


def _embed(call: Call) -> list[Term]:
    def weight(index: int) -> Term:
        return (levels_of(call.input(index)) - zero_at(call, index + 11)) * single(call.input(index + 6))

    return embedded(call, weight, None)[:2]


TABLE = in_domain(
    MICROSOFT,
    QLinearAdd=_of_two(_add),
    QLinearMul=_of_two(_mul),
    QLinearSigmoid=_elementwise(lambda _, x: x.op("Sigmoid")),
    QLinearLeakyRelu=_elementwise(lambda call, x: x.op("LeakyRelu", alpha=call.attribute("alpha", 0.01))),
    QLinearSoftmax=_softmax,
    QLinearGlobalAveragePool=_global_average_pool,
    QLinearAveragePool=_average_pool,
    NhwcMaxPool=_max_pool,
    QLinearConcat=_concat,
    QLinearWhere=_where,
    QEmbedLayerNormalization=_embed,
)
