"""Small graphs that are cut out of a large one, so that TensorRT can try them one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from workbench.engines.profiles import Profiles
from workbench.engines.trials import shapes_in_tensorrt, try_parsing, try_quickly
from workbench.errors import BuildError
from workbench.findings import Finding
from workbench.graphs.dependence import data_values
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.io import protos
from workbench.graphs.io.lazy_weights import replace_tensors
from workbench.graphs.regions import outer_reads
from workbench.graphs.shapes.symbolic import SymbolicShapeInference
from workbench.options.build import BuildSettings
from workbench.options.shape_ranges import ShapeRange

# Beyond a few hundred nodes, the time that TensorRT takes for each grows with their number.
_MOST_NODES_IN_ONE_BUILD = 2500
_NODES_IN_A_PIECE = 500

ShapeOf = Callable[[ir.Value], Sequence[int | None] | None]


def is_large(graph: Graph) -> bool:
    """Return whether a graph is much quicker to build in pieces."""
    return len(ir_of(graph).nodes) > _MOST_NODES_IN_ONE_BUILD and len(_data_nodes(graph)) > _MOST_NODES_IN_ONE_BUILD


def failures_in_pieces(graph: Graph, settings: BuildSettings, profiles: Profiles) -> list[Finding] | None:
    """Parse a graph whole and build it in pieces. Return None if that can't stand in for a build of the whole."""
    if len(profiles.complete) > 1:
        return None
    try:
        ranges = shapes_in_tensorrt(graph, settings, profiles)
    except BuildError as error:
        return [finding for finding in error.findings if finding not in profiles.findings]
    cutter, nodes = _Cutter(graph), _data_nodes(graph)
    failures: list[Finding] = []
    for start in range(0, len(nodes), _NODES_IN_A_PIECE):
        piece = cutter.cut(nodes[start : start + _NODES_IN_A_PIECE], lambda value: _open_shape(value, ranges))
        if piece is None:
            return None
        given = {item.name: ranges[item.name] for item in piece.inputs if None in (item.shape or ())}
        found = try_quickly(piece, settings, Profiles([given], piece.inputs, {}))
        if any(finding.code not in ("build-failed", "tensorrt-crashed") for finding in found):
            return None  # the whole was parsed, so the cut or the profile is to blame
        failures += found
    return failures


def refusals_alone(
    graph: Graph, nodes: Sequence[ir.Node], settings: BuildSettings
) -> Iterator[tuple[str, list[Finding]]]:
    """Give TensorRT's parser some nodes of the main graph one at a time. Yield each that it read, with its errors."""
    cutter = _Cutter(graph)
    pieces = {node.name or "": piece for node in nodes if (piece := cutter.cut([node], cutter.inferred_shape))}
    return zip(pieces, try_parsing(list(pieces.values()), settings), strict=False)


def _data_nodes(graph: Graph) -> list[ir.Node]:
    data = ir_of(graph).lookup(data_values)
    return [
        node
        for node in ir_of(graph).model.graph
        if any(value in data or value.is_graph_output() for value in node.outputs)
    ]


def _open_shape(value: ir.Value, ranges: Mapping[str, ShapeRange]) -> list[int | None] | None:
    """Return a tensor's shape, with None for the axes that change within the profile."""
    shapes = ranges.get(value.name or "")
    if shapes is None or len(set(map(len, shapes))) > 1:
        return None
    axes = list(zip(*shapes, strict=True))
    if not all(0 <= low <= usual <= high for low, usual, high in axes):
        return None
    return [low if low == high else None for low, _, high in axes]


class _Cutter:
    """Makes pieces of one graph, each in a time that depends only on its own size."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._model = ir_of(graph).model
        self._data = ir_of(graph).lookup(data_values)
        self._inference = SymbolicShapeInference.of(self._model)
        self._positions = {node: position for position, node in enumerate(self._model.graph)}
        self._skeleton = ir_of(graph).skeleton()
        self._initializers = {tensor.name: tensor for tensor in self._skeleton.graph.initializer}

    def inferred_shape(self, value: ir.Value) -> list[int | None] | None:
        """Return what is known about a value's shape."""
        known = self._inference[value].shape
        sizes = value.shape if known is None else known
        return None if sizes is None else [size if isinstance(size, int) else None for size in sizes]

    def cut(self, nodes: Sequence[ir.Node], shape_of: ShapeOf) -> Graph | None:
        """Make a graph of some nodes. Return None if too little is known about what they read."""
        members, reads = self._with_constant_parts(nodes)
        piece = onnx.ModelProto(
            ir_version=self._skeleton.ir_version,
            opset_import=self._skeleton.opset_import,
            functions=self._skeleton.functions,
        )
        positions = sorted(self._positions[node] for node in members)
        piece.graph.node.extend(self._skeleton.graph.node[position] for position in positions)
        for value in reads:
            dtype, shape = self._inference[value].dtype, shape_of(value)
            if value.name in self._initializers:
                piece.graph.initializer.append(self._initializers[value.name])
            elif dtype is None or shape is None:
                return None
            else:
                piece.graph.input.append(onnx.helper.make_tensor_value_info(value.name or "", dtype, shape))
        for value in (value for node in nodes for value in node.outputs):
            if value.is_graph_output() or not members.issuperset(value.consumers()):
                dtype = self._inference[value].dtype
                piece.graph.output.append(onnx.helper.make_tensor_value_info(value.name or "", dtype or 0, None))
        model, weights = protos.deserialize(piece), ir_of(self._graph).weights
        replace_tensors(model, lambda tensor: weights.get(str(getattr(tensor, "location", "")), tensor))
        return Graph(model, self._graph.name)

    def _with_constant_parts(self, nodes: Sequence[ir.Node]) -> tuple[set[ir.Node], list[ir.Value]]:
        """Add the nodes that compute what these read from weights and shapes, and list what all of them read.

        TensorRT treats such values in ways of its own, so they can't become inputs.
        """
        members, pending = set(nodes), list(nodes)
        reads: dict[ir.Value, None] = {}
        while pending:
            for value in outer_reads(pending.pop()):
                reads[value] = None
                producer = value.producer()
                if producer is not None and producer not in members and value not in self._data:
                    members.add(producer)
                    pending.append(producer)
        return members, [value for value in reads if value.producer() not in members]
