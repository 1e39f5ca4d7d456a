"""What a graph's values depend on: random numbers, the inputs' contents, and number formats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from workbench.graphs.traversal import subgraphs_of, values_read_by

_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_READ_NO_CONTENTS = ("Shape", "Size")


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
        inherits = node.op_type not in _READ_NO_CONTENTS and not random.isdisjoint(values_read_by(node))
        if inherits or draws_random_numbers(model, node):
            random.update(node.outputs)
    return random


def random_outputs(model: ir.Model) -> set[str]:
    """Return the names of the outputs that differ from run to run."""
    return {value.name or "" for value in random_values(model).intersection(model.graph.outputs)}


def data_values(model: ir.Model) -> set[ir.Value]:
    """Return the main graph's values that are computed from the inputs' contents, and not just from their shapes."""
    data = {value for value in model.graph.inputs if not value.is_initializer()}
    for node in model.graph:
        if node.op_type not in _READ_NO_CONTENTS and not data.isdisjoint(values_read_by(node)):
            data.update(node.outputs)
    return data


def branches_on_data(model: ir.Model) -> list[ir.Node]:
    """List the If nodes of the main graph whose choice depends on the inputs' contents."""
    branching = [node for node in model.graph if node.op_type == "If"]
    data = data_values(model) if branching else set()
    return [node for node in branching if node.inputs[0] in data]


def float_types_behind(model: ir.Model) -> dict[str, frozenset[str]]:
    """For each value of the main graph, name the floating-point types that it was computed in, its own included."""
    types: dict[ir.Value, frozenset[str]] = {}
    for node in model.graph:
        inherited: set[str] = set()
        if node.op_type not in _READ_NO_CONTENTS:
            for value in values_read_by(node):
                inherited |= types.get(value) or _float_types([value])
            inherited |= _float_types(value for inner in _nodes_run_by(model, node) for value in inner.outputs)
        for value in node.outputs:
            types[value] = frozenset(inherited | _float_types([value]))
    return {value.name or "": found for value, found in types.items()}


def _nodes_run_by(model: ir.Model, node: ir.Node) -> Iterator[ir.Node]:
    for body in subgraphs_of(node):
        for inner in body:
            yield inner
            yield from _nodes_run_by(model, inner)
    for inner in model.functions.get(node.op_identifier()) or ():
        yield inner
        yield from _nodes_run_by(model, inner)


def _float_types(values: Iterable[ir.Value]) -> frozenset[str]:
    dtypes = {value.dtype for value in values}
    return frozenset(dtype.numpy().name for dtype in dtypes if dtype and dtype.is_floating_point())
