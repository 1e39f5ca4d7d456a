"""Normalizations, alone and fused with a sum or with embeddings. Their statistics are computed in float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.edits.builder.formulas import FLOAT, INT32, along, arange
from workbench.edits.builder.terms import Term, as_term, vector
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_channels_first, in_domain, plus
from workbench.graphs.operators import opset_of

_FIRST_OPSET_WITH_LAYER_NORM = 17


class Normalized(NamedTuple):
    """A ``result``, and the statistics behind it."""

    result: Term
    mean: Term
    inverse_deviation: Term


def normalized(
    x: Term, gain: Term, shift: Term | None, epsilon: float, *, axis: int = -1, centers: bool = True
) -> Normalized:
    """Normalize over the axes from one on. Without ``centers`` it is by the root mean square."""
    axes = range(axis - x.rank if axis >= 0 else axis, 0)
    wide = x.cast(FLOAT)
    mean = wide.reduce("Mean", *axes, keepdims=True)
    centered = wide - mean if centers else wide
    deviation = ((centered * centered).reduce("Mean", *axes, keepdims=True) + epsilon).op("Sqrt")
    if centers and opset_of(x.builder.model) >= _FIRST_OPSET_WITH_LAYER_NORM:
        result = x.op("LayerNormalization", *filter(None, [gain, shift]), axis=axis, epsilon=epsilon)
    else:
        result = plus((centered / deviation).cast(gain.dtype) * gain, shift)
    return Normalized(result, mean if centers else mean * 0, 1 / deviation)


def _simplified(call: Call) -> list[Term]:
    epsilon, axis = call.attribute("epsilon", 1e-5), call.attribute("axis", -1)
    result, _, inverse = normalized(call.input(0), call.input(1), None, epsilon, axis=axis, centers=False)
    return [result, inverse]


def _skip(call: Call) -> list[Term]:
    centers = call.op_type == "SkipLayerNormalization"
    shift, bias = (call.optional(3), call.optional(4)) if centers else (None, call.optional(3))
    total = plus(call.input(0) + call.input(1), bias)
    return [*normalized(total, call.input(2), shift, call.attribute("epsilon", 1e-12), centers=centers), total]


def embedded(call: Call, weight: Callable[[int], Term], positions: Term | None) -> list[Term]:
    """Compute EmbedLayerNormalization. ``weight`` returns one of the node's inputs as floats."""
    ids, segments, mask = call.input(0), call.optional(1), call.optional(7)
    batch, length = ids.shape
    total = weight(2).take(ids) + weight(3).take(positions or arange(call.builder, length))
    if segments is not None and call.optional(4) is not None:
        total = total + weight(4).take(segments)
    lengths = (
        as_term(call.builder, 0, INT32).expand(batch) if mask is None else mask.equals(1).cast(INT32).reduce("Sum", 1)
    )
    return [normalized(total, weight(5), weight(6), call.attribute("epsilon", 1e-12)).result, lengths, total]


def _group_norm(call: Call, x: Term) -> Term:
    groups = call.attribute("groups")

    def normalize(image: Term) -> Term:
        rows = image.cast(FLOAT).op("Reshape", vector(call.builder, [0, groups, -1]))
        neutral = rows.like(np.ones(groups)), rows.like(np.zeros(groups))
        rows = rows.op("InstanceNormalization", *neutral, epsilon=call.attribute("epsilon", 1e-5))
        gain, shift = (along(call.input(index).cast(FLOAT), 1, image.rank) for index in (1, 2))
        result = rows.reshape(*image.shape) * gain + shift
        return (result * result.op("Sigmoid") if call.attribute("activation") else result).cast(x.dtype)

    return in_channels_first(x, normalize, channels_last=call.attribute("channels_last", 1))


def _skip_group_norm(call: Call) -> list[Term]:
    if not call.attribute("channels_last", 1):
        raise call.refusal("ONNX Runtime defines it only with the channels last")
    skip = call.input(3)
    total = plus(call.input(0) + (skip.unsqueeze(1, 2) if skip.rank == 2 else skip), call.optional(4))
    return [_group_norm(call, total), total]


TABLE = {
    **in_domain("", SimplifiedLayerNormalization=_simplified),
    **in_domain(
        MICROSOFT,
        SkipLayerNormalization=_skip,
        SkipSimplifiedLayerNormalization=_skip,
        EmbedLayerNormalization=lambda call: embedded(call, call.input, call.optional(8)),
        GroupNorm=lambda call: _group_norm(call, call.input(0)),
        SkipGroupNorm=_skip_group_norm,
    ),
}
