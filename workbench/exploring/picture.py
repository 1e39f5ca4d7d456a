"""A folded graph as Netron takes it: a small ONNX model, and what to add to its boxes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import onnx

from workbench.exploring.colouring import Colouring, Marks, Tint
from workbench.exploring.folding import Box, Folding
from workbench.exploring.graph_map import GraphMap, Selection, parts_of
from workbench.graphs.graph import ir_of
from workbench.graphs.io.preview import weight_without_values
from workbench.graphs.operators import stored_tensor
from workbench.inputs.tensors import TensorInfo
from workbench.outlines.block import Block, contents, figures, kind_of

BLOCK_PREFIX = "block:"

_OWN_DOMAIN = "workbench"
_MOST_FRAMED_BOXES = 400  # frames make the layout several times slower
_LONGEST_LABEL, _LONGEST_AXIS = 44, 12
# Netron's names for its colours, by a part of a traced operation's name.
_CATEGORIES = {
    "attention": "attention",
    "layer": "conv|linear|mm$|matmul|lstm|gru|rnn|einsum|embedding",
    "normalization": "norm",
    "activation": "relu|gelu|silu|sigmoid|tanh|softmax|hardswish|mish",
    "pool": "pool",
    "dropout": "dropout",
    "shape": "view|reshape|flatten|squeeze|permute|transpose|expand",
}


class Picture(NamedTuple):
    """What Netron draws.

    Attributes:
        model: The boxes and their edges as an ONNX file, with no weights' values.
        looks: As plain data, the title, rows and frame of each of the ``boxes``, the ``frames``, and the
            ``shapes`` of the edges.
    """

    model: bytes
    looks: dict[str, Any]


class Painting(NamedTuple):
    """The ``texts`` of each box, the ``groups`` of boxes that share a tint, the ``legend``, and its ``remark``."""

    texts: list[list[str]]
    groups: list[dict[str, Any]]
    legend: list[Tint]
    remark: str


def paint(folding: Folding, marks: Marks, colouring: Colouring | None) -> Painting:
    """Colour the boxes. Where there is a colouring, the marks keep only their borders."""
    boxes = folding.boxes
    painting = Painting([[] for _ in boxes], [], [], (colouring or marks).remark)
    for layer in filter(None, (colouring, marks)):
        paints, legend = layer.paint([box.nodes for box in boxes])
        groups: dict[Tint, list[str]] = {}
        for box, texts, item in zip(boxes, painting.texts, paints, strict=True):
            if item:
                texts.append(item.text)
                groups.setdefault(item.tint, []).append(box_name(box))
        fills = layer is (colouring or marks)
        painting.groups.extend({**vars(tint), "fills": fills, "names": names} for tint, names in groups.items())
        painting.legend.extend(tint for tint in legend if fills or tint.dashes != "none")
    return painting


def box_name(box: Box) -> str:
    """Return the name of a box's node in the picture."""
    return BLOCK_PREFIX + box.block.name if box.node is None else box.node


def picture_of(folding: Folding, texts: Sequence[Sequence[str]]) -> Picture:
    """Draw the boxes of a folding, each with some more lines of text."""
    graph_map, boxes = folding.graph_map, folding.boxes
    flow = graph_map.flow
    nodes = _wired_nodes(folding)
    made = {name for node in nodes for name in node.output}
    read = dict.fromkeys(name for node in nodes for name in node.input if name)
    inputs = [name for name in dict.fromkeys([*flow.inputs, *read]) if name not in flow.producers]
    graph = onnx.GraphProto(
        node=nodes,
        initializer=[_weight(graph_map, name) for name in read if name in flow.weights],
        input=[onnx.ValueInfoProto(name=name) for name in inputs if name not in flow.weights],
        output=[onnx.ValueInfoProto(name=name) for name in dict.fromkeys(flow.outputs)],
    )
    opsets = ir_of(graph_map.graph).model.opset_imports if graph_map.graph else {}
    imports = [onnx.helper.make_opsetid(*item) for item in {"": 20, **opsets, _OWN_DOMAIN: 1}.items()]
    is_framed = len(boxes) <= _MOST_FRAMED_BOXES
    frames = {
        frame.name: {"label": _short(frame.label), "parent": outer and outer.name}
        for box in boxes
        for outer, frame in zip((None, *box.frames), box.frames, strict=False)
        if is_framed
    }
    looks = {
        "boxes": {
            box_name(box): _look(graph_map, box, text, is_framed) for box, text in zip(boxes, texts, strict=True)
        },
        "frames": frames,
        "shapes": {name: _edge_label(flow.tensors[name]) for name in sorted({*made, *inputs})},
    }
    return Picture(onnx.ModelProto(ir_version=8, opset_import=imports, graph=graph).SerializeToString(), looks)


