"""Nodes that do nothing, or that can skip the node before them. Each rule is exact, for NaN and -0.0 too."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.graphs.operators import constant_of, opset_of
from workbench.graphs.shapes.rules import TensorFacts, list_argument
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

_SAME_IF_SHAPE_IS = ("Reshape", "Expand", "Flatten", "Tile")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_NEUTRAL = {"Mul": 1, "Div": 1, "Add": 0, "Sub": 0}


def stand_in(model: ir.Model, inference: SymbolicShapeInference, node: ir.Node) -> ir.Value | None:
    """Give the input that a node hands on unchanged."""
    op, inputs, result = node.op_type, [inference[value] for value in node.inputs], inference[node.outputs[0]]
    if op in _NEUTRAL and len(inputs) == 2:
        sides = [(0, 1), (1, 0)] if op in ("Mul", "Add") else [(0, 1)]
        kept = (
            a for a, b in sides if _is_neutral(constant_of(model, node.inputs[b]), op) and _alike(inputs[a], result)
        )
        return next((node.inputs[index] for index in kept), None)
    if not inputs:
        return None
    if op == "Dropout":
        training = node.inputs[2] if len(inputs) > 2 else None
        idle = opset_of(model) >= 7 and (training is None or inference[training].content == (0,))
    elif op == "Slice":
        idle = _alike(inputs[0], result) and set(list_argument(node, inputs, 4, "steps", [1]) or ()) == {1}
    elif op == "Pad":
        idle = set(list_argument(node, inputs, 1, "pads") or ()) == {0}
    elif op == "Transpose":
        idle = (perm := node.attributes.get_ints("perm")) is not None and list(perm) == sorted(perm)
    elif op == "Cast":
        idle = inputs[0].dtype is not None and inputs[0].dtype == node.attributes.get_int("to")
    else:
        is_lone = op in ("Identity", "Concat", "Sum", "Max", "Min") and len(inputs) == 1
        idle = is_lone or (op in _SAME_IF_SHAPE_IS and _alike(inputs[0], result))
    return node.inputs[0] if idle else None


def _alike(first: TensorFacts, second: TensorFacts) -> bool:
    return first.shape is not None and (first.shape, first.dtype) == (second.shape, second.dtype)


def _is_neutral(tensor: ir.TensorProtocol | None, op: str) -> bool:
    if tensor is None or tensor.size != 1 or (value := tensor.numpy()).dtype.kind not in "fiu":
        return False
    # -0.0 + 0.0 is 0.0, which a later division tells from -0.0.
    keeps_sign = value.dtype.kind != "f" or _NEUTRAL[op] == 1 or bool(np.signbit(value).item()) == (op == "Add")
    return bool(value.item() == _NEUTRAL[op] and keeps_sign)


def join_transposes(node: ir.Node) -> bool:
    """Let a Transpose do the one before it too."""
    earlier = _producer(node, ("Transpose",)) if node.op_type == "Transpose" else None
    first, second = (item.attributes.get_ints("perm") if item else None for item in (earlier, node))
    if earlier is None or first is None or second is None or sorted(first) != sorted(second):
        return False
    node.attributes["perm"] = ir.AttrInt64s("perm", [first[axis] for axis in second])
    node.replace_input_with(0, earlier.inputs[0])
    return True


def join_reshapes(inference: SymbolicShapeInference, node: ir.Node) -> bool:
    """Let a Reshape skip the one before it, unless it copies sizes from that."""
    earlier = _producer(node, RESHAPES) if node.op_type == "Reshape" and len(node.inputs) == 2 else None
    if earlier is None:
        return False
    target = inference[node.inputs[1]].content
    if not node.attributes.get_int("allowzero", 0):
        skipped, source = (inference[item.inputs[0]].shape or () for item in (node, earlier))
        copied = [axis for axis, size in enumerate(target or ()) if size == 0 or isinstance(size, str)]
        if target is None or any(not source[axis:] or source[axis] != (*skipped[axis:], None)[0] for axis in copied):
            return False
    node.replace_input_with(0, earlier.inputs[0])
    return True


def constant_target(inference: SymbolicShapeInference, node: ir.Node) -> list[int] | None:
    """Give a Reshape's computed target as a constant, where 0 or -1 can say the same."""
    if node.op_type != "Reshape" or len(node.inputs) != 2:
        return None
    data, target = (inference[value] for value in node.inputs)
    if target.content is None or target.numbers is not None or 0 in target.content:
        return None
    own = dict(enumerate(data.shape or ()))
    sizes = [
        size if isinstance(size, int) else 0 if own.get(axis) == size else None
        for axis, size in enumerate(target.content)
    ]
    # Beside a size that may be 0, a -1 could be anything.
    if sizes.count(None) == 1 and all(size is None or size > 0 for size in sizes):
        return [-1 if size is None else size for size in sizes]
    known = [size for size in sizes if size is not None]
    return known if len(known) == len(sizes) else None


def _producer(node: ir.Node, op_types: tuple[str, ...]) -> ir.Node | None:
    earlier = node.inputs[0].producer() if node.inputs and node.inputs[0] is not None else None
    plain = earlier and not earlier.domain and not any(item.is_ref() for item in earlier.attributes.values())
    return earlier if earlier and plain and earlier.op_type in op_types else None
