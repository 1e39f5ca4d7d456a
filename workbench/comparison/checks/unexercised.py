"""Finding the nodes that no trial gave a say: those in a branch that never ran, or that a Where never chose."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.errors import RunError
from workbench.graphs.dependence import data_values
from workbench.graphs.diff import diff_graphs
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.graphs.naming import FreshNames
from workbench.graphs.traversal import all_nodes, all_values, nodes_in, subgraphs_of, values_read_by
from workbench.inputs.tensors import Arrays
from workbench.logs import ignoring
from workbench.runners.selection import runner_for

_MOST_TESTED = 4  # of the changed nodes behind a Where; each costs a session


def unexercised_edits(base: Graph, graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    """List the changed nodes whose results never counted. ``runs`` are the graph's inputs with its outputs."""
    model = ir_of(graph).model
    in_bodies, behind_where = _in_bodies(model.graph), _only_behind_where(model)
    if not in_bodies and not behind_where:
        return []
    diff = diff_graphs(base, graph)
    changed = {node.name for node in diff.added} | {change.after.name for change in diff.changed}
    never_ran = _never_ran(graph, [node for node in in_bodies if node.name in changed], runs)
    selected = [node for node in behind_where if node.name in changed]
    if len(selected) > _MOST_TESTED:  # a change of the whole graph, such as its precision
        return never_ran
    return never_ran + [node for node in selected if not _has_effect(graph, node, runs)]


def unexercised_branches(graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    """List the nodes that never ran, in the branches that the inputs' contents choose between."""
    model = ir_of(graph).model
    branching = [node for node in model.graph if node.op_type == "If"]
    data = data_values(model) if branching else set()
    return _never_ran(graph, _in_bodies(node for node in branching if node.inputs[0] in data), runs)


def _in_bodies(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    inner = (item for node in nodes for body in subgraphs_of(node) for item in nodes_in(body))
    return [node for node in inner if node.op_type != "Constant"]


def _never_ran(graph: Graph, nodes: Sequence[ir.Node], runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    if not nodes:
        return []
    from workbench.runners.ort.coverage import nodes_run  # ONNX Runtime is imported on first use

    with ignoring(RunError, outcome="It is not known which branches ran."):
        ran = nodes_run(graph, [inputs for inputs, _ in runs])
        # ONNX Runtime replaces an operator that is defined by others, so one node that ran stands for its body.
        entered = {node.graph for node in all_nodes(ir_of(graph).model) if node.name in ran}
        return [node for node in nodes if node.graph not in entered]
    return []


def _only_behind_where(model: ir.Model) -> list[ir.Node]:
    """List the nodes of floats that reach the outputs only as one of the two choices of a Where."""
    if all(node.op_type != "Where" for node in model.graph):
        return []
    surely_read = set(model.graph.outputs)
    possibly_read = set(surely_read)
    found = []
    for node in reversed(model.graph):
        if not surely_read.isdisjoint(node.outputs):
            surely_read.update(node.inputs[:1] if node.op_type == "Where" else values_read_by(node))  # type: ignore[arg-type]
        elif possibly_read.isdisjoint(node.outputs):
            continue
        elif node.outputs[0].dtype and node.outputs[0].dtype.is_floating_point():
            found.append(node)
        possibly_read.update(values_read_by(node))
    return found


def _has_effect(graph: Graph, node: ir.Node, runs: Sequence[tuple[Arrays, Arrays]]) -> bool:
    """Return whether any output changes if a node gives NaN."""
    model = ir_of(graph).editable_copy()
    value = next(item for item in model.graph if item.name == node.name).outputs[0]
    _poison(model, value)
    poisoned = Graph(model, graph.name, metadata=metadata_of(graph))
    with ignoring(RunError, outcome="The NaN stops the run, so the node counts."), runner_for(poisoned) as runner:
        return any(_differ(runner.run(inputs), outputs) for inputs, outputs in runs)
    return True


def _poison(model: ir.Model, value: ir.Value) -> None:
    producer = value.producer()
    assert producer is not None
    assert value.dtype is not None
    tensor_names = FreshNames(item.name for item in all_values(model))
    node_names = FreshNames(item.name for item in all_nodes(model))
    nan, result = (ir.Value(name=tensor_names.like("nan"), type=value.type) for _ in range(2))
    value.replace_all_uses_with(result)
    content = ir.tensor(np.array(np.nan, value.dtype.numpy()))
    constant = ir.node("Constant", [], {"value": content}, outputs=[nan], name=node_names.like("nan"))
    producer.append([constant, ir.node("Add", [value, nan], outputs=[result], name=node_names.like("nan"))])


def _differ(first: Arrays, second: Arrays) -> bool:
    return any(name not in second or array.tobytes() != second[name].tobytes() for name, array in first.items())
