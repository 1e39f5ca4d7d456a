"""Changes that should only make a graph round otherwise. Whether they do is for float64 to say."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from verdict_changes import LAYERS, Change, Changes, learned_weights, nodes_of, one_layer_to_fp16, operand, to_fp16

import workbench as wb
from workbench import edits


def _simplified(_graph: wb.Graph, _: Generator) -> Iterator[Change]:
    yield Change("Simplify", edits.Simplify())
    yield Change("SimplifyAttention", edits.SimplifyAttention())


def _converted_opset(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    yield Change(f"opset {graph.opset + 2}", edits.ConvertOpset(graph.opset + 2))


def _moved_by_one_ulp(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    moves = []
    for weight in learned_weights(graph):
        towards = random.choice(np.float32([0, 2]), weight.values.shape) * weight.values  # zeros stay zeros
        moves.append(edits.SetWeight(weight.name, np.nextafter(weight.values, towards)))
    yield Change("every weight moved by one ulp", *moves)


def _folded_batch_norms(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    """Fold the statistics into one factor and one shift."""
    for node in nodes_of(graph, "BatchNormalization"):
        weights, shape = [operand(graph, node, index) for index in range(1, 5)], node.inputs[0].shape
        if None in weights or shape is None:
            continue
        gain, bias, mean, variance = (weight.values.reshape(-1, *[1] * (len(shape) - 2)) for weight in weights)
        factor = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        yield Change(
            f"{node.name} folded",
            edits.ReplaceNode(node.name, "Mul", inputs=[node.inputs[0].name, factor]),
            edits.InsertNode(node.outputs[0].name, "Add", inputs=[bias - mean * factor]),
        )


def _split_sums(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    """Give a random half of a layer's terms to a second node, and add the two."""
    for node in nodes_of(graph, *LAYERS):
        if weight := operand(graph, node, 1):
            half = weight.values * (random.random(weight.values.shape) < 0.5)
            yield Change(
                f"{node.name} split in two",
                edits.SetWeight(weight.name, weight.values - half, reader=node.name),
                edits.AddNode(node.op_type, [node.inputs[0].name, half], ["half"], attributes=dict(node.attributes)),
                edits.InsertNode(node.outputs[0].name, "Add", inputs=["half"]),
            )


def _reassociated_sums(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    """Add a layer's bias after its sum."""
    for node in nodes_of(graph, "Conv", "ConvTranspose", "Gemm"):
        weight, bias = operand(graph, node, 1), operand(graph, node, 2)
        if weight and bias:
            shaped = bias.values.reshape(-1, *[1] * (weight.values.ndim - 2))
            yield Change(
                f"the bias of {node.name} added in two steps",
                edits.SetWeight(bias.name, bias.values * np.float32(0.3), reader=node.name),
                edits.InsertNode(node.outputs[0].name, "Add", inputs=[shaped * np.float32(0.7)]),
            )


def _scaled_and_unscaled(graph: wb.Graph, random: Generator) -> Iterator[Change]:
    for node in nodes_of(graph, *LAYERS):
        factor = float(random.choice([1e-3, 3, 1e3]))
        weights = [weight for index in (1, 2) if (weight := operand(graph, node, index))]
        if len(weights) == len(node.inputs) - 1:
            yield Change(
                f"{node.name} × {factor:g} and back",
                *(edits.ScaleWeight(weight.name, factor, reader=node.name) for weight in weights),
                edits.InsertNode(node.outputs[0].name, "Div", inputs=[factor]),
            )


def _other_formulas(graph: wb.Graph, _: Generator) -> Iterator[Change]:
    for node in nodes_of(graph, "Div"):
        yield Change(
            f"{node.name} by a reciprocal",
            edits.AddNode("Reciprocal", [node.inputs[1].name], ["reciprocal"]),
            edits.ReplaceNode(node.name, "Mul", inputs=[node.inputs[0].name, "reciprocal"]),
        )
    for node in nodes_of(graph, "Softmax"):
        through_log = edits.ChangeOp(node.name, "LogSoftmax"), edits.InsertNode(node.outputs[0].name, "Exp")
        yield Change(f"{node.name} through its logarithm", *through_log)
    for node in nodes_of(graph, "Tanh"):
        yield Change(
            f"{node.name} as 2 sigmoid(2x) - 1",
            edits.AddNode("Mul", [node.inputs[0].name, 2.0], ["doubled"]),
            edits.AddNode("Sigmoid", ["doubled"], ["squashed"]),
            edits.AddNode("Mul", ["squashed", 2.0], ["stretched"]),
            edits.ReplaceNode(node.name, "Sub", inputs=["stretched", 1.0]),
        )


def _in_fp16(_graph: wb.Graph, _: Generator) -> Iterator[Change]:
    yield to_fp16()


REWRITES: dict[str, tuple[Changes, int]] = {  # each kind, and how many of it a model gets at most
    "simplified": (_simplified, 2),
    "converted-opset": (_converted_opset, 1),
    "one-ulp": (_moved_by_one_ulp, 1),
    "folded-batch-norm": (_folded_batch_norms, 2),
    "split-sum": (_split_sums, 2),
    "reassociated-sum": (_reassociated_sums, 1),
    "scaled-and-unscaled": (_scaled_and_unscaled, 1),
    "other-formula": (_other_formulas, 1),
    "fp16": (_in_fp16, 1),
    "fp16-layer": (one_layer_to_fp16, 1),
}
