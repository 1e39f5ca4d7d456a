"""The operators that have only their weights quantized, and packed into bytes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.formulas import where
from workbench.edits.builder.terms import Term
from workbench.edits.builder.wiring import add_weight, graph_of
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_domain, plus
from workbench.graphs.io.lazy_weights import Weight, is_large
from workbench.inputs.tensors import Array

# What the 16 codes of bitsandbytes stand for.
_FP4_SIZES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
_CODEBOOKS = np.array([[*_FP4_SIZES, *-_FP4_SIZES], _NF4], np.float32)


def _stored(call: Call, index: int) -> ir.TensorProtocol:
    tensor = call.input(index).constant
    if tensor is None:
        raise call.refusal("its weights aren't constant")
    return tensor


def _weight(call: Call, compute: Callable[[], Array], dtype: ir.DataType) -> Term:
    """Add a weight that is computed whenever it is read. As floats, all of them together might not fit in memory."""

    def fetch() -> ir.TensorProtocol:
        return ir.Tensor(np.ascontiguousarray(compute(), dtype.numpy()), dtype)

    tensor, draft = fetch(), call.builder.draft
    name = draft.tensor_names.like(f"{call.node.name}_weight")
    held = Weight(fetch, tensor) if is_large(tensor) else tensor
    return Term(call.builder, add_weight(draft, graph_of(call.node), name, held, call.node))


def _unpacked(packed: Array, bits: int) -> Array:
    """Split the bytes along the last axis into numbers, the lowest bits first."""
    numbers: Array = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return numbers.reshape(*packed.shape[:-1], -1).astype(np.float32)


def _matmul_bits(call: Call) -> Term:
    depth, columns, block, bits = *map(call.attribute, ("K", "N", "block_size")), call.attribute("bits", 4)
    packed, scales = _stored(call, 1), _stored(call, 2)
    zeros, groups = (None if call.optional(index) is None else _stored(call, index) for index in (3, 4))
    if 8 % bits or call.attribute("weight_prepacked") or not packed.size:
        raise call.refusal("its weights are packed in another way than ONNX Runtime's CPU kernel takes")

    def matrix() -> Array:
        blocks = np.arange(depth) // block if groups is None else groups.numpy()[:depth]
        levels = _unpacked(packed.numpy().reshape(columns, -1), bits)[:, :depth]
        if zeros is None:
            levels -= 2 ** (bits - 1)
        else:
            rows = zeros.numpy().reshape(columns, -1)
            levels -= (_unpacked(rows, bits) if rows.dtype == np.uint8 else rows)[:, blocks]
        return np.transpose(levels * scales.numpy().reshape(columns, -1)[:, blocks])

    return plus(call.input(0) @ _weight(call, matrix, scales.dtype), call.optional(5))


def _matmul_codes(call: Call) -> Term:
    depth, columns, block, kind = map(call.attribute, ("K", "N", "block_size", "quant_type"))
    packed, peaks, transposes = _stored(call, 1), _stored(call, 2), call.attribute("transB", 1)

    def matrix() -> Array:
        pairs = packed.numpy().ravel()
        codes = np.stack([pairs >> 4, pairs & 15], 1).ravel()[: columns * depth]
        values: Array = _CODEBOOKS[kind][codes] * peaks.numpy().ravel().repeat(block)[: codes.size]
        return values.reshape(columns, depth).T if transposes else values.reshape(columns, depth)

    return call.input(0) @ _weight(call, matrix, peaks.dtype)


def _gather(call: Call) -> Term:
    data, scales, indices = _stored(call, 0), _stored(call, 2), call.input(1)
    zeros = None if call.optional(3) is None else _stored(call, 3)
    bits, block = call.attribute("bits", 4), call.attribute("block_size", 128)
    axis, blocked_axis = call.attribute("gather_axis", 0), call.attribute("quantize_axis", 1)
    is_packed = data.dtype == ir.DataType.UINT8

    def numbers(tensor: ir.TensorProtocol) -> Array:
        return _unpacked(tensor.numpy(), bits) if is_packed else tensor.numpy().astype(np.float32)

    def table() -> Array:
        levels = numbers(data)
        size = levels.shape[blocked_axis]
        blocks = np.arange(size) // (block or size)
        if zeros is not None:
            levels -= numbers(zeros).take(blocks, blocked_axis)
        elif is_packed:
            levels -= 2 ** (bits - 1)
        return np.asarray(levels * scales.numpy().take(blocks, blocked_axis))

    weight = _weight(call, table, scales.dtype)
    size = weight.shape[axis]
    # An index that is out of range gives zeros.
    is_inside = (indices < size) & (indices > -1 - size)
    later_axes = range(indices.rank, indices.rank + weight.rank - axis % weight.rank - 1)
    return where(is_inside.unsqueeze(*later_axes), weight.take(where(is_inside, indices, 0), axis), 0)


TABLE = in_domain(MICROSOFT, MatMulNBits=_matmul_bits, MatMulBnb4=_matmul_codes, GatherBlockQuantized=_gather)
