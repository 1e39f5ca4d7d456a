"""The edits that put another model before or after a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

import onnx_ir as ir
from pydantic import PlainValidator

from workbench.edits.arguments.parts import Part, as_part
from workbench.edits.arguments.types import Names
from workbench.edits.edit import Edit, edit
from workbench.edits.inputs_outputs import SetDimension
from workbench.edits.opsets import ConvertOpset, InlineFunctions
from workbench.edits.processing import ends
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft
from workbench.graphs.graph import Graph, GraphMetadata, axis_limits_of, ir_of, metadata_of
from workbench.graphs.nodes import describe_value
from workbench.graphs.operators import opset_of
from workbench.graphs.processing.record import add_step, steps_of
from workbench.graphs.processing.steps import Join
from workbench.graphs.traversal import all_nodes, all_values
from workbench.inputs.axis_limits import AxisLimits

_Model = Annotated[Any, PlainValidator(as_part)]
_Side = Literal["input", "output"]


@edit
class Prepend(Edit):
    """Put a model before the graph. Its outputs feed inputs of the graph, and its own inputs take their place.

    Attributes:
        part: A PyTorch module, a model, a graph, or a file. A module without an example is taken to keep shapes.
        inputs: The input for each of its outputs. By default they are paired by name, or else in order.
    """

    part: _Model
    _: KW_ONLY
    inputs: Names = ()

    def __str__(self) -> str:
        return f"Put {self.part.name} before the graph"

    def _change(self, draft: Draft) -> None:
        graph, reference = _graph_of(self.part, draft, self.inputs, "input")
        other = _fitted_copy(graph, draft)
        own_inputs = [value for value in other.graph.inputs if not value.is_initializer()]
        links = _links(draft, self.part.name, other.graph.outputs, self.inputs, "input")
        takes, part_takes, part_gives = _names(links.values()), _names(links), _names(own_inputs)
        for made, fed in links.items():
            for axis, (given, taken) in enumerate(zip(made.shape or (), fed.shape or (), strict=False)):
                if isinstance(given, int) and not isinstance(taken, int):
                    draft.apply(SetDimension(fed.name or "", axis, given))
        _take_in(draft, other, links)
        old_sides, new_sides = ([ends.sides_of(value) for value in side] for side in (links.values(), own_inputs))
        resizes = any(sides and sides not in new_sides for sides in old_sides)
        forms = [[(value.dtype, value.shape) for value in side] for side in (links.values(), own_inputs)]
        wanted = takes if forms[0] == forms[1] else part_gives
        inputs = draft.model.graph.inputs
        place = min(map(inputs.index, links.values()))
        for made, fed in links.items():
            ends.feed(draft, fed, made)
        kept = set(_names(inputs))
        for value, name in zip(own_inputs, wanted, strict=True):
            is_free = name in takes or (name not in kept and draft.tensor_named(name) is None)
            value.name = name if is_free else draft.tensor_names.like(name)
        inputs[:] = [*inputs[:place], *own_inputs, *inputs[place:]]
        gives = _names(own_inputs)
        if resizes:
            message = f"{self.part.name} changes the picture's size. Any boxes stay in the pixels of what it gives."
            draft.remark(message, code="processing-added")
        _use_batches_of(graph, draft, dict(zip(gives, part_gives, strict=True)), takes)
        limits = {**axis_limits_of(graph).bounds, **AxisLimits.from_metadata(draft.model.metadata_props).bounds}
        draft.model.metadata_props.update(AxisLimits(limits).as_metadata())
        _note(
            draft,
            self.part,
            reference,
            kind="before",
            takes=takes,
            resizes=resizes,
            gives=gives,
            part_takes=part_takes,
            part_gives=part_gives,
        )


@edit
class Append(Edit):
    """Put a model after the graph. It reads outputs of the graph, and its own outputs take their place.

    Attributes:
        part: A PyTorch module, a model, a graph, or a file.
        outputs: The output for each of its inputs. By default they are paired by name, or else in order.
    """

    part: _Model
    _: KW_ONLY
    outputs: Names = ()

    def __str__(self) -> str:
        return f"Put {self.part.name} after the graph"

    def _change(self, draft: Draft) -> None:
        graph, reference = _graph_of(self.part, draft, self.outputs, "output")
        other = _fitted_copy(graph, draft)
        own_inputs = [value for value in other.graph.inputs if not value.is_initializer()]
        links = _links(draft, self.part.name, own_inputs, self.outputs, "output")
        results = list(other.graph.outputs)
        takes, part_takes, part_gives = _names(links.values()), _names(links), _names(results)
        for taken, made in links.items():
            if any(isinstance(size, int) and not isinstance(given, int) for size, given in _size_pairs(taken, made)):
                message = (
                    f"{self.part.name} takes only {describe_value(taken)}, and the graph gives {describe_value(made)}. "
                    "Export it with dynamic axes, or fix the graph's with SetDimension."
                )
                raise EditError(message, code="edit-not-applicable")
        _take_in(draft, other, links)
        copies = [ir.node("Identity", [value], name=draft.node_names.like("joined/Identity")) for value in results]
        for node, value in zip(copies, results, strict=True):
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
        draft.model.graph.extend(copies)
        for taken, made in links.items():
            taken.replace_all_uses_with(made)
        # A model's output that is named like one of its inputs has got this suffix.
        names = (name.removesuffix("_out") if name.removesuffix("_out") in part_takes else name for name in part_gives)
        new = {name: node.outputs[0] for name, node in zip(names, copies, strict=True)}
        gives = ends.replace_outputs(draft, list(dict.fromkeys(links.values())), new)
        _note(
            draft,
            self.part,
            reference,
            kind="after",
            takes=takes,
            gives=gives,
            part_takes=part_takes,
            part_gives=part_gives,
        )


def _graph_of(part: Part, draft: Draft, names: Sequence[str], side: _Side) -> tuple[Graph, object]:
    """Return a part as a graph, and the model to check it with."""
    draft.apply(InlineFunctions())
    draft.sort()
    if part.settled:
        return part.settled
    from workbench.doctor.part_export import export_part  # torch is slow to import

    linked = [ends.chosen(draft, name, side, (), "").name or "" for name in names]
    metadata = GraphMetadata(batches=draft.batches, former_names=draft.former_names)
    part.exported = export_part(part.source, Graph(draft.model.clone(), "graph", (), metadata), linked, side)
    return part.exported


def _fitted_copy(graph: Graph, draft: Draft) -> ir.Model:
    """Bring both models to the same opset, and return a copy of the part."""
    opset = max(graph.opset, opset_of(draft.model))
    draft.apply(ConvertOpset(opset))
    other = ir_of(graph.apply(InlineFunctions(), ConvertOpset(opset))).editable_copy()
    draft.model.ir_version = max(draft.model.ir_version, other.ir_version)
    for domain, version in other.opset_imports.items():
        if draft.model.opset_imports.setdefault(domain, version) != version:
            raise EditError(f"The two graphs use different versions of {domain}.", code="edit-not-applicable")
    return other


def _links(
    draft: Draft, title: str, own: Sequence[ir.Value], names: Sequence[str], side: _Side
) -> dict[ir.Value, ir.Value]:
    """Pair some of a part's tensors with the graph's inputs or outputs, and refuse those that don't fit."""
    known = tuple(ends.by_name(draft, side))
    names = names or (_names(own) if set(_names(own)) <= set(known) else known)
    if len(names) != len(own) or (side == "input" and len(set(names)) < len(names)):
        message = f"With {side}s, name one of {listing(known)} for each of these of {title}: {listing(_names(own))}."
        raise EditError(message, code="ambiguous-choice")
    links = {value: ends.chosen(draft, name, side, (), "") for value, name in zip(own, names, strict=True)}
    for mine, its in links.items():
        ranks = {len(value.shape) for value in (mine, its) if value.shape is not None}
        clashes = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in _size_pairs(mine, its))
        if mine.dtype != its.dtype or len(ranks) > 1 or clashes:
            message = f"{title} has {describe_value(mine)}, which doesn't fit the {side} {describe_value(its)}."
            raise EditError(message, code="edit-not-applicable")
    return links


