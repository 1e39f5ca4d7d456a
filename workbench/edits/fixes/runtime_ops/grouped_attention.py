"""GroupQueryAttention. Each row of a batch has a length of its own, and its new keys go behind its own past ones."""

from __future__ import annotations

import math

from workbench.edits.builder.formulas import FLOAT, INT64, arange, concatenate, where
from workbench.edits.builder.terms import Size, Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_domain
from workbench.edits.fixes.runtime_ops.heads import joined_heads, refuse_any, rotated, scores_of, split_heads
from workbench.edits.fixes.runtime_ops.normalization import normalized


def _group_query_attention(call: Call) -> list[Term]:
    refuse_any(
        call,
        attributes=("sliding_window_cache", "kv_cache_bit_width", "qk_output"),
        inputs={12: "k_scale", 13: "v_scale", 16: "query_seqlens"},
    )
    query, key, value = _projections(call)
    length = query.shape[2]
    totals = call.input(5).cast(INT64).reshape(-1, 1) + 1
    longest = call.input(6).cast(INT64).reshape()
    # A first prompt may be padded behind its end, and has no past.
    starts = where(longest.equals(length), 0, totals - length)
    positions = starts + arange(call.builder, length)
    if call.attribute("do_rotary"):
        tables, interleaved = (call.input(7), call.input(8)), call.attribute("rotary_interleaved")
        query, key = (
            rotated(part, call.optional(9) or positions, *tables, interleaved=interleaved) for part in (query, key)
        )
    key = _present(call.optional(3), key, starts, longest)
    value = _present(call.optional(4), value, starts, longest)
    weights = _weights(call, query, _for_each_query_head(call, key), positions, totals)
    return [joined_heads(weights.cast(value.dtype) @ _for_each_query_head(call, value)), key, value]


def _projections(call: Call) -> tuple[Term, Term, Term]:
    heads, shared = call.attribute("num_heads"), call.attribute("kv_num_heads")
    if call.optional(1) is None:
        packed = split_heads(call.input(0), heads + 2 * shared)
        query, key, value = packed.slice(1, 0, heads), packed.slice(1, heads, -shared), packed.slice(1, -shared)
    else:
        query = split_heads(call.input(0), heads)
        key, value = split_heads(call.input(1), shared), split_heads(call.input(2), shared)
    if call.optional(14) is not None:
        epsilon = call.attribute("qk_norm_epsilon", 1e-6)
        query = normalized(query, call.input(14), None, call.attribute("q_norm_epsilon", epsilon), centers=False).result
        key = normalized(key, call.input(15), None, call.attribute("k_norm_epsilon", epsilon), centers=False).result
    return query, key, value


def _present(past: Term | None, new: Term, starts: Term, longest: Term) -> Term:
    """Put each row's new keys or values at its start, with zeros behind them. The cache never gets shorter."""
    batch, heads, length, width = new.shape
    held: Size = 0 if past is None else past.shape[2]
    size = where(longest < held, held, longest)
    places = arange(new.builder, size)
    offsets = places - starts
    sources = where(offsets < 0, places, where(offsets < length, offsets, length) + held)
    zeros = new.like(0).expand(batch, heads, 1, width)
    pool = concatenate([new, zeros] if past is None else [past, new, zeros], 2)
    indices = sources.unsqueeze(1, 3).expand(batch, heads, size, width)
    return pool.op("GatherElements", indices, axis=2)


def _for_each_query_head(call: Call, shared: Term) -> Term:
    heads, groups = call.attribute("num_heads"), call.attribute("kv_num_heads")
    return shared if heads == groups else shared.take(arange(call.builder, heads) // (heads // groups), 1)


def _weights(call: Call, query: Term, key: Term, positions: Term, totals: Term) -> Term:
    scores = scores_of(call, query, key)
    cap, bias, window = call.attribute("softcap"), call.optional(10), call.attribute("local_window_size", -1)
    if cap:
        scores = (scores / cap).op("Tanh") * cap
    size = key.shape[2]
    keys = arange(call.builder, size)
    if bias is not None:  # it may be shorter than the cache
        scores = scores + bias.cast(FLOAT).take(where(keys < bias.shape[3], keys, 0), 3)
    ends = totals.unsqueeze(1, 2)
    if call.attribute("causal", 1):
        own = positions.unsqueeze(1, 3) + 1
        ends = where(own < ends, own, ends)
    allowed = keys < ends
    if window >= 0:
        allowed = allowed & ~(keys < ends - window)
    scores = where(allowed, scores, -math.inf)
    sink = call.optional(11)
    if sink is None and call.attribute("smooth_softmax") != 1:
        return scores.op("Softmax", axis=3)
    # A sink is one more score, which takes its share and belongs to no value.
    extra = scores.like(0) if sink is None else sink.cast(FLOAT).unsqueeze(1, 2)
    return concatenate([scores, extra.expand(*query.shape[:3], 1)], 3).op("Softmax", axis=3).slice(3, 0, -1)


TABLE = in_domain(MICROSOFT, GroupQueryAttention=_group_query_attention)
