"""Simplifying attention that is written as separate MatMul and Softmax nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.display import count
from workbench.edits.arguments.arrays import as_tensor
from workbench.edits.builder.wiring import add_node, add_weight, delete, graph_of, is_used, redirect
from workbench.edits.edit import Edit, edit
from workbench.edits.simplify.cleanup import clean
from workbench.edits.simplify.layouts import Axes, View, only_reader, own_axes, scaling, views_after, views_before
from workbench.graphs.draft import Draft
from workbench.graphs.operators import constant_of, opset_of
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Array

# What may lie between the two products and the Softmax: scales, masks, and the guard for rows that are all masked.
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Cast", "Where", "IsNaN", "Identity", "Dropout")
_MAX_PATH_NODES = 6


@edit
class SimplifyAttention(Edit):
    """Find attention by its structure, and make it smaller. If there is any, this includes `Simplify`.

    The scale is folded into the query's weights. With one head, the head split goes, and the key's transpose moves
    into its weight and bias. Results change by rounding only.
    """

    def __str__(self) -> str:
        return "Simplify attention"

    def _change(self, draft: Draft) -> None:
        if not any(map(_find_block, all_nodes(draft.model))):
            draft.remark("No attention was found: no Softmax lies between two MatMul nodes.", code="no-match")
            return
        clean(draft)
        if draft.cautious:
            return
        inference = SymbolicShapeInference.of(draft.model)
        blocks = list(filter(None, map(_find_block, all_nodes(draft.model))))
        for block in blocks:
            _BlockRewriter(draft, inference, block).run()
        clean(draft)
        draft.remark(f"Found {count(len(blocks), 'attention block')}.", code="matches-found")


@dataclass(frozen=True)
class _Block:
    """One attention block.

    Attributes:
        scores: The MatMul of queries and keys.
        between: The Softmax, and the elementwise nodes around it.
        mixing: The MatMul of the attention weights and the values.
    """

    scores: ir.Node
    between: tuple[ir.Node, ...]
    mixing: ir.Node


def _find_block(softmax: ir.Node) -> _Block | None:
    if softmax.op_type != "Softmax" or softmax.domain:
        return None
    scores, before = _nearest_product(softmax, backwards=True)
    mixing, after = _nearest_product(softmax, backwards=False)
    return _Block(scores, (*before, softmax, *after), mixing) if scores and mixing else None


def _nearest_product(softmax: ir.Node, *, backwards: bool) -> tuple[ir.Node | None, list[ir.Node]]:
    """Search from a Softmax through elementwise nodes, and return the MatMul and the nodes that were passed."""
    neighbours = ir.Node.predecessors if backwards else ir.Node.successors
    paths = [[softmax]]
    for path in paths:  # a breadth-first search: the list grows
        for node in neighbours(path[-1]):
            if node.domain or node.graph is not softmax.graph:
                continue
            reached = [item[-1] for item in paths]
            if node.op_type == "MatMul":
                return node, path[1:] if backwards else reached[1:]
            if node.op_type in _ELEMENTWISE and len(path) < _MAX_PATH_NODES and node not in reached:
                paths.append([*path, node])
    return None, []


class _BlockRewriter:
    """The rewrites of one block. Each is skipped unless it is sure to be right."""

    def __init__(self, draft: Draft, inference: SymbolicShapeInference, block: _Block) -> None:
        self._draft = draft
        self._model = draft.model
        self._inference = inference
        self._block = block
        self._dtype = inference[block.scores.outputs[0]].dtype or ir.DataType.UNDEFINED

    def run(self) -> None:
        scores = self._block.scores
        if scores.graph is None or self._block.mixing.graph is None or not self._dtype.is_floating_point():
            return
        scale = self._take_scale_after_scores()
        operands = [self._source(value) for value in (*scores.inputs, self._block.mixing.inputs[1])]
        if self._drop_heads(operands):
            scale *= operands[0][-1].scale * operands[1][-1].scale
            self._transpose_key_by_weights()
        else:
            scale *= self._take_scale(0) * self._take_scale(1)
        self._scale_query(scale)

    def _source(self, value: ir.Value | None) -> list[View]:
        assert value is not None
        return list(views_before(self._model, self._inference, value))

    def _take_scale_after_scores(self) -> float:
        """Remove the scalings right after the scores, and return their combined factor."""
        result = self._block.scores.outputs[0]
        total = 1.0
        while node := only_reader(result):
            found = scaling(self._model, node)
            if found is None or node.outputs[0].is_graph_output():
                break
            total *= found.factor
            redirect(self._draft, node.outputs[0], result)
            delete(self._draft, node)
        return total

    def _take_scale(self, operand: int) -> float:
        """Remove the scalings on the way to one operand of the scores, and return their combined factor."""
        total = 1.0
        for view in self._source(self._block.scores.inputs[operand]):
            node = view.value.producer()
            if node is None or only_reader(view.value) is None:
                break
            found = scaling(self._model, node)
            if found:
                total *= found.factor
                view.value.replace_all_uses_with(node.inputs[found.data_input])  # type: ignore[arg-type]
                delete(self._draft, node)
        return total

    def _drop_heads(self, operands: Sequence[list[View]]) -> bool:
        """Compute with three axes if there is one head (or no head axis), and return whether that was possible."""
        block = self._block
        shapes = [self._inference[views[0].value].shape or () for views in operands]
        rank = len(shapes[0])
        if rank not in (3, 4) or any(len(shape) != rank or (rank == 4 and shape[1] != 1) for shape in shapes):
            return False
        between = [node for node in block.between if node.graph is not None]
        for views in operands:
            while views and len(views[-1].axes) != 3:
                views.pop()
        results = [view for view in views_after(self._inference, block.mixing.outputs[0]) if len(view.axes) == 3]
        if not (all(operands) and results and operands[2][-1].scale == 1 and self._is_closed(between, rank)):
            return False
        wanted = [_without_heads(own_axes(shape)) for shape in shapes]
        mixed = _without_heads(own_axes(self._inference[block.mixing.outputs[0]].shape or ()))
        places = [(block.scores, 0), (block.scores, 1), (block.mixing, 1)]
        for (node, index), views, axes in zip(places, operands, wanted, strict=True):
            self._rewire(node, index, self._arranged(views[-1].value, views[-1].axes, axes, node))
        for node in between:
            if node.op_type == "Softmax":
                node.attributes["axis"] = ir.AttrInt64("axis", 2)
        result = block.mixing.outputs[0]
        last = results[-1]
        if last.value is not result:
            redirect(self._draft, last.value, self._arranged(result, mixed, last.axes, block.mixing, after=True))
            self._release(last.value)
        self._inference.forget([result, *(value for node in (block.scores, *between) for value in node.outputs)])
        return True

    def _is_closed(self, between: Sequence[ir.Node], rank: int) -> bool:
        """Return whether nothing outside the block depends on the scores' rank, and only scalars come in."""
        block = self._block
        inside = {block.scores.outputs[0], *(value for node in between for value in node.outputs)}
        softmax = next(node for node in between if node.op_type == "Softmax")
        default_axis = 1 if opset_of(self._model) < 13 else -1
        if softmax.attributes.get_int("axis", default_axis) not in (-1, rank - 1):
            return False
        if block.mixing.inputs[0] not in inside or block.mixing.inputs[1] in inside:
            return False
        if any(value.is_graph_output() for value in inside):
            return False
        readers = {reader for value in inside for reader in value.consumers()}
        if not readers <= {*between, block.mixing}:
            return False
        incoming = [value for node in between for value in node.inputs if value is not None and value not in inside]
        return all(self._inference[value].shape in ((), (1,)) for value in incoming)

    def _arranged(self, value: ir.Value, axes: Axes, wanted: Axes, near: ir.Node, *, after: bool = False) -> ir.Value:
        """Transpose a value whose axes are ``axes``, so that they are in the ``wanted`` order."""
        ones = (position for position, axis in enumerate(axes) if axis is None)
        perm = [next(ones) if axis is None else axes.index(axis) for axis in wanted]
        if perm == [0, 1, 2]:
            return value
        return self._node("Transpose", [value], near, before=not after, perm=perm)

    def _transpose_key_by_weights(self) -> None:
        """Write (x W + b)ᵀ as Wᵀ xᵀ + bᵀ where xᵀ is at hand, as it is for the pixels of a picture."""
        scores = self._block.scores
        transpose = _swap_of(scores.inputs[1])
        linear = self._linear(transpose.inputs[0]) if transpose else None
        if linear is None:
            return
        product, weight, bias = linear
        source = _swap_of(product.inputs[0])
        if source is None:
            return
        key = self._node("MatMul", [self._weight(product, 1, weight.T), source.inputs[0]], product)
        if bias is not None:
            add = product.outputs[0].consumers()[0]
            key = self._node("Add", [key, self._weight(add, _constant_side(add, product), bias.reshape(-1, 1))], add)
        self._rewire(scores, 1, key)

    def _scale_query(self, scale: float) -> None:
        """Multiply the query by a scale: in its weight and bias if possible, or else with a Mul node."""
        scores = self._block.scores
        query = scores.inputs[0]
        if scale == 1 or query is None:
            return
        value = _before_rearranging(query)
        linear = self._linear(value)
        if linear:
            product, weight, bias = linear
            self._rewire(product, 1, self._weight(product, 1, weight.astype(float) * scale))
            add = value.producer()
            if bias is not None and add:
                side = _constant_side(add, product)
                self._rewire(add, side, self._weight(add, side, bias.astype(float) * scale))
            return
        name = self._draft.tensor_names.like(f"{scores.name}_scale")
        factor = add_weight(self._draft, graph_of(scores), name, as_tensor(np.array(scale), self._dtype), scores)
        scores.replace_input_with(0, self._node("Mul", [query, factor], scores, before=True))

    def _linear(self, value: ir.Value | None) -> tuple[ir.Node, Array, Array | None] | None:
        """Return the MatMul, weight and bias that compute a value, if only attention reads it and them."""
        if value is None or only_reader(value) is None:
            return None
        node = value.producer()
        bias = None
        if node and node.op_type == "Add":
            tensors = [constant_of(self._model, item) for item in node.inputs]
            side = next((at for at, item in enumerate(tensors) if item is not None and len(item.shape) == 1), None)
            data = None if side is None else node.inputs[1 - side]
            if side is None or data is None or only_reader(data) is None:
                return None
            node = data.producer()
            bias = tensors[side]
        if node is None or node.op_type != "MatMul" or node.domain:
            return None
        weight = constant_of(self._model, node.inputs[1])
        if weight is None or len(weight.shape) != 2 or only_reader(node.inputs[1]) is None:  # type: ignore[arg-type]
            return None
        return node, weight.numpy(), None if bias is None else bias.numpy()

    def _weight(self, reader: ir.Node, index: int, array: Array) -> ir.Value:
        old = reader.inputs[index]
        assert old is not None
        tensor = as_tensor(array, self._dtype)
        return add_weight(self._draft, graph_of(reader), self._draft.tensor_names.like(old.name or ""), tensor, reader)

    def _node(
        self, op: str, inputs: list[ir.Value | None], near: ir.Node, *, before: bool = False, **attributes: list[int]
    ) -> ir.Value:
        return add_node(self._draft, graph_of(near), ir.node(op, inputs, attributes), near, before=before).outputs[0]

    def _rewire(self, node: ir.Node, index: int, value: ir.Value) -> None:
        old = node.inputs[index]
        node.replace_input_with(index, value)
        self._release(old)

    def _release(self, value: ir.Value | None) -> None:
        """Remove the nodes that only led to a value that is now unused, so that they don't count as readers."""
        pending = [value]
        while pending:
            unread = pending.pop()
            node = None if unread is None else unread.producer()
            if node and node.graph is not None and not any(map(is_used, node.outputs)):
                pending.extend(node.inputs)
                delete(self._draft, node)


def _before_rearranging(value: ir.Value) -> ir.Value:
    """Follow a value back through Reshape and Transpose nodes, as far as each output has only one reader."""
    while only_reader(value):
        node = value.producer()
        if node is None or node.op_type not in ("Reshape", "Transpose") or node.inputs[0] is None:
            break
        value = node.inputs[0]
    return value


def _without_heads(axes: Axes) -> Axes:
    return (axes[0], *axes[-2:])


def _swap_of(value: ir.Value | None) -> ir.Node | None:
    """Return the node that computes a value, if it is a Transpose that swaps the last two of three axes."""
    node = value.producer() if value is not None else None
    is_swap = node and node.op_type == "Transpose" and list(node.attributes.get_ints("perm") or ()) == [0, 2, 1]
    return node if is_swap else None


def _constant_side(add: ir.Node, product: ir.Node) -> int:
    return int(add.inputs[0] is product.outputs[0])
