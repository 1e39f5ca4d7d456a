"""Making spelt-out attention smaller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.display import count
from workbench.edits.arguments.arrays import as_tensor
from workbench.edits.builder.wiring import add_node, add_weight, delete, graph_of, redirect
from workbench.edits.edit import Edit, edit
from workbench.edits.simplify.cleanup import clean
from workbench.edits.simplify.layouts import Axes, View, only_reader, own_axes, scaling, views_after, views_before
from workbench.graphs.draft import Draft
from workbench.graphs.operators import constant_of
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Array

# What may lie between the two products and the Softmax: scales, masks, and the guard for rows that are all masked.
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Cast", "Where", "IsNaN", "Identity", "Dropout")
_LONGEST_WAY = 6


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
    """Search from a Softmax through elementwise nodes, and give the MatMul and the nodes that were passed."""
    ways = [[softmax]]
    for way in ways:
        for node in way[-1].predecessors() if backwards else way[-1].successors():
            if node.domain or node.graph is not softmax.graph:
                continue
            if node.op_type == "MatMul":
                passed = way[1:] if backwards else [item[-1] for item in ways[1:]]
                return node, passed
            if node.op_type in _ELEMENTWISE and len(way) < _LONGEST_WAY and all(node is not item[-1] for item in ways):
                ways.append([*way, node])
    return None, []


class _BlockRewriter:
    """The rewrites of one block. Each is skipped unless it is sure to be right."""

    def __init__(self, draft: Draft, inference: SymbolicShapeInference, block: _Block) -> None:
        self._draft, self._model, self._inference, self._block = draft, draft.model, inference, block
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
        result, total = self._block.scores.outputs[0], 1.0
        while (node := only_reader(result)) and (found := scaling(self._model, node)) and _is_inner(node):
            total *= found[1]
            redirect(self._draft, node.outputs[0], result)
            delete(self._draft, node)
        return total

    def _take_scale(self, operand: int) -> float:
        """Bypass the scalings on the way to one operand of the scores."""
        total = 1.0
        for view in self._source(self._block.scores.inputs[operand]):
            node = view.value.producer()
            if node is None or only_reader(view.value) is None:
                break
            if found := scaling(self._model, node):
                total *= found[1]
                view.value.replace_all_uses_with(node.inputs[found[0]])  # type: ignore[arg-type]
                delete(self._draft, node)
        return total

    def _drop_heads(self, operands: Sequence[list[View]]) -> bool:
        """Compute with three axes where the second of four has size 1, or where there are three already."""
        block, shapes = self._block, [self._inference[views[0].value].shape or () for views in operands]
        rank = len(shapes[0])
        if rank not in (3, 4) or any(len(shape) != rank or (rank == 4 and shape[1] != 1) for shape in shapes):
            return False
        between = [node for node in block.between if node.graph is not None]
        for views in operands:
            del views[max((at for at, view in enumerate(views) if len(view.axes) == 3), default=-1) + 1 :]
        ends = [view for view in views_after(self._inference, block.mixing.outputs[0]) if len(view.axes) == 3]
        if not (all(operands) and ends and operands[2][-1].scale == 1 and self._is_closed(between, rank)):
            return False
        wanted = [_without_heads(own_axes(shape)) for shape in shapes]
        mixed = _without_heads(own_axes(self._inference[block.mixing.outputs[0]].shape or ()))
        places = [(block.scores, 0), (block.scores, 1), (block.mixing, 1)]
        for (node, index), views, axes in zip(places, operands, wanted, strict=True):
            self._rewire(node, index, self._arranged(views[-1].value, views[-1].axes, axes, node))
        for node in (node for node in between if node.op_type == "Softmax"):
            node.attributes["axis"] = ir.AttrInt64("axis", 2)
        result, end = block.mixing.outputs[0], ends[-1]
        if end.value is not result:
            redirect(self._draft, end.value, self._arranged(result, mixed, end.axes, block.mixing, after=True))
            self._release(end.value)
        self._inference.forget([result, *(value for node in (block.scores, *between) for value in node.outputs)])
        return True

    def _is_closed(self, between: Sequence[ir.Node], rank: int) -> bool:
        """Tell that nothing outside sees the scores' rank, and that nothing but scalars comes in."""
        block = self._block
        inside = {block.scores.outputs[0], *(value for node in between for value in node.outputs)}
        softmax = next(node for node in between if node.op_type == "Softmax")
        old_default = 1 if self._model.opset_imports.get("", 1) < 13 else -1
        return (
            softmax.attributes.get_int("axis", old_default) in (-1, rank - 1)
            and block.mixing.inputs[0] in inside
            and block.mixing.inputs[1] not in inside
            and not any(value.is_graph_output() for value in inside)
            and all(reader in between or reader is block.mixing for value in inside for reader in value.consumers())
            and all(
                value is None or value in inside or self._inference[value].shape in ((), (1,))
                for node in between
                for value in node.inputs
            )
        )

    def _arranged(self, value: ir.Value, axes: Axes, wanted: Axes, near: ir.Node, *, after: bool = False) -> ir.Value:
        ones = (position for position, axis in enumerate(axes) if axis is None)
        perm = [next(ones) if axis is None else axes.index(axis) for axis in wanted]
        if perm == [0, 1, 2]:
            return value
        return self._node("Transpose", [value], near, before=not after, perm=perm)

    def _transpose_key_by_weights(self) -> None:
        """Write (x W + b)ᵀ as Wᵀ xᵀ + bᵀ where xᵀ is at hand, as it is for the pixels of a picture."""
        scores = self._block.scores
        flip = _swap_of(scores.inputs[1])
        linear = flip and self._linear(flip.inputs[0])
        source = linear and _swap_of(linear[0].inputs[0])
        if not (linear and source):
            return
        product, weight, bias = linear
        key = self._node("MatMul", [self._weight(product, 1, weight.T), source.inputs[0]], product)
        if bias is not None:
            add = product.outputs[0].consumers()[0]
            key = self._node("Add", [key, self._weight(add, _constant_side(add, product), bias.reshape(-1, 1))], add)
        self._rewire(scores, 1, key)

    def _scale_query(self, scale: float) -> None:
        scores = self._block.scores
        if scale == 1 or (query := scores.inputs[0]) is None:
            return
        value = query
        while only_reader(value) and (node := value.producer()) and node.op_type in ("Reshape", "Transpose"):
            value = node.inputs[0]  # type: ignore[assignment]
        if linear := self._linear(value):
            product, weight, bias = linear
            self._rewire(product, 1, self._weight(product, 1, weight.astype(float) * scale))
            if bias is not None and (add := value.producer()):
                side = _constant_side(add, product)
                self._rewire(add, side, self._weight(add, side, bias.astype(float) * scale))
            return
        name = self._draft.tensor_names.like(f"{scores.name}_scale")
        factor = add_weight(self._draft, graph_of(scores), name, as_tensor(np.array(scale), self._dtype), scores)
        scores.replace_input_with(0, self._node("Mul", [query, factor], scores, before=True))

    def _linear(self, value: ir.Value | None) -> tuple[ir.Node, Array, Array | None] | None:
        """Give the MatMul, weight and bias behind a value, if only attention reads it and them."""
        node, bias = value.producer() if value is not None and only_reader(value) else None, None
        if node and node.op_type == "Add":
            tensors = [constant_of(self._model, item) for item in node.inputs]
            side = next((at for at, item in enumerate(tensors) if item is not None and len(item.shape) == 1), None)
            data = None if side is None else node.inputs[1 - side]
            if side is None or data is None or only_reader(data) is None:
                return None
            node, bias = data.producer(), tensors[side]
        weight = (
            constant_of(self._model, node.inputs[1]) if node and node.op_type == "MatMul" and not node.domain else None
        )
        if node is None or weight is None or len(weight.shape) != 2 or only_reader(node.inputs[1]) is None:  # type: ignore[arg-type]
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
        """Remove what only led to a value that is no longer read, so that it counts as no one's reader."""
        pending = [value]
        while pending:
            node = item.producer() if (item := pending.pop()) is not None else None
            if node and node.graph is not None and not any(v.uses() or v.is_graph_output() for v in node.outputs):
                pending.extend(node.inputs)
                delete(self._draft, node)


def _is_inner(node: ir.Node) -> bool:
    return not node.outputs[0].is_graph_output()


def _without_heads(axes: Axes) -> Axes:
    return (axes[0], *axes[-2:])


def _swap_of(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value is not None else None
    is_swap = node and node.op_type == "Transpose" and list(node.attributes.get_ints("perm") or ()) == [0, 2, 1]
    return node if is_swap else None


def _constant_side(add: ir.Node, product: ir.Node) -> int:
    return int(add.inputs[0] is product.outputs[0])
