"""An engine's layers, as TensorRT-RTX's build log or an engine inspector describes them."""

from __future__ import annotations

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.display import format_ms
from workbench.errors import listing
from workbench.graphs.graph import Graph, ir_of
from workbench.number_formats import FORMATS

_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)")
_LOGGED_LAYER = re.compile(r"Name: (.*?), LayerType: (\w+), Inputs: (.*?)(, Constants: .*)?, Outputs: (.*?), Tactic")
_LOGGED_TENSOR = re.compile(r"Datatype: (\w+), Format: ([^}]*)")
_REGION = re.compile(r"_myl(\d+)_\d+$")
# The first that matches counts.
_TYPES = {
    "bf16": "bfloat16|bf16",
    "fp16": "half|fp16",
    "fp8": "fp8",
    "fp4": "fp4",
    "fp32": "float|fp32",
    **{name: name for name in ("uint8", "int8", "int4", "int32", "int64", "bool")},
}
_QUANTIZED = ("int8", "fp8", "int4", "fp4")
_FLOATS = ("fp32", "fp16", "bf16")
_LAYOUTS = {"vectorized": "vectorized", "channel major": "channels last", "": "row major"}

Described = Mapping[str, Any]  # one layer, in the inspector's terms


@dataclass(frozen=True)
class FusedLayer:
    """One of an engine's layers.

    Attributes:
        name: TensorRT's name for it.
        kind: TensorRT's name for its kind of kernel.
        precision: What it computes in, such as ``fp16``, ``int8`` or ``fp32 and fp16``.
        nodes: The names of the graph's nodes that went into it. TensorRT may spread one node over several layers.
        converts: The change of type or layout that it makes, such as ``fp32 to fp16``. Empty if there is none.
        ms: Its mean milliseconds in a run, if it was timed.
    """

    name: str
    kind: str
    precision: str
    nodes: tuple[str, ...]
    converts: str = ""
    ms: float | None = None


def planned_layers(text: str, graph: Graph, profiles: int) -> tuple[FusedLayer, ...]:
    """Read the layers of an engine that was built from a graph. With several profiles, those of the first."""
    described = _from_log(text, profiles) if text.startswith("Layers:") else _from_inspector(text)
    precisions, own_names = node_precisions(graph), _own_names(graph)
    layers = []
    for item in described:
        nodes = dict.fromkeys(own_names[name] for name in _nodes_of(item) if name in own_names)
        layers.append(_layer(item, tuple(nodes), precisions))
    return tuple(layer for layer in layers if layer.nodes or layer.precision)  # the others only synchronize


def inspected_layers(inspected: str, precisions: Mapping[str, str]) -> tuple[FusedLayer, ...]:
    """Read an inspector's JSON. ``precisions`` are those of `node_precisions`, as far as they are known."""
    return tuple(_layer(item, _nodes_of(item), precisions) for item in _from_inspector(inspected))


def with_times(layers: Iterable[FusedLayer], times: Mapping[str, float]) -> tuple[FusedLayer, ...]:
    """Add a profiler's times. A layer that only the profiler names gets a row too."""
    timed = [dataclasses.replace(layer, ms=times.get(layer.name)) for layer in layers]
    known = {layer.name for layer in timed}
    return (*timed, *(FusedLayer(name, "", "", (), ms=ms) for name, ms in times.items() if name not in known))


def ms_by_node(layers: Iterable[FusedLayer]) -> Counter[str]:
    """Share out each layer's time equally among its nodes. A layer without any stands for itself."""
    times: Counter[str] = Counter()
    for layer in layers:
        names = layer.nodes or (layer.name,)
        times.update(dict.fromkeys(names, (layer.ms or 0) / len(names)))
    return times


def node_precisions(graph: Graph) -> dict[str, str]:
    """Return the type of each node that computes floats. A fused layer's own tensors don't show what is inside it."""
    precisions = {}
    for name, node in ir_of(graph).nodes.items():
        dtypes = [value.dtype.numpy().name for value in node.outputs if value.dtype and value.dtype.is_floating_point()]
        if dtypes and dtypes[0] in FORMATS and node.op_type not in ("Cast", "CastLike", "Constant"):
            precisions[name] = FORMATS[dtypes[0]].short.replace("fp64", "fp32")  # TensorRT has no fp64
    return precisions


def layer_table(layers: Sequence[FusedLayer]) -> tuple[list[str], list[list[str]]]:
    """Return the columns and the rows of a table of layers. Timed ones are listed slowest first."""
    is_timed = any(layer.ms is not None for layer in layers)
    rows = []
    for layer in sorted(layers, key=lambda layer: -(layer.ms or 0)):
        row = [listing(layer.nodes, 4) or layer.name, layer.kind, layer.precision, layer.converts]
        rows.append([*row, format_ms(layer.ms or 0)] if is_timed else row)
    columns = ["nodes", "kind", "precision", "converts"]
    return [*columns, "ms"] if is_timed else columns, rows


