"""Building at a graph's inputs and outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import onnx_ir as ir

from workbench.edits.builder.node_builder import NodeBuilder
from workbench.edits.builder.terms import Term
from workbench.edits.builder.wiring import add_node, delete
from workbench.edits.fixes.lowering import TERMS_OPSET
from workbench.edits.opsets import ConvertOpset
from workbench.errors import EditError, listing, suggest
from workbench.graphs.draft import Draft
from workbench.graphs.formats.dtypes import dtype_name
from workbench.graphs.nodes import describe_value
from workbench.graphs.operators import opset_of
from workbench.graphs.processing.pictures import layout_of_shape
from workbench.graphs.processing.record import steps_of
from workbench.graphs.processing.steps import ImageType, Join, PictureLayout
from workbench.graphs.shapes.symbolic import SymbolicShapeInference

Dimension = int | str | ir.SymbolicDim | None


def prepare(draft: Draft) -> None:
    """Sort a draft, and give it the operators that terms use."""
    if opset_of(draft.model) < TERMS_OPSET:
        draft.apply(ConvertOpset(TERMS_OPSET))
    draft.sort()


@contextlib.contextmanager
def building(draft: Draft, stem: str, beside: ir.Value) -> Iterator[NodeBuilder]:
    """Give a builder whose nodes are named ``stem/...``, and have the source line of the tensor ``beside``."""
    graph, inference = draft.model.graph, SymbolicShapeInference.of(draft.model, trust_names=True)
    anchor = ir.node("Identity", [beside], name=draft.node_names.like(f"{stem}/value"))
    add_node(draft, graph, anchor, beside.producer())
    graph.remove(anchor)
    graph.append(anchor)
    yield NodeBuilder(draft, inference, anchor)
    delete(draft, anchor)
    draft.sort()


def by_name(draft: Draft, side: str) -> dict[str, ir.Value]:
    """Return the inputs that callers give, or the outputs."""
    graph = draft.model.graph
    values = [value for value in graph.inputs if not value.is_initializer()] if side == "input" else graph.outputs
    return {value.name or "": value for value in values}


def chosen(draft: Draft, name: str | None, side: str, suitable: Sequence[ir.Value], what: str) -> ir.Value:
    """Return the ``input`` or ``output`` of some name, or without a name the only suitable one."""
    values = by_name(draft, side)
    if name is not None and name not in values:
        raise EditError(f"No {side} is named {name!r}. {suggest(name, values)}", code="unknown-name")
    if name is not None:
        return draft.tensor(name)
    if len(values) == 1 and not suitable:  # the caller says what is wrong with it
        return next(iter(values.values()))
    if len(suitable) != 1:
        names = listing((value.name or "" for value in suitable) if suitable else values, 6)
        raise EditError(f"Say which {side} is {what}: {names}.", code="ambiguous-choice")
    return suitable[0]


def float_outputs(draft: Draft) -> list[ir.Value]:
    """List the outputs that hold floats."""
    return [value for value in draft.model.graph.outputs if value.dtype and value.dtype.is_floating_point()]


def images_of(draft: Draft) -> list[ir.Value]:
    """List the inputs that look like images. Those without a batch axis count only if there are no others."""
    layouts = {value: _layout(value) or "" for value in draft.model.graph.inputs if not value.is_initializer()}
    return [value for value in layouts if "N" in layouts[value]] or [value for value in layouts if layouts[value]]


def layout_of(image: ir.Value) -> PictureLayout:
    """Return the axes of an image input, or raise EditError."""
    layout = _layout(image)
    if layout is None:
        message = (
            f"{describe_value(image)} is no image. That has floats or uint8, an optional batch axis, a height and a "
            "width, and 1, 3 or 4 channels before or after those."
        )
        raise EditError(message, code="edit-not-applicable")
    return layout


def _layout(value: ir.Value) -> PictureLayout | None:
    has_type = value.dtype is not None and dtype_name(value.dtype) in get_args(ImageType)
    return layout_of_shape(list(value.shape or ())) if has_type else None


def sides_of(value: ir.Value) -> list[Dimension] | None:
    """Return the height and the width of an image."""
    layout = _layout(value)
    return [value.shape[layout.index(axis)] for axis in "HW"] if layout and value.shape else None


def is_resized_by_part(draft: Draft, image: ir.Value) -> bool:
    """Return whether a joined model changes an input's size, in a way that no step knows how to undo for boxes."""
    names = {image.name}
    for step in reversed(steps_of(draft.model)):
        if isinstance(step, Join) and step.kind == "before" and not names.isdisjoint(step.gives):
            if step.resizes:
                return True
            names.update(step.takes)
    return False


def feed(draft: Draft, old: ir.Value, new: ir.Value) -> None:
    """Remove an input, and give its readers a computed tensor."""
    if old.is_graph_output():
        raise EditError(f"{old.name} is an output too; remove that first.", code="edit-not-applicable")
    old.replace_all_uses_with(new)
    draft.model.graph.inputs.remove(old)


def replace_outputs(draft: Draft, old: Sequence[ir.Value], new: Mapping[str, ir.Value]) -> tuple[str, ...]:
    """Put new outputs in the place of old ones, and return their names. A name that is in use gets a number.

    One with the name of an old output gets its place, and the others follow the last of those.
    """
    outputs = draft.model.graph.outputs
    places = {value.name: outputs.index(value) for value in old}
    ordered = [(place, value) for place, value in enumerate(outputs) if value not in old]
    for name, value in new.items():
        ordered.append((places.get(name, max(places.values())), value))
        value.name = _freed(draft, name, is_wanted=name in places)
    outputs[:] = [value for _, value in sorted(ordered, key=lambda item: item[0])]
    return tuple(value.name or "" for value in new.values())


def _freed(draft: Draft, name: str, *, is_wanted: bool) -> str:
    """Take a name away from the tensor that has it, unless callers know that tensor by it."""
    owner = draft.tensor_named(name)
    if owner is None:
        draft.tensor_names.reserve(name)
        return name
    if owner.is_graph_input() or (owner.is_graph_output() and not is_wanted):
        return draft.tensor_names.like(name)
    owner.name = draft.tensor_names.like(f"{name}_raw")
    return name


def declared(term: Term, shape: Sequence[Dimension]) -> ir.Value:
    """Make a tensor that can be an output, with its type and shape."""
    value = term.builder.op("Identity", term.value) if term.value.producer() is None else term.value
    value.type, value.shape = ir.TensorType(term.dtype), ir.Shape(shape)
    return value


def like(term: Term, old: ir.Value) -> ir.Value:
    """Make a tensor that can take an output's place."""
    return declared(term, list(old.shape or ()))


def dimensions_of(term: Term) -> list[Dimension]:
    """Return a tensor's sizes, with the declared names for those that aren't fixed."""
    names = term.value.shape or [None] * term.rank
    return [name if size is None else size for size, name in zip(term.fixed_shape, names, strict=True)]
