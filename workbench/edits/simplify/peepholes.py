"""Nodes that do nothing, or that can skip the node before them. Each rule is exact, for NaN and -0.0 too."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.graphs.operators import constant_of, opset_of
from workbench.graphs.shapes.rules import TensorFacts, list_argument
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

_IDLE_IF_SHAPE_STAYS = ("Reshape", "Expand", "Flatten", "Tile")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_NEUTRAL = {"Mul": 1, "Div": 1, "Add": 0, "Sub": 0}


def unchanged_input(model: ir.Model, inference: SymbolicShapeInference, node: ir.Node) -> ir.Value | None:
    """Return the input that a node passes on unchanged, if it does nothing else."""
    op = node.op_type
    inputs = [inference[value] for value in node.inputs]
    output = inference[node.outputs[0]]
    if op in _NEUTRAL and len(inputs) == 2:
        sides = [(0, 1), (1, 0)] if op in ("Mul", "Add") else [(0, 1)]
        for data, constant in sides:
            if _is_neutral(constant_of(model, node.inputs[constant]), op) and _alike(inputs[data], output):
                return node.inputs[data]
        return None
    if not inputs:
        return None
    if op == "Dropout":
        training = node.inputs[2] if len(inputs) > 2 else None
        idle = opset_of(model) >= 7 and (training is None or inference[training].content == (0,))
    elif op == "Slice":
        idle = _alike(inputs[0], output) and set(list_argument(node, inputs, 4, "steps", [1]) or ()) == {1}
    elif op == "Pad":
        idle = set(list_argument(node, inputs, 1, "pads") or ()) == {0}
    elif op == "Transpose":
        perm = node.attributes.get_ints("perm")
        idle = perm is not None and list(perm) == sorted(perm)
    elif op == "Cast":
        idle = inputs[0].dtype is not None and inputs[0].dtype == node.attributes.get_int("to")
    elif op in ("Identity", "Concat", "Sum", "Max", "Min"):
        idle = len(inputs) == 1
    else:
        idle = op in _IDLE_IF_SHAPE_STAYS and _alike(inputs[0], output)
    return node.inputs[0] if idle else None


def _alike(first: TensorFacts, second: TensorFacts) -> bool:
    return first.shape is not None and (first.shape, first.dtype) == (second.shape, second.dtype)


def _is_neutral(tensor: ir.TensorProtocol | None, op: str) -> bool:
    if tensor is None or tensor.size != 1:
        return False
    value = tensor.numpy()
    if value.dtype.kind not in "fiu":
        return False
    # -0.0 + 0.0 is 0.0, and a later division would show the difference.
    keeps_sign = value.dtype.kind != "f" or _NEUTRAL[op] == 1 or bool(np.signbit(value).item()) == (op == "Add")
    return bool(value.item() == _NEUTRAL[op] and keeps_sign)


def join_transposes(node: ir.Node) -> bool:
    """Merge the Transpose before a Transpose into it, and return whether that was done."""
    earlier = _producer(node, ("Transpose",)) if node.op_type == "Transpose" else None
    if earlier is None:
        return False
    first = earlier.attributes.get_ints("perm")
    second = node.attributes.get_ints("perm")
    if first is None or second is None or sorted(first) != sorted(second):
        return False
    node.attributes["perm"] = ir.AttrInt64s("perm", [first[axis] for axis in second])
    node.replace_input_with(0, earlier.inputs[0])
    return True


def join_reshapes(inference: SymbolicShapeInference, node: ir.Node) -> bool:
    """Make a Reshape skip the one before it, unless it copies sizes from that. Returns whether it was done."""
    earlier = _producer(node, RESHAPES) if node.op_type == "Reshape" and len(node.inputs) == 2 else None
    if earlier is None:
        return False
    target = inference[node.inputs[1]].content
    if not node.attributes.get_int("allowzero", 0):
        if target is None:
            return False
        skipped = inference[node.inputs[0]].shape or ()
        source = inference[earlier.inputs[0]].shape or ()
        copied = [axis for axis, size in enumerate(target) if size == 0 or isinstance(size, str)]
        shared_rank = min(len(source), len(skipped))
        if any(axis >= shared_rank or source[axis] != skipped[axis] for axis in copied):
            return False
    node.replace_input_with(0, earlier.inputs[0])
    return True


def constant_target(inference: SymbolicShapeInference, node: ir.Node) -> list[int] | None:
    """Return a constant that can replace a Reshape's computed target shape, using 0 and -1 for dynamic sizes."""
    if node.op_type != "Reshape" or len(node.inputs) != 2:
        return None
    data, target = (inference[value] for value in node.inputs)
    if target.content is None or target.numbers is not None or 0 in target.content:
        return None
    own = dict(enumerate(data.shape or ()))
    sizes: list[int | None] = []
    for axis, size in enumerate(target.content):
        if isinstance(size, int):
            sizes.append(size)
        elif own.get(axis) == size:
            sizes.append(0)  # copies the input's size
        else:
            sizes.append(None)
    # Beside a size that may be 0, a -1 could be anything.
    if sizes.count(None) == 1 and all(size is None or size > 0 for size in sizes):
        return [-1 if size is None else size for size in sizes]
    known = [size for size in sizes if size is not None]
    return known if len(known) == len(sizes) else None


def _producer(node: ir.Node, op_types: tuple[str, ...]) -> ir.Node | None:
    earlier = node.inputs[0].producer() if node.inputs and node.inputs[0] is not None else None
    if earlier is None or earlier.domain or earlier.op_type not in op_types:
        return None
    return None if any(item.is_ref() for item in earlier.attributes.values()) else earlier
