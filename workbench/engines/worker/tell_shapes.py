"""Reading the shapes of a parsed network's tensors. TensorRT works them out without a GPU."""

from __future__ import annotations

from typing import Any

from workbench.engines.worker.protocol import NodeOutput, ShapeQuery, ShapesTold
from workbench.logs import ignoring


def tell_shapes(network: Any, parser: Any, query: ShapeQuery) -> ShapesTold:
    """Fix the network's inputs at each of the query's shapes in turn, and read its tensors. The inputs are restored."""
    tensors = _find_tensors(network, parser, query.tensors)
    inputs = {tensor.name: tensor for tensor in map(network.get_input, range(network.num_inputs))}
    declared = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
    answers = []
    for shapes in query.inputs:
        changed = inputs.keys() & shapes.keys()
        for name in changed:
            inputs[name].shape = shapes[name]
        answers.append(_known_shapes(tensors))
        for name in changed:
            inputs[name].shape = declared[name]
    return ShapesTold(answers)


def _find_tensors(network: Any, parser: Any, wanted: list[NodeOutput]) -> dict[str, Any]:
    """Find tensors by their node, since TensorRT may rename them. Where the file names no nodes, the name must do."""
    layers = map(network.get_layer, range(network.num_layers))
    outputs = (layer.get_output(index) for layer in layers for index in range(layer.num_outputs))
    by_name = {tensor.name: tensor for tensor in outputs if tensor is not None}
    found = {
        item.name: parser.get_layer_output_tensor(item.node, item.index) or by_name.get(item.name) for item in wanted
    }
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def _known_shapes(tensors: dict[str, Any]) -> dict[str, list[int]]:
    shapes = {}
    for name, tensor in tensors.items():
        with ignoring(RuntimeError, ValueError, outcome="TensorRT can't compute this tensor, so it has no shape."):
            shapes[name] = list(tensor.shape)
    return shapes