def highlight_of(folding: Folding, selection: Selection) -> dict[str, Any]:
    """Say what stands for a selection in the picture: some ``boxes``, a ``tensor``, or a ``frame``."""
    graph_map = folding.graph_map
    kind, key = parts_of(selection)
    if kind == "node" and not folding.is_drawn(key) and graph_map.flow.is_constant(graph_map.flow.node(key)):
        kind, key = "tensor", graph_map.flow.node(key).outputs[0]
    if kind == "tensor":
        return {"boxes": [], "tensor": key}
    if kind == "block" and any(frame.name == key for box in folding.boxes for frame in box.frames):
        return {"boxes": [], "frame": key}
    wanted = set(graph_map.nodes(selection))
    touched = [box for box in folding.boxes if not wanted.isdisjoint(box.nodes)]
    return {"boxes": [box_name(box) for box in sorted(touched, key=lambda box: not wanted.issuperset(box.nodes))]}


def _wired_nodes(folding: Folding) -> list[onnx.NodeProto]:
    """Make a node of each box. Between blocks, only the edges of nodes that could be drawn count."""
    graph_map, boxes = folding.graph_map, folding.boxes
    flow = graph_map.flow
    owners = {node: index for index, box in enumerate(boxes) for node in box.nodes if folding.is_drawn(node)}
    inputs: list[dict[str, None]] = [{} for _ in boxes]
    outputs: list[dict[str, None]] = [{} for _ in boxes]
    for node, reader in owners.items():
        for tensor in flow.node(node).inputs:
            maker = owners.get(flow.producers.get(tensor, ""))
            if tensor not in flow.weights and maker != reader and (maker is not None or tensor not in flow.producers):
                inputs[reader][tensor] = None
                if maker is not None:
                    outputs[maker][tensor] = None
    for tensor in flow.outputs:
        if flow.producers.get(tensor) in owners:
            outputs[owners[flow.producers[tensor]]][tensor] = None

    def main_first(tensors: Iterable[str]) -> list[str]:
        """Netron draws one edge for all that go from one box to another, and a click selects the first of them."""
        return sorted(tensors, key=lambda name: -_weightiness(flow.tensors[name]))

    return [
        onnx.NodeProto(name=box_name(box), op_type="Block", domain=_OWN_DOMAIN, input=read, output=made)
        if box.node is None
        else _single_node(graph_map, box.node)
        for box, read, made in zip(boxes, map(list, inputs), map(main_first, outputs), strict=True)
    ]


def _weightiness(tensor: TensorInfo) -> int:
    return math.prod(size for size in tensor.shape or () if isinstance(size, int))


def _single_node(graph_map: GraphMap, name: str) -> onnx.NodeProto:
    described = graph_map.flow.node(name)
    op, domain, inputs = described.op, _OWN_DOMAIN, list(described.inputs)
    if graph_map.graph and not graph_map.flow.is_constant(described):
        node = ir_of(graph_map.graph).node(name)
        given = [value.name or "" if value else "" for value in node.inputs]  # Netron names inputs by their place
        domain, inputs = node.domain, given + inputs[sum(map(bool, given)) :]
    return onnx.NodeProto(name=name, op_type=op, domain=domain, input=inputs, output=described.outputs)


def _weight(graph_map: GraphMap, name: str) -> onnx.TensorProto:
    stored = stored_tensor(ir_of(graph_map.graph).value(name)) if graph_map.graph else None
    if stored is not None:
        return weight_without_values(name, stored)
    sizes = [size for size in graph_map.flow.tensors[name].shape or () if isinstance(size, int)]
    return onnx.TensorProto(name=name, dims=sizes, data_type=onnx.TensorProto.FLOAT)


def _look(graph_map: GraphMap, box: Box, texts: Sequence[str], is_framed: bool) -> dict[str, Any]:
    block = box.block
    look: dict[str, Any] = {"frame": box.frames[-1].name if box.frames and is_framed else None}
    if box.node is None:
        size, *costs = figures(block)
        measured = {text.split()[-1] for text in texts if text}
        costs = [cost for cost in costs if cost.split()[-1] not in measured]
        rows = [", ".join(filter(None, [contents(block), size])), _repeats_inside(block), *costs, block.note, *texts]
        look |= {"block": block.name, "title": _short(block.label), "category": "block"}
    else:
        rows = [block.label if kind_of(block) == "module" else "", block.note, *texts]
        if graph_map.graph is None:
            op = graph_map.flow.node(box.node).op
            look["category"] = next((name for name, parts in _CATEGORIES.items() if re.search(parts, op)), "traced")
    return look | {"rows": [_short(row) for row in dict.fromkeys(rows) if row]}


def _repeats_inside(block: Block) -> str:
    """Name the repeats that make up most of a block, if there are any."""
    inner = block
    while inner.repeats == 1 and inner.children and 2 * len(inner.nodes) > len(block.nodes):
        inner = max(inner.children, key=lambda child: len(child.nodes))
    is_most = inner is not block and inner.repeats > 1 and 2 * len(inner.nodes) > len(block.nodes)
    return f"holds {inner.label}" if is_most else ""


def _edge_label(tensor: TensorInfo) -> str:
    sizes = ("?" if size is None else _short(str(size), _LONGEST_AXIS) for size in tensor.shape or ())
    return "×".join(sizes)


def _short(text: str, limit: int = _LONGEST_LABEL) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
