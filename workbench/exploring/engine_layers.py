"""An engine's layers, as rows and as colours on the graph that it was built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from workbench.comparison.comparison import speed_of as speed_of
from workbench.display import format_ms
from workbench.engines.engine import plan_summary as plan_summary
from workbench.engines.layers import FusedLayer, ms_by_node
from workbench.exploring.colouring import PRECISION_COLOURS, SCALE, Marks, Tint
from workbench.graphs.graph import Graph, ir_of
from workbench.number_formats import format_named

_FUSED, _ALONE = Tint("fused with others", "#00796b"), Tint("a layer of its own", "#a35a00", "6 2")
_GONE = Tint("in no layer", "#767676", "2 2")
_NEW_TYPE, _NEW_LAYOUT = Tint("converts its type", "#c62828", "6 2"), Tint("converts its layout", "#6a51a3", "2 2")
_SHARES = (0.1, 0.03, 0.01, 0.003, 0.0)


def engine_marks(graph: Graph, layers: Sequence[FusedLayer]) -> dict[str, Marks]:
    """Return each way to colour a graph by its engine's layers, under its title."""
    known = ir_of(graph).nodes

    def nodes(is_wanted: Callable[[FusedLayer], object]) -> list[str]:
        return list(dict.fromkeys(name for layer in filter(is_wanted, layers) for name in layer.nodes if name in known))

    def computing_in(precision: str) -> list[str]:
        return nodes(lambda layer: layer.precision == precision)

    precisions = sorted({layer.precision for layer in layers} - {""}, key=_fp32_first)
    fused, listed = set(nodes(lambda layer: len(layer.nodes) > 1)), set(nodes(bool))
    gone = [name for name in known if name not in listed]
    remark = "TensorRT names no layer for a node that only reshapes, or that it has worked out beforehand."
    ways = {
        "Fusion": Marks({_FUSED: fused, _ALONE: listed - fused, _GONE: gone}, remark),
        "Precision": Marks({Tint(name, _colour_of(name)): computing_in(name) for name in precisions}),
        "Conversions": Marks(
            {
                _NEW_TYPE: nodes(lambda layer: _starts_with_type(layer.converts)),
                _NEW_LAYOUT: nodes(lambda layer: layer.converts and not _starts_with_type(layer.converts)),
            },
            "Each node of a layer that converts is marked.",
        ),
    }
    if any(layer.ms is not None for layer in layers):
        ways["Time"] = _by_share(layers, known)
    return ways


def layer_rows(graph: Graph, layers: Iterable[FusedLayer]) -> list[dict[str, str]]:
    """Return a row for each layer, with the module and the line of its first node that has them."""
    rows = []
    for layer in layers:
        nodes = [graph.node(name) for name in layer.nodes if name in ir_of(graph).nodes]
        placed = next((node for node in nodes if node.source or node.module), None)
        row = {
            "nodes": ", ".join(layer.nodes) or layer.name,
            "precision": layer.precision,
            "converts": layer.converts,
            "ms": "" if layer.ms is None else format_ms(layer.ms),
            "module": (placed and placed.module) or "",
            "line": str(placed.source) if placed and placed.source else "",
            "kind": layer.kind,
        }
        rows.append(row)
    used = [column for column in next(iter(rows), {}) if any(row[column] for row in rows)]
    return [{column: row[column] for column in used} for row in rows]


def _by_share(layers: Sequence[FusedLayer], known: Iterable[str]) -> Marks:
    times = ms_by_node(layers)
    total = sum(times.values()) or 1
    tints = [
        Tint(f"{share:.1%} or more" if share else "less", colour) for share, colour in zip(_SHARES, SCALE, strict=True)
    ]
    kinds: dict[Tint, list[str]] = {tint: [] for tint in tints}
    for name in filter(times.__contains__, known):
        kinds[next(tint for tint, share in zip(tints, _SHARES, strict=True) if times[name] / total >= share)].append(
            name
        )
    return Marks(kinds, "A node's share of a run. Fused nodes share their layer's time equally.")


def _colour_of(precision: str) -> str:
    if " and " in precision:
        return "#ad1457"
    number_format = format_named(precision)
    return PRECISION_COLOURS.get(number_format.name if number_format else "int8", "#767676")


def _fp32_first(precision: str) -> tuple[bool, str]:
    return not precision.startswith("fp32"), precision


def _starts_with_type(conversion: str) -> bool:
    return conversion.startswith(("fp", "bf", "int"))
