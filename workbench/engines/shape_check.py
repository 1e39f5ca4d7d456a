"""Comparing the shapes that TensorRT gives a graph's tensors with those that the graph really has.

The graph's own shapes are worked out from its inputs, node by node. Stored annotations play no part.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench.engines.explaining.advice import advice_for
from workbench.engines.worker.protocol import InputShapes, NodeOutput, ShapeQuery, ShapesTold
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, axis_limits_of, ir_of
from workbench.graphs.operators import constant_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.exact import exact_shape, may_drop_a_window
from workbench.graphs.shapes.rules import TensorFacts
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.graphs.traversal import all_nodes, nodes_in, subgraphs_of
from workbench.inputs.tensors import format_shape
from workbench.options.shape_ranges import Profile

# A pooling that lies behind other strides sees its next size only that many steps away.
_STEPS = sorted({sign * step * 2**power for sign in (1, -1) for step in (1, 3) for power in range(7)}, key=abs)
_DRAWN_SIZES = 16
_NEED_EQUAL_SIZES = ("Add", "Sub", "Mul", "Div", "Where", "Concat", "MatMul", "Gemm")
_POOLING_ADVICE = (
    "With ceil_mode, TensorRT keeps a last window that starts behind the input, which PyTorch and ONNX Runtime drop. "
    "Pool without ceil_mode, and pad the input yourself where its end needs another window."
)


class ShapeCheck:
    """What to ask TensorRT about a graph's shapes, and the judgement of its answer.

    Attributes:
        query: The tensors, and the input shapes to ask at.
    """

    def __init__(self, graph: Graph, profiles: Sequence[Profile]) -> None:
        self._model = ir_of(graph).model
        nodes = [node for node in nodes_in(self._model.graph) if node.op_type != "Constant"]
        dynamic = {item.name for item in graph.inputs if not all(isinstance(size, int) for size in item.shape or ())}
        ranges = [{name: shapes for name, shapes in profile.items() if name in dynamic} for profile in profiles or [{}]]
        usual, smallest, largest = (_at(ranges, position) for position in (1, 0, 2))
        between = [shapes for each in ranges for shapes in _between(each)] if any(map(may_drop_a_window, nodes)) else []
        between = [_on_steps(graph, shapes) for shapes in between]
        distinct = {tuple(shapes.items()): shapes for shapes in (*usual, *smallest, *largest, *between)}
        tensors = [
            NodeOutput(node.name or "", index, value.name)
            for node in nodes
            for index, value in enumerate(node.outputs)
            if value.name
        ]
        self._usual = usual
        self._first_profile = smallest[0], usual[0], largest[0]
        self.query = ShapeQuery(tensors, list(distinct.values()))

    def differences(self, answer: ShapesTold) -> list[Finding]:
        """Report each node that gets the same shapes in TensorRT and in the graph, and gives another."""
        inference = SymbolicShapeInference(self._model)
        found: dict[ir.Node, Finding] = {}
        for inputs, told in zip(self.query.inputs, answer.shapes, strict=True):
            walk = _Walk(self._model, inference, inputs, told)
            # A profile may span sizes that the graph doesn't take, such as odd ones.
            if walk.differences and (walk.graph_fits or inputs in self._usual):
                for difference in _Walk(self._model, inference, inputs, told, follows_tensorrt=True).differences:
                    found.setdefault(difference.node, _finding(difference, inputs))
        return list(found.values())

    def ranges(self, answer: ShapesTold) -> Profile:
        """Return each tensor's shapes in TensorRT at the first profile's smallest, usual and largest inputs."""
        told = [answer.shapes[self.query.inputs.index(inputs)] | inputs for inputs in self._first_profile]
        low, usual, high = ({name: tuple(shape) for name, shape in shapes.items()} for shapes in told)
        names = (name for name in usual if name in low and name in high)
        return {name: (low[name], usual[name], high[name]) for name in names}


def has_doubtful_shapes(graph: Graph) -> bool:
    """Return whether a graph has a node of a kind that TensorRT is known to give another shape."""
    model = ir_of(graph).model
    return any(_is_doubtful(model, node) for node in all_nodes(model))


def with_doubtful_nodes_in_view(graph: Graph) -> Graph:
    """Inline a graph's functions if they hold a doubtful node. TensorRT doesn't tell the shapes of each call."""
    model = ir_of(graph).model
    if not any(_is_doubtful(model, node) for function in model.functions.values() for node in nodes_in(function.graph)):
        return graph
    return Graph(InlinePass()(ir_of(graph).editable_copy()).model, graph.name)


def _is_doubtful(model: ir.Model, node: ir.Node) -> bool:
    if node.op_type in ("RNN", "GRU", "LSTM"):
        return "layout" in node.attributes and node.attributes["layout"].value != 0
    if node.op_type not in ("Range", "Squeeze", "Slice"):
        return may_drop_a_window(node)
    constants = {index: constant_of(model, value) for index, value in enumerate(node.inputs)}
    known = {index: tensor.numpy() for index, tensor in constants.items() if index and tensor is not None}
    if node.op_type == "Range":
        return 2 in known and bool((known[2] % 1).any())
    if node.op_type == "Squeeze":
        return 1 in known and not known[1].size
    return 2 in known and 4 in known and bool((known[4] < 0).any() and (known[2] >= 2**31 - 1).any())


def _at(ranges: Sequence[Profile], position: int) -> list[InputShapes]:
    return [{name: shapes[position] for name, shapes in profile.items()} for profile in ranges]


def _between(ranges: Profile) -> Iterator[InputShapes]:
    """Yield shapes inside a profile: near the usual ones, and all over. Axes with one range get one size."""
    axes = {name: list(zip(*shapes, strict=True)) for name, shapes in ranges.items()}
    for step in _STEPS:
        yield {name: tuple(min(max(usual + step, low), high) for low, usual, high in axes[name]) for name in axes}
    for seed in range(_DRAWN_SIZES):
        share = random.Random(seed).random()
        yield {name: tuple(low + round(share * (high - low)) for low, _, high in axes[name]) for name in axes}


def _on_steps(graph: Graph, shapes: InputShapes) -> InputShapes:
    """Round each size down to one that its axis allows, as a multiple of 8 for ``8*h``."""
    limits = axis_limits_of(graph)
    return {
        item.name: tuple(
            limits.nearest(axis, size, upwards=False) if isinstance(axis, str) and size else size
            for axis, size in zip(item.shape or (), shapes[item.name], strict=True)
        )
        for item in graph.inputs
        if item.name in shapes
    }


@dataclass(frozen=True)
class _Difference:
    node: ir.Node
    in_graph: Sequence[int]
    in_tensorrt: Sequence[int]


class _Walk:
    """One pass through a graph at fixed input shapes.

    With ``follows_tensorrt`` it goes on with TensorRT's shape after a difference, so that it lists only the causes.

    Attributes:
        differences: The tensors that have another shape in TensorRT.
        graph_fits: False if some node doesn't take the shapes that it gets.
    """

    def __init__(
        self,
        model: ir.Model,
        inference: SymbolicShapeInference,
        inputs: InputShapes,
        told: Mapping[str, list[int]],
        *,
        follows_tensorrt: bool = False,
    ) -> None:
        self.differences: list[_Difference] = []
        self._follows_tensorrt = follows_tensorrt
        self.graph_fits = True
        self._model = model
        self._inference = inference
        self._told = told
        for value in model.graph.inputs:
            if value.name in inputs:
                inference.assume(value, inputs[value.name])
        self._visit_all(model.graph)

    def _visit_all(self, graph: ir.Graph) -> None:
        for node in graph:
            inputs = [self._inference[value] for value in node.inputs]
            for body in self._bodies_that_run(node, inputs):
                self._visit_all(body)
            self._inference.visit(node)
            shape = exact_shape(self._model, node, inputs)
            for value in node.outputs:
                if shape is not None and self._inference[value].static_shape != shape:
                    self._inference.assume(value, shape)
                self._compare(node, value)
            self.graph_fits &= self._takes(node, inputs)

    def _bodies_that_run(self, node: ir.Node, inputs: Sequence[TensorFacts]) -> list[ir.Graph]:
        bodies = subgraphs_of(node)
        if node.op_type == "If" and inputs and inputs[0].numbers:
            taken = node.attributes.get_graph("then_branch" if inputs[0].numbers[0] else "else_branch")
            self._inference.forget(value for body in bodies for inner in body for value in inner.outputs)
            return [body for body in bodies if body is taken]
        if node.op_type == "Loop" and bodies:
            for carried, first in zip(bodies[0].inputs[2:], inputs[2:], strict=False):
                self._inference.assume(carried, first.static_shape)
        return bodies

    def _compare(self, node: ir.Node, value: ir.Value) -> None:
        told = self._told.get(value.name or "")
        if told is None or (self.differences and not self._follows_tensorrt):
            return
        ours = self._inference[value].static_shape
        if ours is None:
            if min(told, default=0) >= 0:  # TensorRT's word lets the nodes after this one be checked
                self._inference.assume(value, told)
        elif len(ours) != len(told) or any(0 <= its != size for size, its in zip(ours, told, strict=True)):
            self.differences.append(_Difference(node, ours, told))
            if self._follows_tensorrt:
                self._inference.assume(value, told if min(told, default=0) >= 0 else None)

    def _takes(self, node: ir.Node, inputs: Sequence[TensorFacts]) -> bool:
        """Return False if a node is known to fail on the shapes of its inputs."""
        shapes = [facts.static_shape for facts in inputs]
        if None in shapes or any(facts.dtype is None for facts in inputs) or node.domain or not node.outputs:
            return True
        result = self._inference[node.outputs[0]]
        if node.op_type == "Reshape" and result.static_shape is None:
            return inputs[-1].numbers is None  # a known target leaves no size open, unless it doesn't fit
        if node.op_type == "Reshape":
            return math.prod(result.static_shape or ()) == math.prod(shapes[0] or ())
        return node.op_type not in _NEED_EQUAL_SIZES or result.shape is not None


def _finding(difference: _Difference, inputs: InputShapes) -> Finding:
    node = difference.node
    theirs = format_shape([size if size >= 0 else None for size in difference.in_tensorrt])
    ours = format_shape(difference.in_graph)
    message = f"TensorRT gives this {node.op_type} the shape {theirs}, but in the graph it has {ours}"
    fix = _POOLING_ADVICE if may_drop_a_window(node) else advice_for(node)
    if inputs:
        message += ", when " + " and ".join(f"{name} is {format_shape(shape)}" for name, shape in inputs.items())
        fix += f" Other sizes may be right, and can be chosen with {mention('shapes')}."
    return finding_at(node, "build", f"{message}. The engine would compute other results.", fix, code="shape-differs")
