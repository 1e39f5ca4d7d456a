"""One graph in which each layer can be switched between floats and its quantized form, with no new session."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from workbench.edits.quantization.calibration import Calibration
from workbench.edits.quantization.layers import Layer, find_layers
from workbench.edits.quantization.levels import QuantizedWeights
from workbench.edits.quantization.rewriting import Rewriter
from workbench.graphs.draft import Change, Draft
from workbench.graphs.operators import constant_of
from workbench.inputs.tensors import Array, Arrays
from workbench.number_formats import QuantizedFormat

RESIDUALS = ""  # stands among the layers for the residual connections, which are quantized all together or not at all

# By the name of a new input: what must be quantized for it, its values if that isn't, and its values if it is.
_Switches = dict[str, tuple[set[str], Array, Array]]


class Switchboard(Change):
    """Turns the weights, the biases and a flag for each layer into inputs. ``probes`` become outputs."""

    def __init__(self, form: QuantizedFormat, calibration: Calibration, probes: Sequence[str]) -> None:
        self._form = form
        self._calibration = calibration
        self._probes = probes
        self._switches: _Switches = {}

    def feed(self, quantized: Collection[str]) -> Arrays:
        """Return the inputs with which some layers are quantized, and the others are not."""
        return {name: new if needed.issubset(quantized) else old for name, (needed, old, new) in self._switches.items()}

    def _change(self, draft: Draft) -> None:
        layers, _ = find_layers(draft.model, self._form)
        rewriter = _Switching(draft, self._form, self._calibration, self._switches)
        rewriter.rewrite({name: layers[name] for name in self._calibration.layers})
        draft.model.graph.outputs.extend(
            value for value in map(draft.tensor, self._probes) if not value.is_graph_output()
        )


class _Switching(Rewriter):
    def __init__(self, draft: Draft, form: QuantizedFormat, calibration: Calibration, switches: _Switches) -> None:
        super().__init__(draft, form, calibration)
        self._switches = switches

    def connect(self, layer: Layer, node: ir.Node, position: int, value: ir.Value) -> None:
        old = node.inputs[position]
        assert old is not None
        flag = self._input(layer, np.array(False), np.array(True), is_residual=node is not layer.node)
        super().connect(layer, node, position, self.add("Where", node, flag, value, old))

    def set_weights(self, layer: Layer, weights: QuantizedWeights) -> None:
        fed = self._input(layer, layer.as_stored(layer.weights()), layer.as_stored(weights.values))
        super().connect(layer, layer.node, 1, fed)

    def set_bias(self, layer: Layer, node: ir.Node, position: int, bias: Array) -> None:
        old = constant_of(self.draft.model, node.inputs[position])
        assert old is not None
        super().connect(
            layer, node, position, self._input(layer, np.broadcast_to(old.numpy(), bias.shape).copy(), bias)
        )

    def _input(self, layer: Layer, old: Array, new: Array, *, is_residual: bool = False) -> ir.Value:
        name = self.draft.tensor_names.like(f"{layer.name}_switch")
        value = ir.Value(name=name, type=ir.TensorType(ir.DataType.from_numpy(old.dtype)), shape=ir.Shape(old.shape))
        self.draft.model.graph.inputs.append(value)
        self._switches[name] = {layer.name, RESIDUALS} if is_residual else {layer.name}, old, new
        return value
