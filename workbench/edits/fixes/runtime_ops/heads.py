"""The parts that the attention operators share. Heads have the axes batch, head, position and feature."""

from __future__ import annotations

import onnx_ir as ir

from workbench.edits.builder.formulas import FLOAT, concatenate, stack
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.lowering import Call


def split_heads(term: Term, heads: Size) -> Term:
    """Split the last of three axes into heads."""
    batch, length, width = term.shape
    return term.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)


def joined_heads(term: Term) -> Term:
    """Undo `split_heads`."""
    batch, heads, length, width = term.shape
    return term.transpose(0, 2, 1, 3).reshape(batch, length, heads * width)


def scores_of(call: Call, query: Term, key: Term) -> Term:
    """Multiply queries and keys, with the node's scale. The scores are float32, so that a mask can't overflow."""
    scale = call.attribute("scale") or 1 / as_term(call.builder, query.shape[3], FLOAT).op("Sqrt")
    return (query @ key.transpose(0, 1, 3, 2)).cast(FLOAT) * scale


def rotated(heads: Term, positions: Term, cosines: Term, sines: Term, *, interleaved: bool, width: Size = 0) -> Term:
    """Apply rotary embeddings to the first ``width`` features. ``positions`` has the axes batch and position."""
    half = width // 2 if isinstance(width, Term) or width else cosines.shape[1]
    cos, sin = (
        table.take(positions.cast(ir.DataType.INT64)).slice(2, 0, half).unsqueeze(1) for table in (cosines, sines)
    )
    if interleaved:
        real, imaginary = heads.slice(3, 0, 2 * half, 2), heads.slice(3, 1, 2 * half, 2)
    else:
        real, imaginary = heads.slice(3, 0, half), heads.slice(3, half, 2 * half)
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    turned = stack(parts, 4).reshape(*heads.shape[:3], 2 * half) if interleaved else concatenate(parts, 3)
    is_whole = isinstance(half, int) and heads.fixed_shape[3] == 2 * half
    return turned if is_whole else concatenate([turned, heads.slice(3, 2 * half)], 3)


def refuse_any(call: Call, *, attributes: tuple[str, ...] = (), inputs: dict[int, str] | None = None) -> None:
    """Refuse a node that sets one of some attributes, or has one of some inputs."""
    used = [name for name in attributes if call.attribute(name)]
    used += [name for index, name in (inputs or {}).items() if call.optional(index) is not None]
    if used:
        raise call.refusal(f"it uses {used[0]}")
