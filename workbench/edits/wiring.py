"""Moving connections without changing a graph's interface."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from workbench.graphs.naming import FreshNames
from workbench.graphs.provenance import inherit_origin
from workbench.graphs.walking import all_graphs, own_values


def fresh_value_names(model: ir.Model) -> FreshNames:
    """Start handing out value names that the model doesn't use."""
    return FreshNames(value.name for graph in all_graphs(model) for value in own_values(graph))


def redirect(model: ir.Model, old: ir.Value, new: ir.Value) -> None:
    """Make all that reads ``old``, the result of a node about to go, read ``new``. Graph outputs keep their names."""
    if not old.is_graph_output():
        old.replace_all_uses_with(new)
        return
    leaving, producer = old.producer(), new.producer()
    assert leaving is not None
    assert leaving.graph is not None
    if producer is None or producer.graph is not leaving.graph or new.is_graph_output():
        # `new` has a name that others rely on, so the output's name needs a value of its own.
        identity = ir.node("Identity", [new])
        inherit_origin([identity], leaving)
        leaving.graph.insert_after(leaving, identity)
        new = identity.outputs[0]
        new.type, new.shape = old.type, old.shape
    name, old.name = old.name, fresh_value_names(model).like("removed")
    new.name = name
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def drop_if_unused(values: Iterable[ir.Value | None]) -> None:
    """Remove those of the values that are weights which nothing reads any more."""
    for value in dict.fromkeys(values):
        if value is None or value.graph is None or not value.is_initializer():
            continue
        if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
            del value.graph.initializers[value.name or ""]
