"""Attention, MultiHeadAttention and RotaryEmbedding."""

from __future__ import annotations

import math

from workbench.edits.builder.formulas import FLOAT, INT64, arange, concatenate, stack, where
from workbench.edits.builder.terms import Size, Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_domain, plus
from workbench.edits.fixes.runtime_ops.heads import joined_heads, refuse_any, rotated, scores_of, split_heads


def self_attention(call: Call, projected: Term, mask: Term | None, past: Term | None, bias: Term | None) -> list[Term]:
    """Compute Attention from its queries, keys and values, which lie side by side in ``projected``."""
    refuse_any(call, attributes=("do_rotary", "past_present_share_buffer"))
    width = (call.attribute("qkv_hidden_sizes") or [projected.shape[2] // 3])[0]
    parts = projected.slice(2, 0, width), projected.slice(2, width, 2 * width), projected.slice(2, 2 * width)
    query, key, value = (split_heads(part, call.attribute("num_heads")) for part in parts)
    past_length: Size = 0
    if past is not None:
        past_length = past.shape[3]
        key, value = concatenate([past.take(0), key], 2), concatenate([past.take(1), value], 2)
    scores = _masked_scores(call, query, key, mask, bias, past_length)
    present = [stack([key, value], 0)] if len(call.node.outputs) > 1 and call.node.outputs[1].name else []
    return [_weighted(scores, value), *present]


def _attention(call: Call) -> list[Term]:
    projected = plus(call.input(0) @ call.input(1), call.optional(2))
    return self_attention(call, projected, call.optional(3), call.optional(4), call.optional(5))


def _multi_head_attention(call: Call) -> list[Term]:
    refuse_any(call, inputs={8: "past_sequence_length", 9: "cache_indirection"})
    query, key, value = _projections(call)
    past_key = call.optional(6)
    if past_key is not None:
        key, value = concatenate([past_key, key], 2), concatenate([call.input(7), value], 2)
    past_length = 0 if past_key is None else past_key.shape[2]
    scores = _masked_scores(call, query, key, call.optional(4), call.optional(5), past_length)
    return [_weighted(scores, value), key, value, scores.cast(query.dtype)]


def _projections(call: Call) -> list[Term]:
    """Return MultiHeadAttention's queries, keys and values as heads. They may come packed, or as heads already."""
    parts = [call.optional(index) for index in range(3)]
    packed = next((part for part in parts if part is not None and part.rank == 5), None)
    if packed is not None:
        first = parts.index(packed)
        batch, length, heads, _, width = packed.shape
        parts[first:] = [packed.take(index, 3).reshape(batch, length, heads * width) for index in range(3 - first)]
    query, key, value = (part or call.input(index) for index, part in enumerate(parts))
    bias, width = call.optional(3), query.shape[2]
    if bias is not None:
        query = query + bias.slice(0, 0, width)
    if bias is not None and key.rank == 3:
        key, value = key + bias.slice(0, width, 2 * width), value + bias.slice(0, 2 * width)
    return [part if part.rank == 4 else split_heads(part, call.attribute("num_heads")) for part in (query, key, value)]


def _masked_scores(call: Call, query: Term, key: Term, mask: Term | None, bias: Term | None, past: Size) -> Term:
    scores = scores_of(call, query, key)
    keys = arange(call.builder, key.shape[2])
    offsets = None if bias is None else bias.cast(FLOAT)
    if mask is not None:
        allowed = _allowed_by(call, mask, keys, query.shape[0])
        offsets = plus(where(allowed, scores.like(0), call.attribute("mask_filter_value", -10000.0)), offsets)
    scores = plus(scores, offsets)
    if not call.attribute("unidirectional"):
        return scores
    rows = arange(call.builder, query.shape[2]).unsqueeze(1)
    # A single query sees all keys, wherever it stands.
    is_later = (keys > rows + past) & (rows.like(1) < query.shape[2])
    return where(is_later, -math.inf, scores)


def _allowed_by(call: Call, mask: Term, keys: Term, batch: Size) -> Term:
    """Say which keys count. A mask marks them, or lists where each row's keys end and then perhaps where they start."""
    if mask.rank in (2, 3):
        return (mask > 0).unsqueeze(*range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise call.refusal(f"its mask has {mask.rank} axes")
    bounds = mask.cast(INT64)
    # Where no starts follow the ends, the zeros take their place.
    has_starts = bounds.like(mask.shape[0]).equals(2 * batch).cast(INT64)
    starts = concatenate([bounds, bounds], 0).slice(0, batch, 2 * batch) * has_starts
    ends = bounds.slice(0, 0, batch)
    return (keys < ends.unsqueeze(1, 2, 3)) & ~(keys < starts.unsqueeze(1, 2, 3))


def _weighted(scores: Term, value: Term) -> Term:
    return joined_heads(scores.op("Softmax", axis=3).cast(value.dtype) @ value)


def _rotary_embedding(call: Call) -> Term:
    refuse_any(call, attributes=("is_packed_batching",))
    x, positions, cosines, sines = map(call.input, range(4))
    heads = x if x.rank == 4 else split_heads(x, call.attribute("num_heads") or x.shape[2] // (2 * cosines.shape[1]))
    if positions.rank < 2:  # the first position alone
        positions = (arange(call.builder, heads.shape[2]) + positions).unsqueeze(0)
    width = call.attribute("rotary_embedding_dim") or heads.shape[3]
    result = rotated(heads, positions, cosines, sines, interleaved=call.attribute("interleaved"), width=width)
    return result if x.rank == 4 else joined_heads(result)


TABLE = in_domain(
    MICROSOFT, Attention=_attention, MultiHeadAttention=_multi_head_attention, RotaryEmbedding=_rotary_embedding
)
