"""The faults that are planted in an exported graph. Whether one matters is for float64 to say."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from verdict_changes import (
    LAYERS,
    Change,
    Changes,
    float_weights,
    learned_weights,
    nodes_of,
    one_layer_to_fp16,
    to_fp16,
)

import workbench as wb
from workbench import edits

_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization")
_SIMILAR_OPERATORS = {
    "Abs": "Relu",
    "Add": "Sub",
    "Cos": "Sin",
    "Elu": "Selu",
    "Erf": "Tanh",
    "GlobalAveragePool": "GlobalMaxPool",
    "HardSigmoid": "Sigmoid",
    "HardSwish": "Relu",
    "LogSoftmax": "Softmax",
    "Max": "Min",
    "MaxPool": "AveragePool",
    "Min": "Max",
    "ReduceL2": "ReduceL1",
    "ReduceMax": "ReduceMean",
    "ReduceMean": "ReduceMax",
    "Relu": "LeakyRelu",
    "Sigmoid": "HardSigmoid",
    "Softplus": "Relu",
    "Sub": "Add",
    "Tanh": "Softsign",
}
_WRONG_ATTRIBUTES = {
    "AveragePool": [("count_include_pad", 0), ("ceil_mode", 1)],
    "DepthToSpace": [("mode", "DCR")],
    "Elu": [("alpha", 0.9)],
    "GRU": [("linear_before_reset", 0), ("direction", "reverse"), ("clip", 2.0)],
    "Gelu": [("approximate", "tanh")],
    "Gemm": [("alpha", 1.02), ("beta", 0.5)],
    "HardSigmoid": [("alpha", 0.2)],
    "LSTM": [("input_forget", 1), ("clip", 2.0)],
    "LeakyRelu": [("alpha", 0.01)],
    "LogSoftmax": [("axis", 0), ("axis", 1)],
    "MaxPool": [("ceil_mode", 1)],
    "Pad": [("mode", "edge")],
    "Resize": [("coordinate_transformation_mode", "align_corners"), ("mode", "nearest"), ("mode", "linear")],
    "Softmax": [("axis", 0), ("axis", -2)],
}


def _large_weight_errors(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for weight in learned_weights(graph):
        yield Change(f"{weight.name} × 1.5", edits.ScaleWeight(weight.name, 1.5))
        yield Change(f"{weight.name} zeroed", edits.SetWeight(weight.name, np.zeros_like(weight.values)))
        yield Change(f"{weight.name} reversed", edits.SetWeight(weight.name, np.flip(weight.values).copy()))


def _subtle_weight_errors(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    for weight in learned_weights(graph):
        values, step = weight.values, np.abs(weight.values).max() / 63
        noisy = values * random.normal(1, 0.01, values.shape)
        yield Change(f"{weight.name} × 1.01", edits.ScaleWeight(weight.name, 1.01))
        yield Change(f"{weight.name} with 1% noise", edits.SetWeight(weight.name, noisy))
        yield Change(f"{weight.name} in 7 bits", edits.SetWeight(weight.name, np.round(values / step) * step))


def _parts_of_weights(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    for weight in learned_weights(graph):
        element, row = random.integers(weight.values.size), random.integers(len(weight.values))
        flipped, scaled = weight.values.copy(), weight.values.copy()
        flipped.flat[element] *= -1
        scaled[row] *= 1.2
        yield Change(f"element {element} of {weight.name} negated", edits.SetWeight(weight.name, flipped))
        yield Change(f"row {row} of {weight.name} × 1.2", edits.SetWeight(weight.name, scaled))


def _attributes(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for node in nodes_of(graph, "Conv", *_WRONG_ATTRIBUTES):
        wrong = list(_WRONG_ATTRIBUTES.get(node.op_type, []))
        pads = node.attributes.get("pads", [])
        if any(pads):
            wrong.append(("pads", [2 * pad for pad in pads[: len(pads) // 2]] + [0] * (len(pads) // 2)))
        for name, value in wrong:
            if node.attributes.get(name) != value:
                yield Change(f"{name}={value} in {node.name}", edits.SetAttribute(node.name, name, value))


def _epsilons(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for value in (0.0, 1e-3, 1e-2):
        for node in nodes_of(graph, *_NORMS):
            yield Change(f"epsilon={value} in {node.name}", edits.SetAttribute(node.name, "epsilon", value))
        for weight in float_weights(graph):
            if weight.values.size == 1 and 0 < weight.values.item() < 1e-4:
                yield Change(f"{weight.name} = {value}", edits.SetWeight(weight.name, value))


def _dropped_nodes(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    activations = ("Relu", "LeakyRelu", "PRelu", "Elu", "Gelu", "Tanh", "Sigmoid", "Softmax", "Clip", "Abs", "Sqrt")
    for node in nodes_of(graph, *activations, *_NORMS, "Add", "Sub", "Mul", "Div"):
        yield Change(f"{node.name} dropped", edits.RemoveNode(node.name))
    for node in nodes_of(graph, "Where"):
        yield Change(f"{node.name} dropped", edits.RemoveNode(node.name, keep_input=2))


def _operators(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for node in nodes_of(graph, *_SIMILAR_OPERATORS):
        other = _SIMILAR_OPERATORS[node.op_type]
        yield Change(f"{node.name} as {other}", edits.ChangeOp(node.name, other))


def _swapped_inputs(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    """Swap two inputs of a node, or the weights of two nodes, which have the same shape."""
    for node in nodes_of(graph, "Sub", "Div", "Pow", "Concat", "Where", *_NORMS):
        first, second = node.inputs[-2:]
        yield Change(
            f"the last inputs of {node.name} swapped",
            edits.RewireInput(node.name, len(node.inputs) - 2, second.name),
            edits.RewireInput(node.name, len(node.inputs) - 1, first.name),
        )
    latest: dict[tuple[int, ...], wb.Tensor] = {}
    for weight in learned_weights(graph):
        if other := latest.get(weight.values.shape):
            swap = edits.SetWeight(weight.name, other.values), edits.SetWeight(other.name, weight.values)
            yield Change(f"{other.name} and {weight.name} swapped", *swap)
        latest[weight.values.shape] = weight


def _clipped_values(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    """Cut off large activations, as a range that was calibrated on too little data does."""
    for node in nodes_of(graph, "Relu", "LeakyRelu", "Conv", "Gemm"):
        clip = edits.InsertNode(node.outputs[0].name, "Clip", inputs=[-3.0, 3.0])
        yield Change(f"{node.name} clipped at 3", clip)


def _one_channel(graph: wb.Graph, size: float) -> Iterator[Change]:
    """Scale the last channel of an output. The models with channels of unlike sizes have their smallest there."""
    for output in graph.outputs:
        shape = output.shape or ()
        axis = 1 if len(shape) > 3 or not isinstance(shape[-1], int) else len(shape) - 1
        if output.dtype == "float32" and len(shape) > 1 and isinstance(shape[axis], int):
            factors = np.ones((shape[axis], *[1] * (len(shape) - 1 - axis)), np.float32)
            factors[-1] += size
            scale = edits.InsertNode(output.name, "Mul", inputs=[factors])
            yield Change(f"the last channel of {output.name} × {1 + size:g}", scale)


def _small_channels(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for size in (0.01, 0.1):
        yield from _one_channel(graph, size)


def _flipped_scores(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for node in nodes_of(graph, "Sigmoid"):
        yield Change(f"1 - {node.name}", edits.InsertNode(node.inputs[0].name, "Neg", reader=node.name))


def _large_in_fp16(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    for fault in (*_large_weight_errors(graph, random), *_dropped_nodes(graph, random)):
        yield fault + to_fp16()


def _small_channels_in_fp16(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    for fault in (*_one_channel(graph, -0.5), *_flipped_scores(graph, random)):
        yield fault + to_fp16()


def _subtle_beside_fp16(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    """Only an output that the fp16 layer doesn't reach can show so small a fault."""
    if len(graph.outputs) > 1:
        for conversion in one_layer_to_fp16(graph, random):
            for fault in _one_channel(graph, 0.01):
                yield conversion + fault