def _from_inspector(text: str) -> list[Described]:
    # An engine that was built without details has only names.
    layers = [{"Name": item} if isinstance(item, str) else item for item in json.loads(text)["Layers"]]
    first = [layer for layer in layers if not re.search(r" \[profile \d+\]$", layer["Name"])]
    return first or layers


def _from_log(text: str, profiles: int) -> list[Described]:
    layers: list[Described] = []
    for line in text.split("\n"):
        found = _LOGGED_LAYER.match(line)
        if found:
            inputs, outputs = (
                [{"Datatype": dtype, "Format": layout} for dtype, layout in _LOGGED_TENSOR.findall(side)]
                for side in (found[3], found[5])
            )
            layer = {"Name": found[1], "LayerType": found[2], "Inputs": inputs, "Outputs": outputs, "Metadata": line}
            layers.append(layer | {"HasFloatWeights": _has_float_weights(found[4] or ""), "Constants": found[4] or ""})
    # Each profile repeats all regions, under further numbers.
    regions = list(dict.fromkeys(map(_region_of, layers)))
    first = regions[: max(len(regions) // max(profiles, 1), 1)]
    return [layer for layer in layers if _region_of(layer) in first]


def _has_float_weights(constants: str) -> bool:
    """Return whether some constants include a matrix or a kernel of floats. Scales and biases have only one axis."""
    shapes = re.findall(r"Dimensions: \[([\d,]*)\][^}]*Datatype: (?:Float|Half|BFloat16)\b", constants)
    return any(sum(size != "1" for size in shape.split(",")) > 1 for shape in shapes)


def _region_of(layer: Described) -> str:
    found = _REGION.search(layer["Name"])
    return found[1] if found else "0"


def _nodes_of(layer: Described) -> tuple[str, ...]:
    # Inside an If or a Loop, the names of what surrounds the node follow after a bar.
    names = (name.partition(" | ")[0] for name in _ONNX_NODE.findall(layer.get("Metadata", "")))
    return tuple(dict.fromkeys(names))


def _own_names(graph: Graph) -> dict[str, str]:
    """Map TensorRT's names for nodes to the graph's. It calls one that has none in the file after its output."""
    nodes = ir_of(graph).nodes
    unnamed = {f"node_of_{node.outputs[0].name}": name for name, node in nodes.items() if node.outputs}
    return unnamed | {name: name for name in nodes}


def _layer(item: Described, nodes: tuple[str, ...], precisions: Mapping[str, str]) -> FusedLayer:
    inputs, outputs = (list(map(_type_and_layout, item.get(side, ()))) for side in ("Inputs", "Outputs"))
    taken, given = [dtype for dtype, _ in inputs], [dtype for dtype, _ in outputs]
    inside = " ".join(precisions.get(node, "") for node in nodes).split()
    quantized = [] if item.get("HasFloatWeights") else taken  # or else the layer dequantizes its input first
    if "Datatype: Int4" in str(item.get("Constants", "")):  # a format for weights alone
        quantized = ["int4"]
    candidates = (
        (_QUANTIZED, quantized),
        (_FLOATS, inside),
        (_FLOATS, taken),
        (_FLOATS, given),
        (_TYPES, taken + given),
    )
    found = (" and ".join(name for name in names if name in present) for names, present in candidates)
    kind = item.get("LayerType", "")
    converts = _conversion(inputs, outputs) or ("the layout" if kind == "Reformat" else "")
    return FusedLayer(item["Name"], kind, next(filter(None, found), ""), nodes, converts)


def _type_and_layout(tensor: Mapping[str, Any]) -> tuple[str, str]:
    """Read a tensor's description, which has one key or two, by the version of TensorRT."""
    text = " ".join(tensor.get(key, "") for key in ("Datatype", "Format", "Format/Datatype")).lower()
    dtype = next((name for name, pattern in _TYPES.items() if re.search(pattern, text)), "")
    return dtype, next(layout for words, layout in _LAYOUTS.items() if words in text)


def _conversion(inputs: list[tuple[str, str]], outputs: list[tuple[str, str]]) -> str:
    """Say which types and layouts a layer gives that it doesn't take. Indices and masks don't count."""
    taken, given = ([item for item in side if item[0] in (*_FLOATS, *_QUANTIZED)] for side in (inputs, outputs))
    changes = []
    for before, after in zip(zip(*taken, strict=True), zip(*given, strict=True), strict=False):
        changes += [f"{before[0]} to {new}" for new in dict.fromkeys(after) if new not in before]
    return ", ".join(changes)