def _size_pairs(one: ir.Value, other: ir.Value) -> list[tuple[ends.Dimension, ends.Dimension]]:
    return list(zip(one.shape or (), other.shape or (), strict=False))


def _take_in(draft: Draft, other: ir.Model, links: Mapping[ir.Value, ir.Value]) -> None:
    """Move a part's nodes and weights into the draft, under new names, and with the graph's names for its axes."""
    pairs = (pair for mine, its in links.items() for pair in _size_pairs(mine, its))
    sizes = {str(mine): its for mine, its in pairs if isinstance(mine, ir.SymbolicDim) and mine.value}
    weights, nodes, values = list(other.graph.initializers.values()), list(other.graph), list(all_values(other))
    for node in all_nodes(other):
        node.name = draft.node_names.like(f"joined/{node.name}")
    other.graph.outputs.clear()
    other.graph.inputs.clear()
    other.graph.initializers.clear()
    other.graph.remove(nodes)
    for value in dict.fromkeys(values):
        value.name = value.name and draft.tensor_names.like(f"joined/{value.name}")
        if value.shape is not None:
            value.shape = ir.Shape([sizes.get(str(size), size) for size in value.shape])
    for weight in weights:
        draft.model.graph.initializers.add(weight)
    draft.model.graph.extend(nodes)


def _use_batches_of(part: Graph, draft: Draft, new_inputs: Mapping[str, str], fed: Sequence[str]) -> None:
    """Check on the inputs that the part's export was checked on, beside the example of the graph's other inputs."""
    gone = {draft.former_names.get(name, name) for name in fed}
    others = {name: array for batch in draft.batches[:1] for name, array in batch.arrays.items() if name not in gone}
    original = {draft.former_names.get(name, name): own for name, own in new_inputs.items()}
    draft.batches = tuple(
        dataclasses.replace(batch, arrays=others | {name: batch.arrays[own] for name, own in original.items()})
        for batch in metadata_of(part).renamed_batches
        if batch.arrays.keys() >= set(original.values())
    )


def _note(draft: Draft, part: Part, reference: object, **facts: Any) -> None:
    key = str(len(steps_of(draft.model)))
    draft.parts[key] = reference
    add_step(draft.model, Join(part=key, title=part.name, **facts))
    draft.start_over()
    draft.sort()


def _names(values: Iterable[ir.Value]) -> tuple[str, ...]:
    return tuple(value.name or "" for value in values)
