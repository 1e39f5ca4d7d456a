"""Edits of a model's inputs and outputs."""

from __future__ import annotations

from dataclasses import KW_ONLY

import numpy as np
import onnx_ir as ir

from workbench.edits.arguments.arrays import as_tensor
from workbench.edits.arguments.types import ArrayLike, DType, Name, Shape, Size
from workbench.edits.builder.wiring import add_node, is_used
from workbench.edits.edit import Edit, edit
from workbench.errors import EditError, listing, suggest
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.formats.dtypes import DTYPES
from workbench.graphs.nodes import describe_value
from workbench.graphs.operators import is_custom, stored_tensor
from workbench.graphs.processing.record import rename_in_steps
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import format_shape


@edit
class AddInput(Edit):
    """Add an input. If a weight or a node's output has that name, it becomes the input, with its type and shape."""

    name: Name
    _: KW_ONLY
    dtype: DType | None = None
    shape: Shape | None = None

    def __str__(self) -> str:
        return f"Add the input {self.name}"

    def _change(self, draft: Draft) -> None:
        if draft.tensor_named(self.name) is None:
            new = ir.Value(name=draft.claim("tensor", self.name), type=ir.TensorType(ir.DataType.FLOAT))
        else:
            new = self._replace_existing(draft)
        if self.dtype:
            new.type = ir.TensorType(DTYPES[self.dtype])
        if self.shape is not None:
            new.shape = _shape(self.shape)
        if new.type is None or new.shape is None:
            message = f"The input {self.name} needs a shape and a dtype, as in shape=['batch', 3]."
            raise EditError(message, code="bad-edit-argument")
        draft.model.graph.inputs.append(new)

    def _replace_existing(self, draft: Draft) -> ir.Value:
        """Make a value that takes over the name and the readers of the tensor with this name."""
        old = _main_graph_tensor(draft, self.name, "an input")
        if old.is_graph_output() or (old.is_graph_input() and not old.is_initializer()):
            raise EditError(f"{self.name} is an input or an output already.", code="name-taken")
        new = ir.Value(name=self.name, type=old.type, shape=old.shape)
        old.replace_all_uses_with(new)
        old.name = draft.tensor_names.like(f"{self.name}_unused")
        if old.is_graph_input():
            draft.model.graph.inputs.remove(old)
        draft.loose.append(old)
        return new


@edit
class RemoveInput(Edit):
    """Remove an input. If nodes read it, it becomes a weight that holds ``values``, or else its default value."""

    name: Name
    _: KW_ONLY
    values: ArrayLike | None = None

    def __str__(self) -> str:
        return f"Remove the input {self.name}"

    def _change(self, draft: Draft) -> None:
        value = _input(draft, self.name)
        if self.values is not None:
            info = describe_value(value)
            array = self.values.array
            if array.ndim == 0 and value.shape is not None:  # an axis that varies gets size 1, which broadcasts
                array = np.full([size if isinstance(size, int) else 1 for size in info.shape or ()], array)
            if not info.accepts(array.shape) or value.dtype is None:
                raise EditError(
                    f"Values of shape {format_shape(array.shape)} don't fit the input {info}.", code="bad-edit-argument"
                )
            value.const_value, value.shape = as_tensor(array, value.dtype), ir.Shape(array.shape)
        elif is_used(value) and not value.is_initializer():
            readers = listing((node.name or "" for node in value.consumers()), 4) or "the outputs"
            message = f"{self.name} is read by {readers}; give values= to make it a constant, or rewire those first."
            raise EditError(message, code="edit-not-applicable")
        draft.model.graph.inputs.remove(value)
        if value.const_value is not None:
            draft.model.graph.initializers.add(value)
            draft.loose.append(value)


@edit
class AddOutput(Edit):
    """Make a tensor an output, under its own name or another."""

    tensor: Name
    _: KW_ONLY
    name: str | None = None

    def __str__(self) -> str:
        return f"Add the output {self.name or self.tensor}"

    def _change(self, draft: Draft) -> None:
        value = _main_graph_tensor(draft, self.tensor, "an output")
        if self.name not in (None, self.tensor):
            renamed = ir.Value(name=draft.claim("tensor", self.name or ""), type=value.type, shape=value.shape)
            add_node(draft, draft.model.graph, ir.node("Identity", [value], outputs=[renamed]), value.producer())
            value = renamed
        elif value.is_graph_output():
            raise EditError(f"{self.tensor} is an output already.", code="name-taken")
        draft.model.graph.outputs.append(value)


@edit
class RemoveOutput(Edit):
    """Remove an output. The nodes that only it needed stay until `RemoveDeadNodes`."""

    name: Name

    def __str__(self) -> str:
        return f"Remove the output {self.name}"

    def _change(self, draft: Draft) -> None:
        outputs = draft.model.graph.outputs
        names = [value.name or "" for value in outputs]
        if self.name not in names:
            raise EditError(f"No output is named {self.name!r}. {suggest(self.name, names)}", code="unknown-name")
        outputs[:] = [value for value in outputs if value.name != self.name]


@edit
class RenameTensor(Edit):
    """Rename an input, an output, a weight or a node's output."""

    tensor: Name
    name: str

    def __str__(self) -> str:
        return f"Rename {self.tensor} to {self.name}"

    def _change(self, draft: Draft) -> None:
        value = draft.tensor(self.tensor)
        if self.name != self.tensor:
            value.name = draft.claim("tensor", self.name)
            if value.is_graph_input() or value.is_graph_output():
                draft.former_names[self.name] = draft.former_names.pop(self.tensor, self.tensor)
                rename_in_steps(draft.model, {self.tensor: self.name})


