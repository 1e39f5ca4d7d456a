"""The NCHWc operators, which ONNX Runtime's highest optimization level uses on x86.

Their tensors are declared [N, C, H, W], and hold their elements as [N, C / block, H, W, block]. Standard nodes between
them may rely on that, so each lowering keeps the layout, and only two lowerings in a row leave it out.
"""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from workbench.edits.builder.evaluator import evaluate
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.activations import activated
from workbench.edits.fixes.runtime_ops.family import OPSET, in_domain, window_attributes
from workbench.edits.fixes.runtime_ops.products import convolved

_DOMAIN = "com.microsoft.nchwc"
_TO_BLOCKS, _FROM_BLOCKS = (0, 1, 3, 4, 2), (0, 1, 4, 2, 3)


@functools.cache
def _block_of_this_processor() -> int | None:
    """Ask ONNX Runtime. No file states the size, so such a file works only on processors like the one that made it."""
    image = ir.Tensor(np.zeros((1, 4, 1, 1), np.float32))
    results = evaluate(ir.node("ReorderInput", [], domain=_DOMAIN), [image], OPSET)
    return None if results is None else results[0].shape.numpy()[1]


def _block(call: Call) -> int:
    block = _block_of_this_processor()
    if block is None:
        raise call.refusal("it was made for another kind of processor")
    return block


def _blocked(call: Call, image: Term) -> Term:
    batch, channels, height, width = image.shape
    blocks = image.reshape(batch, channels // _block(call), _block(call), height, width)
    return blocks.transpose(*_TO_BLOCKS).reshape(batch, channels, height, width)


def _plain(call: Call, index: int = 0) -> Term:
    """Return an input in the usual layout."""
    image = call.input(index)
    source = _before_blocking(call, image.value)
    if source is not None:
        return Term(call.builder, source)
    batch, channels, height, width = image.shape
    blocks = image.reshape(batch, channels // _block(call), height, width, _block(call))
    return blocks.transpose(*_FROM_BLOCKS).reshape(batch, channels, height, width)


def _before_blocking(call: Call, value: ir.Value | None) -> ir.Value | None:
    """Return the tensor that `_blocked` made a value from, if it did."""
    for op_type in ("Reshape", "Transpose", "Reshape"):
        node = None if value is None else value.producer()
        if node is None or node.op_type != op_type or node.name not in call.builder.draft.made_for:
            return None
        if op_type == "Transpose" and tuple(node.attributes["perm"].value) != _TO_BLOCKS:
            return None
        value = node.inputs[0]
    return value


def _reorder_input(call: Call) -> Term:
    image = call.input(0).moveaxis(-1, 1) if call.attribute("channels_last") else call.input(0)
    missing = -image.shape[1] % _block(call)
    return _blocked(call, image.pad(1, 0, missing) if isinstance(missing, Term) or missing else image)


def _reorder_output(call: Call) -> Term:
    image = _plain(call).slice(1, 0, call.attribute("channels"))
    return image.moveaxis(1, -1) if call.attribute("channels_last") else image


def _conv(call: Call) -> Term:
    block, stored = _block(call), call.input(1)
    outputs, inputs, height, width = (call.builder.size(stored.value, axis) for axis in range(4))
    if inputs >= block:
        blocks = stored.reshape(outputs // block, inputs // block, height, width, block, block)
        weights = blocks.transpose(0, 5, 1, 4, 2, 3)
    else:
        weights = stored.reshape(outputs // block, inputs, height, width, block).transpose(0, 4, 1, 2, 3)
    # An image with few channels, as at a network's start, comes in the usual layout.
    is_blocked = inputs >= block or (inputs == 1 and outputs == call.attribute("group", 1))
    image = _plain(call) if is_blocked else call.input(0)
    result = convolved(call, image, weights.reshape(outputs, inputs, height, width), call.optional(2))
    return _blocked(call, activated(call, result if call.optional(3) is None else result + _plain(call, 3)))


def _pool(call: Call) -> Term:
    return _blocked(call, _plain(call).op(call.op_type, **window_attributes(call)))


def _upsample(call: Call) -> Term:
    image = _plain(call)
    modes = {
        "mode": call.attribute("mode", "nearest"),
        "coordinate_transformation_mode": call.attribute("coordinate_transformation_mode", "asymmetric"),
    }
    no_region, scales = image.like(np.zeros(0)), image.like(np.array(call.attribute("scales")))
    return _blocked(call, image.op("Resize", no_region, scales, nearest_mode="floor", **modes))


TABLE = in_domain(
    _DOMAIN,
    ReorderInput=_reorder_input,
    ReorderOutput=_reorder_output,
    Conv=_conv,
    Upsample=_upsample,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), _pool),
)
