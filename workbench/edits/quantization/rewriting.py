"""Rewriting layers so that they read quantized values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench import jobs
from workbench.edits.builder.wiring import add_node, add_weight, delete, is_used
from workbench.edits.quantization.calibration import Calibration, Site
from workbench.edits.quantization.layers import Layer, skip_beside
from workbench.edits.quantization.levels import QuantizedWeights, level_type, quantized_weights, smoothed
from workbench.graphs.draft import Draft
from workbench.graphs.operators import constant_of
from workbench.inputs.tensors import Array
from workbench.number_formats import QuantizedFormat


class Rewriter:
    """Quantizes layers of a draft. Those that read the same activation share its nodes, so that they can be fused."""

    def __init__(self, draft: Draft, form: QuantizedFormat, calibration: Calibration) -> None:
        self.draft = draft
        self.form = form
        self._calibration = calibration
        self._rounded: dict[tuple[ir.Value, float], ir.Value] = {}

    def rewrite(self, layers: Mapping[str, Layer], *, residuals: bool = True) -> None:
        """Quantize some of the calibration's layers, and perhaps the residual connections beside them."""
        skips = {name: skip_beside(self.draft.model, layer) for name, layer in layers.items() if residuals}
        sources = {name: layer.source for name, layer in layers.items()}
        for site in self._calibration.sites:
            readers = [layers[name] for name in site.layers if name in layers]
            prepared = self._prepared(sources[readers[0].name], site, readers[0]) if readers else None
            for layer in readers:
                assert prepared is not None
                jobs.stop_if_cancelled()
                self._rewrite_layer(layer, site, prepared)
        for name, scale in self._calibration.skips.items():
            if skip := skips.get(name):
                add, position = skip
                self.connect(layers[name], add, position, self._round(_input(add, position), scale, add))

    def connect(self, layer: Layer, node: ir.Node, position: int, value: ir.Value) -> None:
        """Make a node read a quantized activation, for the sake of a layer."""
        self.draft.loose.append(node.inputs[position])
        node.replace_input_with(position, value)

    def set_weights(self, layer: Layer, weights: QuantizedWeights) -> None:
        """Give a layer its quantized weights."""
        levels = layer.as_stored(weights.levels).astype(level_type(self.form).numpy())
        if self.form.is_for_weights_only:
            scales = layer.as_stored(weights.scales)
            attributes = {"axis": 1 - layer.output_axis, "block_size": layer.block}
            operands = [levels, scales]
        else:
            attributes = {"axis": layer.output_axis}
            operands = [levels, weights.scales.ravel(), np.zeros(weights.scales.size, levels.dtype)]
        old = _input(layer.node, 1)
        self.connect(layer, layer.node, 1, self.add("DequantizeLinear", layer.node, *operands, **attributes))
        self._remove_if_unread(old)

    def set_bias(self, layer: Layer, node: ir.Node, position: int, bias: Array) -> None:
        """Give a layer, or the Add after it, a corrected bias."""
        self.connect(layer, node, position, self._constant(node, bias))

    def add(self, op_type: str, reader: ir.Node, *operands: ir.Value | Array, **attributes: Any) -> ir.Value:
        """Add a node for the sake of another, and return its output."""
        values = [item if isinstance(item, ir.Value) else self._constant(reader, item) for item in operands]
        node = add_node(self.draft, self.draft.model.graph, ir.node(op_type, values, attributes), reader, before=True)
        return node.outputs[0]

    def _rewrite_layer(self, layer: Layer, site: Site, prepared: ir.Value) -> None:
        original = layer.weights()
        weights = quantized_weights(smoothed(original, site.smoothing), self.form, layer.block)
        lost = _mean_result(original, site.mean) - _mean_result(weights.values, site.rounded_mean)
        node, position, bias = self._bias_of(layer)
        if prepared is not layer.source:
            self.connect(layer, layer.node, 0, prepared)
        self.set_weights(layer, weights)
        self.set_bias(layer, node, position, (bias + layer.share_of_taps * lost).astype(np.float32))

    def _prepared(self, value: ir.Value, site: Site, layer: Layer) -> ir.Value:
        by_channel = (-1, *[1] * (len(layer.shape) - 2))
        if site.shift is not None:
            value = self.add("Sub", layer.node, value, site.shift.reshape(by_channel))
        if site.smoothing is not None:
            value = self.add("Mul", layer.node, value, (1 / site.smoothing).reshape(by_channel))
        return value if self.form.is_for_weights_only else self._round(value, site.scale, layer.node)

    def _round(self, value: ir.Value, scale: float, reader: ir.Node) -> ir.Value:
        if (value, scale) not in self._rounded:
            dtype, operands = level_type(self.form), [self._constant(reader, np.array(scale, np.float32))]
            # Given a zero point in FP8, ONNX Runtime's optimizer drops a Relu that comes before.
            attributes = {"output_dtype": int(dtype)} if dtype.is_floating_point() else {}
            operands += [] if attributes else [self._constant(reader, np.zeros((), dtype.numpy()))]
            levels = self.add("QuantizeLinear", reader, value, *operands, **attributes)
            self._rounded[value, scale] = self.add("DequantizeLinear", reader, levels, *operands)
        return self._rounded[value, scale]

    def _bias_of(self, layer: Layer) -> tuple[ir.Node, int, Array]:
        """Return the node that adds a layer's bias, the bias's position, and its values. One of zeros may be added."""
        node, position = layer.node, 2
        if node.op_type == "MatMul":
            node, position = self._add_after(layer)
        node.resize_inputs(max(len(node.inputs), position + 1))
        if node.inputs[position] is None:
            node.replace_input_with(
                position, self._constant(node, np.zeros(layer.shape[layer.output_axis], np.float32))
            )
        bias = constant_of(self.draft.model, node.inputs[position])
        assert bias is not None
        return node, position, bias.numpy()

    def _add_after(self, layer: Layer) -> tuple[ir.Node, int]:
        result = layer.node.outputs[0]
        if len(result.uses()) == 1 and not result.is_graph_output():
            ((add, position),) = result.uses()
            bias = constant_of(self.draft.model, add.inputs[1 - position]) if add.op_type == "Add" else None
            if bias is not None and tuple(bias.shape) == layer.shape[1:] and add.graph is layer.node.graph:
                return add, 1 - position
        add = add_node(self.draft, self.draft.model.graph, ir.node("Add", [None, None]), layer.node)
        total = add.outputs[0]
        total.name, result.name, total.type, total.shape = result.name, total.name, result.type, result.shape
        result.replace_all_uses_with(total, replace_graph_outputs=True)
        add.replace_input_with(0, result)
        return add, 1

    def _constant(self, reader: ir.Node, array: Array) -> ir.Value:
        name = self.draft.tensor_names.like(f"{reader.name}_constant")
        return add_weight(self.draft, self.draft.model.graph, name, ir.Tensor(np.asarray(array, order="C")), reader)

    def _remove_if_unread(self, value: ir.Value) -> None:
        while (node := value.producer()) and node.inputs and not is_used(value):
            value = _input(node, 0)
            delete(self.draft, node)


def _mean_result(weights: Array, means: Array) -> Array:
    """Return the mean of each output channel, for inputs with some means."""
    return np.ravel(np.einsum("goi,gi->go", weights.sum(3), means.reshape(len(weights), -1).astype(np.float64)))


def _input(node: ir.Node, position: int) -> ir.Value:
    value = node.inputs[position]
    assert value is not None
    return value