def _overflows_in_fp16(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    """Scale a tensor up and back, which is harmless in fp32."""
    for node in nodes_of(graph, *LAYERS):
        detour = Change(
            f"the input of {node.name} × 30,000 and back",
            edits.AddNode("Mul", [node.inputs[0].name, 3e4], ["huge"]),
            edits.AddNode("Div", ["huge", 3e4], ["restored"]),
            edits.RewireInput(node.name, 0, "restored"),
        )
        yield detour + to_fp16()


FAULTS: dict[str, tuple[Changes, int]] = {  # each kind, and how many of it a model gets at most
    "weight-large": (_large_weight_errors, 2),
    "weight-subtle": (_subtle_weight_errors, 4),
    "weight-part": (_parts_of_weights, 3),
    "attribute": (_attributes, 3),
    "epsilon": (_epsilons, 4),
    "dropped-node": (_dropped_nodes, 2),
    "wrong-operator": (_operators, 2),
    "swapped-inputs": (_swapped_inputs, 2),
    "clipped-values": (_clipped_values, 1),
    "one-channel": (_small_channels, 2),
    "fp16-overflow": (_overflows_in_fp16, 1),
    "fp16-and-large-fault": (_large_in_fp16, 1),
    "fp16-and-one-channel": (_small_channels_in_fp16, 2),
    "fp16-layer-and-subtle-fault": (_subtle_beside_fp16, 5),
}
