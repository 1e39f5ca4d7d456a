"""One pass through a sorted model that merges, folds and bypasses as it goes.

Shapes are inferred in the same pass, so a chain of any length needs no second one, and the cost is linear.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from workbench import jobs
from workbench.edits.builder.evaluator import evaluate, is_zero_divisor
from workbench.edits.builder.wiring import (
    add_weight,
    delete,
    graph_of,
    holds_initializers,
    is_used,
    move_out,
    needs_identity,
    redirect,
)
from workbench.edits.simplify import peepholes
from workbench.graphs.dependence import draws_random_numbers
from workbench.graphs.draft import Draft
from workbench.graphs.operators import constant_of, is_custom, opset_of
from workbench.graphs.shapes.symbolic import SymbolicShapeInference, attributes_key
from workbench.graphs.traversal import subgraphs_of, top_graphs

# Runtimes find quantized layers by these nodes, one pair for each use.
_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# Shapes, axes and scalars are shared. Equal weights, such as untrained ones, are separate things to edit.
_SHARED_FLOATS = 1
_SHARED_INTEGERS = 16


class Simplifier:
    """One pass over a draft. Call `run` once, and then read the attributes.

    Attributes:
        inference: The types and shapes in the simplified model.
        changed: Whether anything was changed.
        too_large: The nodes that were not folded, since the file would grow.
    """

    def __init__(self, draft: Draft, *, merge: bool, bypass: bool, max_growth: int | None) -> None:
        """``max_growth`` is the bytes by which folding one node may grow the file, or None to fold nothing."""
        self._draft = draft
        self._model = draft.model
        self._merge = merge
        self._bypass = bypass
        self._max_growth = max_growth
        self._seen: dict[Hashable, Sequence[ir.Value]] = {}
        self._constants: dict[Hashable, ir.Value] = {}
        self.inference = SymbolicShapeInference(draft.model)
        self.changed = False
        self.too_large: list[ir.Node] = []

    def run(self) -> None:
        """Simplify the main graph and every function. Mutates the draft."""
        for graph in top_graphs(self._model):
            self._simplify(graph)

    def _merge_weights(self, graph: ir.Graph) -> None:
        for weight in list(graph.initializers.values()):
            tensor = constant_of(self._model, weight)
            if tensor is None or weight.is_graph_output():
                continue
            shared = self._constants.setdefault(_constant_key(graph, tensor) or weight, weight)
            if shared is not weight:
                weight.replace_all_uses_with(shared)
                self._draft.loose.append(weight)

    def _simplify(self, graph: ir.Graph) -> None:
        if self._merge:
            self._merge_weights(graph)
        for node in graph:
            jobs.stop_if_cancelled()
            if self._max_growth is not None and node.op_type == "If" and not node.domain and self._take_branch(node):
                continue
            for body in subgraphs_of(node):
                self._simplify(body)
            if self._is_plain(node):
                self._improve(node)
            else:
                self.inference.visit(node)

    def _is_plain(self, node: ir.Node) -> bool:
        """Return whether a node is a standard one that is safe to merge, fold or bypass."""
        return not (
            node.domain
            or node.op_type in _QUANTIZATION
            or not node.outputs
            or subgraphs_of(node)
            or is_custom(self._model, node)
            or any(attribute.is_ref() for attribute in node.attributes.values())
            or draws_random_numbers(self._model, node)
        )

    def _improve(self, node: ir.Node) -> None:
        if self._bypass:
            self._shorten(node)
        self.inference.visit(node)
        if self._bypass and not any(map(is_used, node.outputs[1:])):
            same = peepholes.unchanged_input(self._model, self.inference, node)
            if same is not None and self._replace(node, [same]):
                return
        key = self._key(node) if self._merge else None
        if key in self._seen and self._replace(node, self._seen[key]):
            return
        results = self._fold(node) if self._max_growth is not None else None
        if key is not None:
            self._seen.setdefault(key, results or node.outputs)

    def _shorten(self, node: ir.Node) -> None:
        self.changed |= peepholes.join_transposes(node)
        target = peepholes.constant_target(self.inference, node)
        if target and self._can_make_constants(node):
            name = self._draft.tensor_names.like(f"{node.name}_shape")
            node.replace_input_with(1, self._constant(node, name, ir.Tensor(np.array(target, np.int64))))
            node.attributes.pop("allowzero", None)
            self.changed = True
        self.changed |= peepholes.join_reshapes(self.inference, node)

    def _key(self, node: ir.Node) -> Hashable:
        """Return a key that two nodes share only if their outputs are equal."""
        facts = self.inference[node.outputs[0]]
        if facts.content is not None and len(node.outputs) == 1:
            return node.graph, facts
        if node.op_type == "Constant":
            tensor = constant_of(self._model, node.outputs[0])
            key = None if tensor is None else _constant_key(graph_of(node), tensor)
            return key or node
        has_name = tuple(bool(value.name) for value in node.outputs)
        return node.graph, node.op_type, tuple(node.inputs), attributes_key(node), has_name

    def _replace(self, node: ir.Node, results: Sequence[ir.Value]) -> bool:
        """Replace a node by values that equal its outputs, unless that gains nothing. Returns whether it did."""
        pairs = [(old, new) for old, new in zip(node.outputs, results, strict=False) if is_used(old)]
        if node.op_type in ("Identity", "Constant") and any(needs_identity(old, new) for old, new in pairs):
            return False
        for old, new in pairs:
            redirect(self._draft, old, new)
        delete(self._draft, node)
        self.changed = True
        return True

    def _can_make_constants(self, node: ir.Node) -> bool:
        # Before opset 9, a Constant node holds only floats.
        return holds_initializers(self._model, graph_of(node)) or opset_of(self._model) >= 9

    def _fold(self, node: ir.Node) -> list[ir.Value] | None:
        """Replace a node by constants if its outputs can be computed now, and return those."""
        only_names_output = node.op_type in ("Identity", "Constant") and node.outputs[0].is_graph_output()
        must_stay_node = node.op_type == "Constant" and not holds_initializers(self._model, graph_of(node))
        if only_names_output or must_stay_node or not self._can_make_constants(node):
            return None
        tensors = self._compute(node)
        if tensors is None:
            return None
        if node.op_type != "Constant" and any(map(is_zero_divisor, node.outputs, tensors)):
            return None
        names = self._draft.tensor_names
        results = [
            self._constant(node, old.name if old.name and not old.is_graph_output() else names.like("folded"), tensor)
            for old, tensor in zip(node.outputs, tensors, strict=True)
        ]
        self._replace(node, results)
        return results

    def _compute(self, node: ir.Node) -> list[ir.TensorProtocol] | None:
        if node.op_type == "Constant":
            tensor = constant_of(self._model, node.outputs[0])
            return None if tensor is None else [tensor]
        facts = [self.inference[value] for value in node.outputs]
        first = facts[0]
        if len(facts) == 1 and first.dtype and first.numbers is not None and first.static_shape is not None:
            return [ir.Tensor(np.array(first.numbers, first.dtype.numpy()).reshape(first.static_shape))]
        inputs = [constant_of(self._model, value) for value in node.inputs]
        pairs = zip(inputs, node.inputs, strict=True)
        if not inputs or any(tensor is None and value is not None for tensor, value in pairs):
            return None
        shapes = [(item.dtype, item.static_shape) for item in facts]
        if any(dtype in (None, ir.DataType.STRING) for dtype, _ in shapes):
            return None
        # An output of unknown size is computed only if the inputs limit its size.
        if any(shape is None for _, shape in shapes) and node.op_type not in ("NonZero", "Slice", "Unique", "Compress"):
            return None
        if self._grows(node, sum(math.prod(shape or [0]) * dtype.bitwidth // 8 for dtype, shape in shapes if dtype)):
            return None
        results = evaluate(node, inputs, opset_of(self._model))
        return None if results is None or self._grows(node, sum(result.nbytes for result in results)) else results

    def _grows(self, node: ir.Node, size: int) -> bool:
        """Return whether folding a node into ``size`` bytes would grow the file too much, and note it if so."""
        assert self._max_growth is not None
        if size <= self._max_growth:
            return False
        stored = {value: constant_of(self._model, value) for value in node.inputs if value is not None}
        freed = sum(
            tensor.nbytes
            for value, tensor in stored.items()
            # Asking a shared scalar for its thousands of readers would take quadratic time.
            if tensor is not None and tensor.size > _SHARED_INTEGERS and not value.is_graph_output()
            if value.consumers() == (node,)
        )
        grows = size > freed + self._max_growth
        if grows:
            self.too_large.append(node)
        return grows

    def _constant(self, node: ir.Node, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        key = _constant_key(graph_of(node), tensor) if self._merge else None
        if key in self._constants:
            return self._constants[key]
        value = add_weight(self._draft, graph_of(node), name, tensor, node)
        self._draft.loose.append(value)
        if key is not None:
            self._constants[key] = value
        return value

    def _take_branch(self, node: ir.Node) -> bool:
        """Replace an If by its branch that always runs, if that is known. Returns whether it did."""
        condition = self.inference[node.inputs[0]].numbers if node.inputs else None
        chosen = node.attributes.get("then_branch" if condition == [1] else "else_branch")
        if condition not in ([0], [1]) or chosen is None or chosen.is_ref():
            return False
        body = chosen.as_graph()
        if not all(isinstance(value.type, ir.TensorType | None) for value in body.outputs):  # Identity may not take it
            return False
        nodes, taken = move_out(self._draft, body, node)
        node.append(nodes)  # so that the pass reaches them
        return self._replace(node, taken)


def _constant_key(graph: ir.Graph, tensor: ir.TensorProtocol) -> Hashable | None:
    limit = _SHARED_INTEGERS if tensor.dtype == ir.DataType.INT64 else _SHARED_FLOATS
    if tensor.size > limit or tensor.dtype == ir.DataType.STRING:
        return None
    return graph, tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
