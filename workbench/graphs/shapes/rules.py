"""Shape rules for the operators where ONNX's own inference knows too little, or can be wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.graphs.shapes.dimensions import Size, Sizes, broadcast, product, quotient

Guess = Sequence[Size | None] | None


@dataclass(frozen=True)
class TensorFacts:
    """What is true of a tensor whatever the model's inputs are.

    Attributes:
        content: The elements of a short integer or boolean list, such as a shape.
    """

    dtype: ir.DataType | None = None
    shape: Sizes | None = None
    content: Sizes | None = None

    @property
    def numbers(self) -> list[int] | None:
        """The content, if no symbol is in it."""
        numbers = [item for item in self.content or () if isinstance(item, int)]
        return numbers if self.content is not None and len(numbers) == len(self.content) else None

    @property
    def static_shape(self) -> list[int] | None:
        """The shape, if no symbol is in it."""
        return TensorFacts(content=self.shape).numbers


def list_argument(node: ir.Node, inputs: Sequence[TensorFacts], position: int, name: str, default: Any = None) -> Any:
    """Return integers that are an attribute in old opsets and an input in later ones. None means unknown."""
    if name in node.attributes:
        return list(node.attributes[name].value)
    if position < len(inputs) and node.inputs[position] is not None:
        return inputs[position].numbers
    return default


def content_of(node: ir.Node, inputs: Sequence[TensorFacts]) -> Guess:
    """Compute the elements of a node's output if it is a scalar or a list, which follows arithmetic on shapes."""
    op = node.op_type
    if op in ("Shape", "Size") and inputs[0].shape is not None:
        shape = inputs[0].shape
        start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", len(shape))
        return shape[start:end] if op == "Shape" else [product(shape)]
    first = inputs[0].content if inputs else None
    if first is None:
        return None
    if op in ("Identity", "Reshape", "Squeeze", "Unsqueeze"):
        return first
    if op == "Cast" and node.attributes.get_int("to") == ir.DataType.INT64:
        return first
    if op == "Gather":
        indices = inputs[1].numbers
        if indices is None:
            return None
        return [first[index] if -len(first) <= index < len(first) else None for index in indices]
    if op == "Slice":
        starts, ends = list_argument(node, inputs, 1, "starts"), list_argument(node, inputs, 2, "ends")
        known = starts and ends and list_argument(node, inputs, 4, "steps", [1]) == [1]
        return first[starts[0] : ends[0]] if known else None
    return _combined_content(op, inputs)


def _combined_content(op: str, inputs: Sequence[TensorFacts]) -> Guess:
    """Compute the elements for an operator that needs the elements of all its inputs."""
    contents = [facts.content for facts in inputs if facts.content is not None]
    if len(contents) < len(inputs):
        return None
    if op == "Concat":
        return [item for content in contents for item in content]
    if op not in ("Mul", "Div", "Equal", "Where") or inputs[-1].dtype != ir.DataType.INT64:
        return None
    length = max(map(len, contents))
    if any(len(content) not in (1, length) for content in contents):
        return None
    columns = zip(*(content * (length // max(len(content), 1)) for content in contents), strict=True)
    return [_elementwise(op, *column) for column in columns]


def _elementwise(op: str, first: Size, second: Size, third: Size = 0) -> Size | None:
    if op == "Mul":
        return product((first, second))
    if op == "Div":
        return quotient([first], [second])
    if op == "Where":
        return second if first else third
    numbers = [item for item in (first, second) if isinstance(item, int)]
    if first == second or len(numbers) == 2:
        return int(first == second)
    return 0 if numbers and numbers[0] < 0 else None


def shape_from_content(node: ir.Node, inputs: Sequence[TensorFacts]) -> Guess:
    """Return the shape of an output that is computed from other shapes."""
    op = node.op_type
    if op in ("Concat", "Split") and len(node.inputs if op == "Concat" else node.outputs) == 1:
        return inputs[0].shape
    if op == "ConstantOfShape":
        return _target(inputs[0])
    if op == "Range" and (inputs[0].content, inputs[2].content) == ((0,), (1,)):
        return [size if isinstance(size, str) else None for size in inputs[1].content or [None]]
    if op == "Expand" and inputs[0].shape is not None and inputs[1].content is not None:
        return broadcast(inputs[0].shape, inputs[1].content)
    if op == "Reshape" and len(inputs) > 1:
        return _reshaped(inputs[0].shape, _target(inputs[1]), node.attributes.get_int("allowzero") == 1)
    return None


def _target(facts: TensorFacts) -> Guess:
    """Return the shape that a list of sizes asks for. If only the list's length is known, that is the rank."""
    if facts.content is not None:
        return facts.content
    length = facts.static_shape
    if length and length[0] < 64:
        return [None] * length[0]
    return None


def _reshaped(shape: Sizes | None, target: Guess, allow_zero: bool) -> Guess:
    if target is None:
        return None
    copied = dict(enumerate(shape or ()))
    sizes = [copied.get(axis) if size == 0 and not allow_zero else size for axis, size in enumerate(target)]
    others = [size for size in sizes if size is not None and size != -1]
    rest = quotient(shape, others) if shape is not None and len(others) == len(sizes) - 1 else None
    return [rest if size == -1 else size for size in sizes]


def first_unreliable_axis(
    node: ir.Node, inputs: Sequence[TensorFacts], constants: Sequence[ir.TensorProtocol | None]
) -> int | None:
    """Return the first axis at which runtimes may round or clamp differently from ONNX's inference, if any."""
    op = node.op_type
    attributes = node.attributes
    padded_itself = attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
    if op.endswith("Pool") and (attributes.get_int("ceil_mode") or (padded_itself and "dilations" in attributes)):
        return 2
    if op == "MaxUnpool" or (op == "ConvTranspose" and (padded_itself or "output_shape" in attributes)):
        return 2
    if op in ("Resize", "Upsample"):
        floats = [item.numpy() for item in constants[1:] if item is not None and item.dtype.is_floating_point()]
        exact = all((scales * 8 % 1 == 0).all() for scales in floats) and "scales" not in attributes
        plain = attributes.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"
        crops = "crop" in (attributes.get_string("coordinate_transformation_mode") or "")
        return None if exact and plain and not crops else 0
    if op == "Slice" and min(list_argument(node, inputs, 4, "steps", [1]) or [0]) < 1:
        return 0
    if op == "Einsum" and _may_broadcast(attributes.get_string("equation", ""), inputs):
        return 0
    is_float_range = op == "Range" and inputs[0].dtype is not None and inputs[0].dtype.is_floating_point()
    return 0 if is_float_range or op in ("DFT", "STFT") else None


def has_unreliable_rank(node: ir.Node, inputs: Sequence[TensorFacts]) -> bool:
    """Return whether a node is a Squeeze with an empty list of axes. Runtimes squeeze all axes, and ONNX none."""
    return node.op_type == "Squeeze" and list_argument(node, inputs, 1, "axes") == []


def _may_broadcast(equation: str, inputs: Sequence[TensorFacts]) -> bool:
    """ONNX takes the first size of each letter, which is wrong if that is 1 and a later one isn't."""
    first_sizes: dict[str, Size] = {}
    for term, facts in zip(equation.replace(" ", "").partition("->")[0].split(","), inputs, strict=True):
        if facts.shape is None or "." in term:
            return True
        for letter, size in zip(term, facts.shape, strict=True):
            first = first_sizes.setdefault(letter, size)
            if first != size and (first == 1 or isinstance(first, str)):
                return True
    return False
