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
from workbench.graphs.shapes.symbolic import complete_shapes
from workbench.graphs.traversal import nodes_in, values_read_by


@edit
class Extract(Edit):
    """Keep only what computes ``outputs`` from ``inputs``. Other inputs that this needs stay.

    The tensors may lie inside an If or Loop body, which then becomes the model.

    Attributes:
        inputs: The tensors at which to start. By default, the model's inputs.
        outputs: Those at which to end. By default, the model's outputs.
    """

    _: KW_ONLY
    inputs: Names = ()
    outputs: Names = ()

    def __str__(self) -> str:
        return f"Cut from {listing(self.inputs, 3) or 'the inputs'} to {listing(self.outputs, 3) or 'the outputs'}"

    def _change(self, draft: Draft) -> None:
        if not (self.inputs or self.outputs):
            raise EditError("Name the tensors at which to start, or those at which to end.", code="missing-argument")
        model, main = draft.model, draft.model.graph
        starts = [draft.tensor(name) for name in dict.fromkeys(self.inputs)]
        ends = [draft.tensor(name) for name in dict.fromkeys(self.outputs)] or list(main.outputs)
        home = graph_of(ends[0])
        scopes = scopes_of(model, home)
        if scopes[-1] is not main:
            raise refusal(
                ends[0].producer(),
                f"{ends[0].name} lies inside a function; use InlineFunctions first.",
                code="out-of-scope",
            )
        if any(value.graph is not home for value in ends):
            raise EditError("The outputs lie in different bodies.", code="out-of-scope")
        draft.sort()
        nodes, edge = _needed(home, scopes, set(starts), ends)
        if idle := [value.name or "" for value in starts if value not in edge]:
            raise EditError(
                f"The outputs don't depend on {listing(idle)}, unless by way of another of the inputs.",
                code="edit-not-applicable",
            )
        order = [value for value in (*starts, *main.inputs, *edge) if value in edge]
        complete_shapes(model, [value for value in (*starts, *ends) if value.producer()])
        twins = {value: _twin(model, value, is_start=value in starts) for value in order}
        inputs = [twin for value, twin in twins.items() if twin.const_value is None or value.is_graph_input()]
        if starts and (others := [value.name or "" for value in inputs[len(starts) :] if value.const_value is None]):
            draft.remark(f"The part also needs {listing(others)}, so that is among its inputs.", code="inputs-added")
        home.outputs.clear()
        home.remove(nodes)
        model.graph = ir.Graph(
            inputs,
            [twins.get(value, value) for value in ends],
            nodes=nodes,
            initializers=[twin for twin in twins.values() if twin.const_value is not None],
            opset_imports=main.opset_imports,
            name=main.name,
            doc_string=main.doc_string,
            metadata_props=main.metadata_props,
        )
        for node in nodes_in(model.graph):
            for index, value in enumerate(node.inputs):
                if value in twins:
                    node.replace_input_with(index, twins[value])
        for value in (value for node in nodes for value in node.outputs if value in twins):
            value.name = draft.tensor_names.like(f"{value.name}_unused")
        RemoveUnusedFunctionsPass()(model)
        draft.start_over()


def _needed(
    home: ir.Graph, scopes: Sequence[ir.Graph], starts: Collection[ir.Value], ends: Sequence[ir.Value]
) -> tuple[list[ir.Node], dict[ir.Value, None]]:
    """Give the nodes to keep, and the values that they read from outside."""
    kept: set[ir.Node] = set()
    edge: dict[ir.Value, None] = {}
    pending = list(ends)
    while pending:
        node = (value := pending.pop()).producer()
        if value in starts or node is None or node.graph is not home:
            edge |= {value: None} if value.graph in scopes else {}
        elif node not in kept:
            kept.add(node)
            pending.extend(values_read_by(node))
    return [node for node in home if node in kept], edge


def _twin(model: ir.Model, value: ir.Value, *, is_start: bool) -> ir.Value:
    tensor = None if is_start else value.const_value if value.is_initializer() else constant_of(model, value)
    if tensor is None and value.type is None:
        raise refusal(
            value.producer(), f"The type of {value.name} is unknown, so it can't be an input.", code="unknown-shape"
        )
    return ir.Value(
        name=value.name, type=value.type, shape=value.shape, const_value=tensor, doc_string=value.doc_string
    )
