"""The shapes that ONNX Runtime gives at known sizes, for the operators where ONNX's inference can't be relied on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graphs.operators import constant_of
from workbench.graphs.shapes.rules import TensorFacts, list_argument

POOLS = ("MaxPool", "AveragePool", "LpPool")
_ENDLESS = (2**31 - 1, 2**63 - 1)


def exact_shape(model: ir.Model, node: ir.Node, inputs: Sequence[TensorFacts]) -> list[int] | None:
    """Return the shape of a node's outputs, if there is a rule for it here and all that it depends on is known."""
    shape = inputs[0].static_shape if inputs and not node.domain else None
    if shape is None:
        return None
    if node.op_type in POOLS:
        return _pooled(node, shape)
    if node.op_type == "Slice":
        return _sliced(node, inputs, shape)
    if node.op_type == "Squeeze" and list_argument(node, inputs, 1, "axes") == []:
        return [size for size in shape if size != 1]
    if node.op_type == "Range":
        return _counted([constant_of(model, value) for value in node.inputs])
    if node.op_type == "Resize" and len(node.inputs) == 3:
        return _scaled(node, shape, constant_of(model, node.inputs[2]))
    return None


def may_drop_a_window(node: ir.Node) -> bool:
    """Return whether a node is a pooling whose last window, at some size, would start behind its input."""
    if node.op_type not in POOLS or node.domain:
        return False
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        return True
    rounds_up = bool(node.attributes.get_int("ceil_mode"))
    return rounds_up and any(window.stride + window.pad_after > window.extent for window in _windows(node))


@dataclass(frozen=True)
class _Window:
    """A pooling's window along one axis. Its ``extent`` includes the gaps of a dilation."""

    extent: int
    stride: int
    pad_before: int
    pad_after: int

    def count(self, size: int, *, rounds_up: bool) -> int:
        room = size + self.pad_before + self.pad_after - self.extent
        if not rounds_up:
            return room // self.stride + 1
        last = -(-room // self.stride)
        starts_behind_input = last * self.stride >= size + self.pad_before
        return last if starts_behind_input else last + 1


def _windows(node: ir.Node) -> list[_Window]:
    kernel = node.attributes.get_ints("kernel_shape", ())
    rank = len(kernel)
    strides, dilations = (node.attributes.get_ints(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attributes.get_ints("pads") or [0] * 2 * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=False)]
    return list(map(_Window, extents, strides, pads[:rank], pads[rank:]))


def _pooled(node: ir.Node, shape: list[int]) -> list[int] | None:
    windows = _windows(node)
    if len(windows) != len(shape) - 2 or any(window.stride < 1 for window in windows):
        return None
    if node.attributes.get_string("auto_pad", "").startswith("SAME"):
        return None
    axes = zip(windows, shape[2:], strict=True)
    sizes = [window.count(size, rounds_up=bool(node.attributes.get_int("ceil_mode"))) for window, size in axes]
    return [*shape[:2], *sizes] if min(sizes, default=0) > 0 else None


def _sliced(node: ir.Node, inputs: Sequence[TensorFacts], shape: list[int]) -> list[int] | None:
    starts, ends = list_argument(node, inputs, 1, "starts"), list_argument(node, inputs, 2, "ends")
    if starts is None or ends is None:
        return None
    axes = list_argument(node, inputs, 3, "axes", range(len(starts)))
    steps = list_argument(node, inputs, 4, "steps", [1] * len(starts))
    if axes is None or steps is None or 0 in steps or not all(-len(shape) <= axis < len(shape) for axis in axes):
        return None
    sizes = list(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        # Unlike in Python, the largest integer means "to the end" backwards too, and a start is never before 0.
        sizes[axis] = len(range(shape[axis])[max(start, -shape[axis]) : None if end in _ENDLESS else end : step])
    return sizes


def _counted(constants: Sequence[ir.TensorProtocol | None]) -> list[int] | None:
    numbers = [tensor.numpy().item() for tensor in constants if tensor is not None and tensor.size == 1]
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)) or not numbers[2]:
        return None
    start, limit, step = numbers
    return [max(math.ceil((limit - start) / step), 0)]


def _scaled(node: ir.Node, shape: list[int], scales: ir.TensorProtocol | None) -> list[int] | None:
    crops = "crop" in node.attributes.get_string("coordinate_transformation_mode", "")
    if scales is None or scales.size != len(shape) or crops or "axes" in node.attributes:
        return None
    return [int(size) for size in scales.numpy() * np.array(shape, np.float32)]  # in float32, 10 * 0.7 is 7
