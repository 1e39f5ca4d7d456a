"""Cutting a part out of a graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from workbench.edits.arguments.types import Names
from workbench.edits.builder.wiring import graph_of, scopes_of
from workbench.edits.edit import Edit, edit
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.operators import constant_of
from workbench.graphs.processing.record import drop_steps_cut_off
from workbench.graphs.shapes.symbolic import complete_shapes
from workbench.graphs.traversal import nodes_in, values_read_by


@edit
class Extract(Edit):
    """Keep only what computes ``outputs`` from ``inputs``. Other inputs that this needs stay.

    The tensors may lie inside an If or Loop body, which then becomes the model.

    Attributes:
        inputs: The tensors that become the inputs. By default, the model's inputs.
        outputs: The tensors that become the outputs. By default, the model's outputs.
    """

    _: KW_ONLY
    inputs: Names = ()
    outputs: Names = ()

    def __str__(self) -> str:
        return f"Cut from {listing(self.inputs, 3) or 'the inputs'} to {listing(self.outputs, 3) or 'the outputs'}"

    def _change(self, draft: Draft) -> None:
        if not (self.inputs or self.outputs):
            raise EditError("Name the tensors at which to start, or those at which to end.", code="missing-argument")
        model = draft.model
        main = model.graph
        starts = [draft.tensor(name) for name in dict.fromkeys(self.inputs)]
        outputs = [draft.tensor(name) for name in dict.fromkeys(self.outputs)] or list(main.outputs)
        scopes = _scopes_of_outputs(model, outputs)
        draft.sort()
        nodes, boundary = _needed(scopes, set(starts), outputs)
        unused = [value.name or "" for value in starts if value not in boundary]
        if unused:
            message = f"The outputs don't depend on {listing(unused)}, or only through another of the inputs."
            raise EditError(message, code="edit-not-applicable")
        complete_shapes(model, [value for value in (*starts, *outputs) if value.producer()])

        ordered = [value for value in (*starts, *main.inputs, *boundary) if value in boundary]
        copies = {value: _detached_copy(model, value, is_start=value in starts) for value in ordered}
        inputs = [copy for value, copy in copies.items() if copy.const_value is None or value.is_graph_input()]
        added = [value.name or "" for value in inputs[len(starts) :] if value.const_value is None]
        if starts and added:
            draft.remark(f"The part also needs {listing(added)}, so that is among its inputs.", code="inputs-added")

        scopes[0].outputs.clear()
        scopes[0].remove(nodes)
        for left_behind in nodes_in(main):  # or they would still count as readers of what is kept
            left_behind.resize_inputs(0)
        model.graph = ir.Graph(
            inputs,
            [copies.get(value, value) for value in outputs],
            nodes=nodes,
            initializers=[copy for copy in copies.values() if copy.const_value is not None],
            opset_imports=main.opset_imports,
            name=main.name,
            doc_string=main.doc_string,
            metadata_props=main.metadata_props,
        )
        _switch_to_copies(draft, copies)
        RemoveUnusedFunctionsPass()(model)
        drop_steps_cut_off(model)
        draft.start_over()


def _scopes_of_outputs(model: ir.Model, outputs: Sequence[ir.Value]) -> list[ir.Graph]:
    """List the graph that the outputs are in and the graphs around it, or raise EditError."""
    graph = graph_of(outputs[0])
    scopes = scopes_of(model, graph)
    if scopes[-1] is not model.graph:
        message = f"{outputs[0].name} lies inside a function; use InlineFunctions first."
        raise refusal(outputs[0].producer(), message, code="out-of-scope")
    if any(value.graph is not graph for value in outputs):
        raise EditError("The outputs lie in different subgraphs.", code="out-of-scope")
    return scopes


def _needed(
    scopes: Sequence[ir.Graph], starts: Collection[ir.Value], outputs: Sequence[ir.Value]
) -> tuple[list[ir.Node], dict[ir.Value, None]]:
    """Return the nodes to keep from the innermost scope, and the values that they read from outside."""
    graph = scopes[0]
    kept: set[ir.Node] = set()
    boundary: dict[ir.Value, None] = {}
    pending = list(outputs)
    while pending:
        value = pending.pop()
        node = value.producer()
        if value in starts or node is None or node.graph is not graph:
            if value.graph in scopes:
                boundary[value] = None
        elif node not in kept:
            kept.add(node)
            pending.extend(values_read_by(node))
    return [node for node in graph if node in kept], boundary


def _detached_copy(model: ir.Model, value: ir.Value, *, is_start: bool) -> ir.Value:
    """Make the input or weight that takes a value's place in the new graph."""
    if is_start:
        tensor = None
    elif value.is_initializer():
        tensor = value.const_value
    else:
        tensor = constant_of(model, value)
    if tensor is None and value.type is None:
        message = f"The type of {value.name} is unknown, so it can't be an input."
        raise refusal(value.producer(), message, code="unknown-shape")
    return ir.Value(
        name=value.name, type=value.type, shape=value.shape, const_value=tensor, doc_string=value.doc_string
    )


def _switch_to_copies(draft: Draft, copies: dict[ir.Value, ir.Value]) -> None:
    """Make the nodes read the copies, and rename the originals that a kept node still computes."""
    for node in nodes_in(draft.model.graph):
        for index, value in enumerate(node.inputs):
            if value in copies:
                node.replace_input_with(index, copies[value])
    for node in draft.model.graph:
        for value in node.outputs:
            if value in copies:
                value.name = draft.tensor_names.like(f"{value.name}_unused")