@edit
class SetDimension(Edit):
    """Fix an input's axis at a number, or make it dynamic under a name. Other axes with its old name change too.

    The shapes of inner tensors are inferred again.
    """

    input: Name
    axis: int
    size: Size

    def __str__(self) -> str:
        return f"Set axis {self.axis} of {self.input} to {self.size}"

    def _change(self, draft: Draft) -> None:
        model = draft.model
        value = _input(draft, self.input)
        if value.shape is None or not -len(value.shape) <= self.axis < len(value.shape):
            raise EditError(f"There is no axis {self.axis} in {describe_value(value)}.", code="bad-edit-argument")
        sizes = list(value.shape)
        old = sizes[self.axis]
        sizes[self.axis] = _shape([self.size])[0]
        value.shape = ir.Shape(sizes)
        declared = [item for node in all_nodes(model) if is_custom(model, node) for item in node.outputs]
        for other in (*model.graph.inputs, *model.graph.outputs, *declared):
            if other.shape is not None:
                other.shape = ir.Shape([self._after(size, old, other.is_graph_input()) for size in other.shape])
        draft.sort()
        inference = SymbolicShapeInference.of(model, trust_names=True)
        inference.annotate(refine_outputs=True)
        draft.shapes_are_fresh = True
        if isinstance(old, int) and isinstance(self.size, str):
            _remark_on_fixed_reshapes(draft, inference)

    def _after(
        self, size: int | ir.SymbolicDim, old: int | ir.SymbolicDim, is_input: bool
    ) -> Size | ir.SymbolicDim | None:
        if isinstance(old, int):  # any fixed size of an output may have followed from that number
            return size if is_input or not isinstance(size, int) else None
        return self.size if old.value and size == old else size


@edit
class SetInputType(Edit):
    """Change an input's type. A Cast back to the old one keeps the rest of the graph as it is."""

    input: Name
    dtype: DType

    def __str__(self) -> str:
        return f"Make {self.input} {self.dtype}"

    def _change(self, draft: Draft) -> None:
        value = _input(draft, self.input)
        dtype = DTYPES[self.dtype]
        if not isinstance(value.type, ir.TensorType) or value.is_graph_output():
            raise EditError(f"{self.input} is not a plain tensor, or is an output too.", code="edit-not-applicable")
        old = value.type.dtype
        uses = list(value.uses())
        default = stored_tensor(value)
        if default is not None:
            value.const_value = as_tensor(default.numpy(), dtype)
        value.type = ir.TensorType(dtype)
        if uses and old != dtype:
            cast = add_node(
                draft, draft.model.graph, ir.node("Cast", [value], {"to": int(old)}), uses[0].node, before=True
            )
            for node, index in uses:
                node.replace_input_with(index, cast.outputs[0])


@edit
class DeclareTensor(Edit):
    """State the type and shape of a custom node's output, which nothing can infer."""

    tensor: Name
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"Declare {self.tensor} as {self.dtype} {format_shape(self.shape)}"

    def _change(self, draft: Draft) -> None:
        value = draft.tensor(self.tensor)
        node = value.producer()
        if node is None or not is_custom(draft.model, node):
            message = f"{self.tensor} is not an output of a custom node, so its type and shape are inferred."
            raise refusal(node, message, code="edit-not-applicable")
        value.type, value.shape = ir.TensorType(DTYPES[self.dtype]), _shape(self.shape)


def _main_graph_tensor(draft: Draft, name: str, role: str) -> ir.Value:
    """Return the tensor of that name, or raise EditError if it isn't in the main graph."""
    value = draft.tensor(name)
    if value.graph is not draft.model.graph:
        message = (
            f"{name} lies inside a subgraph or a function, which may run many times or never, so it can't be {role}."
        )
        fix = "Extract makes a subgraph a model of its own, and InlineFunctions replaces functions by their nodes."
        raise refusal(value.producer(), message, fix, code="out-of-scope")
    return value


def _input(draft: Draft, name: str) -> ir.Value:
    inputs = {value.name or "": value for value in draft.model.graph.inputs}
    if name not in inputs:
        raise EditError(f"No input is named {name!r}. {suggest(name, inputs)}", code="unknown-name")
    return inputs[name]


def _shape(sizes: Shape | list[int | str]) -> ir.Shape:
    if any(size == "" or (isinstance(size, int) and not 0 <= size < 2**63) for size in sizes):
        message = f"{format_shape(sizes)} has an invalid size; a size is a number from 0 on, or a name if it varies."
        raise EditError(message, code="bad-edit-argument")
    return ir.Shape(sizes)


def _remark_on_fixed_reshapes(draft: Draft, inference: SymbolicShapeInference) -> None:
    """Warn of each Reshape whose input now varies in size, while its target shape is fixed."""
    for node in all_nodes(draft.model):
        if node.op_type != "Reshape" or len(node.inputs) < 2 or node.inputs[1] is None:
            continue
        data = inference[node.inputs[0]]
        target = inference[node.inputs[1]].numbers
        is_dynamic = data.shape is not None and data.static_shape is None
        if is_dynamic and target and min(target) > 0:
            message = f"{node.name} reshapes to {target}, which fits only the old size."
            draft.remark(message, node, f"Put a -1 into {node.inputs[1].name} with SetWeight.", code="baked-size")
