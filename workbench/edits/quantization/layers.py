"""The layers with weights that can be quantized, and their weights in one layout."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graphs.operators import constant_of
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Array
from workbench.number_formats import QuantizedFormat

BLOCKS = (64, 32)  # the numbers of weights that may share a scale in int4, by preference
OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution, or a product with a matrix of weights.

    Attributes:
        node: Its node.
        stored: Its weights as they are in the graph.
        is_turned: Whether a Transpose lies between those and the node.
    """

    node: ir.Node
    stored: ir.TensorProtocol
    is_turned: bool = False

    @property
    def name(self) -> str:
        return self.node.name or ""

    @property
    def source(self) -> ir.Value:
        """The activation that it reads."""
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    @property
    def is_convolution(self) -> bool:
        return "Conv" in self.node.op_type

    @property
    def channel_axis(self) -> int:
        """The axis of the channels in its input and its output."""
        return 1 if self.is_convolution else -1

    @property
    def output_axis(self) -> int:
        """The axis of the output channels in its weights."""
        return 0 if self.node.op_type == "Conv" or self.node.attributes.get_int("transB") else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its weights."""
        shape = tuple(self.stored.shape.numpy())
        return shape[::-1] if self.is_turned else shape

    @property
    def groups(self) -> int:
        return int(self.node.attributes.get_int("group", 1))

    @property
    def block(self) -> int | None:
        """How many weights share a scale in int4."""
        return next((size for size in BLOCKS if self.shape[1 - self.output_axis] % size == 0), None)

    @property
    def share_of_taps(self) -> float:
        """The share of its kernel that adds to one output. A strided ConvTranspose spreads it over several."""
        is_spread = self.node.op_type == "ConvTranspose"
        return 1 / math.prod(self.node.attributes.get_ints("strides", ())) if is_spread else 1

    def weights(self) -> Array:
        """Return the weights as groups × outputs of a group × inputs of a group × taps."""
        stored = self.stored.numpy()
        by_output = np.moveaxis(stored.T if self.is_turned else stored, self.output_axis, 0)
        return by_output.reshape(self.groups, len(by_output) // self.groups, by_output.shape[1], -1)

    def as_stored(self, weights: Array) -> Array:
        """Undo the layout of `weights`. The axis of the inputs may have been reduced to one of blocks."""
        outputs = self.shape[self.output_axis]
        return np.ascontiguousarray(np.moveaxis(weights.reshape(outputs, -1, *self.shape[2:]), 0, self.output_axis))

    def multiply_adds(self, input_shape: Array, output_shape: Array) -> int:
        """Count its multiply-adds in a run with some shapes."""
        shape = input_shape if self.node.op_type == "ConvTranspose" else output_shape
        places = math.prod(map(int, shape)) // max(int(shape[self.channel_axis]), 1)
        return places * math.prod(self.shape)


def find_layers(model: ir.Model, form: QuantizedFormat) -> tuple[dict[str, Layer], dict[str, str]]:
    """Return all layers with weights by name, and the reason for each that can't have some format."""
    layers = [layer for node in all_nodes(model) if (layer := _layer_at(model, node))]
    obstacles = {layer.name: reason for layer in layers if (reason := _obstacle(model, layer, form))}
    return {layer.name: layer for layer in layers}, obstacles


def _layer_at(model: ir.Model, node: ir.Node) -> Layer | None:
    if node.domain or node.op_type not in OPERATORS or constant_of(model, node.inputs[0]) is not None:
        return None
    value, is_turned = node.inputs[1], False
    while value is not None and (producer := value.producer()) and _only_passes_on(producer):
        value, is_turned = producer.inputs[0], is_turned != (producer.op_type == "Transpose")
    stored = constant_of(model, value)
    if stored is None or not stored.dtype.is_floating_point() or len(stored.shape) < 2 or not stored.size:
        return None
    return Layer(node, stored, is_turned)


def _only_passes_on(node: ir.Node) -> bool:
    turns_matrix = node.op_type == "Transpose" and tuple(node.attributes.get_ints("perm", (1, 0))) == (1, 0)
    return not node.domain and (turns_matrix or node.op_type == "Identity")


def _obstacle(model: ir.Model, layer: Layer, form: QuantizedFormat) -> str | None:
    node, attributes = layer.node, layer.node.attributes
    has_factors = (attributes.get_float("alpha", 1.0), attributes.get_float("beta", 1.0)) != (1, 1)
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    obstacles = {
        "It lies inside an If or a Loop, where its inputs can't be measured.": node.graph is not model.graph,
        "Its weights are not fp32.": layer.stored.dtype != ir.DataType.FLOAT,
        "Its weights are a stack of matrices.": not layer.is_convolution and len(layer.shape) > 2,
        "It transposes its input, or has a factor.": has_factors or attributes.get_int("transA"),
        "Its bias is computed.": bias is not None and constant_of(model, bias) is None,
        "ONNX has no scale for each channel of a grouped ConvTranspose.": layer.output_axis and layer.groups > 1,
        "TensorRT takes int4 only for matrix products.": form.is_for_weights_only and layer.is_convolution,
        f"Its inputs don't fill blocks of {BLOCKS[-1]}.": form.is_for_weights_only and layer.block is None,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def skip_beside(model: ir.Model, layer: Layer) -> tuple[ir.Node, int] | None:
    """Find the Add that joins a convolution's result with a residual connection, and that connection's position."""
    use = _only_use(layer.node.outputs[0]) if layer.node.op_type == "Conv" else None
    if use and use[0].op_type == "BatchNormalization":  # which TensorRT folds into the convolution
        use = _only_use(use[0].outputs[0])
    if use is None or use[0].op_type != "Add" or use[0].graph is not model.graph:
        return None
    add, position = use
    result, skip = add.inputs[position], add.inputs[1 - position]
    assert result is not None
    assert skip is not None
    if constant_of(model, skip) is not None or skip.shape is None or skip.shape != result.shape:
        return None
    # Of two convolutions that meet, the first takes the other's result as its residual.
    return None if position == 1 and _ends_convolution(skip) else (add, 1 - position)


def _only_use(value: ir.Value) -> tuple[ir.Node, int] | None:
    return next(iter(value.uses())) if len(value.uses()) == 1 and not value.is_graph_output() else None


def _ends_convolution(value: ir.Value | None) -> bool:
    node = value.producer() if value is not None and _only_use(value) else None
    if node is not None and node.op_type == "BatchNormalization":
        return _ends_convolution(node.inputs[0])
    return node is not None and node.op_type == "Conv"
