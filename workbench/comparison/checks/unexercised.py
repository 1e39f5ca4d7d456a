"""Finding the nodes that no trial gave a say: in a branch, behind a Where, in a table's rows, or at a Clip's bounds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from workbench.errors import RunError
from workbench.graphs.dependence import branches_on_data
from workbench.graphs.diff import diff_graphs
from workbench.graphs.graph import Graph, ir_of, metadata_of
from workbench.graphs.naming import FreshNames
from workbench.graphs.traversal import all_nodes, all_values, nodes_in, subgraphs_of, values_read_by
from workbench.inputs.tensors import Array, Arrays
from workbench.logs import ignoring
from workbench.runners.selection import runner_for

_MOST_TESTED = 4  # of the changed nodes behind a Where; each costs a session


def unexercised_edits(base: Graph, graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    """List the changed nodes whose results never counted. ``runs`` are the graph's inputs with its outputs."""
    model = ir_of(graph).model
    in_bodies, behind_where = _in_bodies(model.graph), _only_behind_where(model)
    unread_rows = [node for node, rows in _partly_changed_tables(base, graph) if not _is_read(graph, node, rows, runs)]
    idle = unread_rows + _clips_within_reach(base, graph, runs)
    if not in_bodies and not behind_where:
        return idle
    diff = diff_graphs(base, graph)
    changed = {node.name for node in diff.added} | {change.after.name for change in diff.changed}
    never_ran = idle + _never_ran(graph, [node for node in in_bodies if node.name in changed], runs)
    selected = [node for node in behind_where if node.name in changed]
    if len(selected) > _MOST_TESTED:  # a change of the whole graph, such as its precision
        return never_ran
    return never_ran + [node for node in selected if not _has_effect(graph, node, runs)]


def unexercised_removals(base: Graph, graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    """List the nodes that were removed from behind a Where which never chose their result."""
    removed = [node for node in _only_behind_where(ir_of(base).model) if node.name not in ir_of(graph).nodes]
    if len(removed) > _MOST_TESTED or base.inputs != graph.inputs:
        return []
    # Where the readers are gone too, the whole choice was rewritten, as by a simplification.
    readers = [reader for node in removed for reader in node.outputs[0].consumers()]
    if not readers or any(reader.name not in ir_of(graph).nodes for reader in readers):
        return []
    with ignoring(RunError, outcome="It is not known whether they counted."), runner_for(base) as runner:
        base_runs = [(inputs, runner.run(inputs)) for inputs, _ in runs]
        return [node for node in removed if not _has_effect(base, node, base_runs)]
    return []


def unexercised_branches(graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    """List the nodes that never ran, in the branches that the inputs' contents choose between."""
    return _never_ran(graph, _in_bodies(branches_on_data(ir_of(graph).model)), runs)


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


def _clips_within_reach(base: Graph, graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> list[ir.Node]:
    """List the Clip nodes that an edit only added, if values came past half their bounds. Others may reach them."""
    added = [node for node in ir_of(graph).model.graph if node.name not in ir_of(base).nodes]
    clips = [node for node in added if node.op_type == "Clip"]
    is_only_clips = all(node.op_type in ("Clip", "Constant") for node in added)
    if not clips or not is_only_clips or ir_of(base).nodes.keys() - ir_of(graph).nodes.keys():
        return []
    model = ir_of(graph).editable_copy()
    for bound in {value for clip in clips for value in _same_node(model, clip).inputs[1:]}:
        if bound is not None and bound.const_value is not None and len(bound.consumers()) == 1:
            limit = bound.const_value.numpy()
            bound.const_value = ir.tensor(np.asarray(limit / 2, limit.dtype), name=bound.name)
    return clips if _changes_outputs(model, graph, runs) else []


def _partly_changed_tables(base: Graph, graph: Graph) -> Iterator[tuple[ir.Node, Array]]:
    """Yield each lookup in a table of which only some rows were changed, with a mask of those rows."""
    for node in ir_of(graph).model.graph:
        table = node.inputs[0] if node.op_type == "Gather" and not node.attributes.get_int("axis", 0) else None
        if table is None or table.const_value is None or not table.const_value.dtype.is_floating_point():
            continue
        new, earlier = table.const_value, ir_of(base).values.get(table.name or "")
        old = None if earlier is None else earlier.const_value
        if old is None or old is new or (old.dtype, old.shape) != (new.dtype, new.shape) or not new.size:
            continue
        rows = (old.numpy() != new.numpy()).reshape(len(new.numpy()), -1).any(axis=1)
        if rows.any() and not rows.all():
            yield node, rows


def _is_read(graph: Graph, node: ir.Node, rows: Array, runs: Sequence[tuple[Arrays, Arrays]]) -> bool:
    """Return whether any output changes if some rows of a node's table are NaN."""
    model = ir_of(graph).editable_copy()
    table = _same_node(model, node).inputs[0]
    assert table is not None
    assert table.const_value is not None
    values = table.const_value.numpy().copy()
    values[rows] = np.nan
    table.const_value = ir.tensor(values, name=table.name)
    return _changes_outputs(model, graph, runs)


def _has_effect(graph: Graph, node: ir.Node, runs: Sequence[tuple[Arrays, Arrays]]) -> bool:
    """Return whether any output changes if a node gives NaN."""
    model = ir_of(graph).editable_copy()
    _poison(model, _same_node(model, node).outputs[0])
    return _changes_outputs(model, graph, runs)


def _same_node(model: ir.Model, node: ir.Node) -> ir.Node:
    return next(item for item in model.graph if item.name == node.name)


def _changes_outputs(model: ir.Model, graph: Graph, runs: Sequence[tuple[Arrays, Arrays]]) -> bool:
    poisoned = Graph(model, graph.name, metadata=metadata_of(graph))
    with ignoring(RunError, outcome="The NaN stops the run, so it counts."), runner_for(poisoned) as runner:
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
