"""Which nodes and outputs depend on random numbers."""

from __future__ import annotations

import onnx_ir as ir

from workbench.graphs.traversal import subgraphs_of, values_read_by

_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


def draws_random_numbers(model: ir.Model, node: ir.Node) -> bool:
    """Return whether a node, or anything that it runs, is random."""
    if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = ir.convenience.get_const_tensor(node.inputs[2])
        return training is None or bool(training.numpy())
    function = model.functions.get(node.op_identifier())
    inner = [inner for body in (*subgraphs_of(node), function or ()) for inner in body]
    return node.op_type in _RANDOM_OPS or any(draws_random_numbers(model, each) for each in inner)


def random_values(model: ir.Model) -> set[ir.Value]:
    """Return the main graph's values that differ from run to run."""
    random: set[ir.Value] = set()
    for node in model.graph:
        inherits = node.op_type not in ("Shape", "Size") and not random.isdisjoint(values_read_by(node))
        if inherits or draws_random_numbers(model, node):
            random.update(node.outputs)
    return random


def random_outputs(model: ir.Model) -> set[str]:
    """Return the names of the outputs that differ from run to run."""
    return {value.name or "" for value in random_values(model).intersection(model.graph.outputs)}
