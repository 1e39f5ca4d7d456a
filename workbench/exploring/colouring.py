"""Colouring the boxes of a picture. A folded block shows its total, or the worst that it holds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from workbench.display import format_ms, rounded
from workbench.exploring.graph_map import GraphMap
from workbench.number_formats import precision_label
from workbench.profiling.profile import measured_flops, profile

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison
    from workbench.comparison.tensor_results import LayerComparison
    from workbench.doctor.blockers import Blocker
    from workbench.graphs.diff import GraphDiff


@dataclass(frozen=True)
class Tint:
    """An entry of the legend: a CSS colour, and a dash pattern for those who can't tell colours apart."""

    label: str
    colour: str
    dashes: str = "none"


class Paint(NamedTuple):
    """How one box stands out, and a line of text for it."""

    tint: Tint
    text: str = ""


class Colouring(Protocol):
    """A way to colour boxes."""

    @property
    def remark(self) -> str:
        """What the colours rest on."""

    def paint(self, boxes: Sequence[Sequence[str]]) -> tuple[list[Paint | None], list[Tint]]:
        """Return the paint of each box, which is given as its nodes, and the legend."""


SCALE = ("#a50f15", "#c8501e", "#9a7400", "#3f7f5f", "#3b6ea5")  # all dark enough for white text
_NONE, _UNKNOWN = Tint("none", "#767676"), Tint("unknown", "#6a51a3", "2 2")
_ADDED, _CHANGED = Tint("added", "#00875a", "6 2"), Tint("changed", "#c25e00", "2 2")
_GONE, _BLOCKED = Tint("removed", "#c62828", "6 2"), Tint("blocked", "#c62828", "6 2")
_FIRST_WRONG = Tint("first wrong layer", "#ad1457", "8 2 2 2")
_INTRODUCES = Tint("introduces an error", "#c62828", "6 2")
_AGREES = Tint("agrees", "#1769aa")
_INHERITS = {
    0.1: Tint("inherits 10% or more", "#c25e00", "2 2"),
    0.01: Tint("inherits 1% or more", "#a17400", "2 5"),
    0.0: Tint("inherits less than 1%", "#6b7a2a", "1 8"),
}
PRECISION_COLOURS = {
    "int8": "#6a51a3",
    "uint8": "#6a51a3",
    "bfloat16": "#00796b",
    "float16": "#1769aa",
    "float32": "#a35a00",
    "float64": "#a50f15",
}


@dataclass(frozen=True)
class Marks:
    """Kinds of node, the worst first. A block takes the colour of the worst that it holds, and says how many."""

    kinds: Mapping[Tint, Collection[str]]
    remark: str = ""

    def __or__(self, lesser: Marks) -> Marks:
        return Marks({**self.kinds, **lesser.kinds}, self.remark or lesser.remark)

    def paint(self, boxes: Sequence[Sequence[str]]) -> tuple[list[Paint | None], list[Tint]]:
        """Return the paint of each box, and the legend."""
        tints = [tint for tint, nodes in self.kinds.items() if nodes]
        ranks = {node: rank for rank, tint in reversed(list(enumerate(tints))) for node in self.kinds[tint]}

        def paint(nodes: Sequence[str]) -> Paint | None:
            found = sorted(Counter(ranks[node] for node in nodes if node in ranks).items())
            text = ", ".join(f"{tints[rank].label}: {times}" for rank, times in found[:2])
            return Paint(tints[found[0][0]], text if len(nodes) > 1 else "") if found else None

        legend = [replace(tint, label=f"{tint.label} ({len(self.kinds[tint]):,})") for tint in tints]
        return list(map(paint, boxes)), legend


@dataclass(frozen=True)
class Amounts:
    """Something that adds up, on a scale that ends at the largest box in view."""

    total: Callable[[Sequence[str]], float | None]  # None if it is unknown
    write: Callable[[float], str]
    remark: str = ""

    def paint(self, boxes: Sequence[Sequence[str]]) -> tuple[list[Paint | None], list[Tint]]:
        """Return the paint of each box, and the legend."""
        amounts = list(map(self.total, boxes))
        bounds = _round_bounds(max(filter(None, amounts), default=0), len(SCALE) - 1)
        labels = [*(f"{self.write(bound)} or more" for bound in bounds), "less"]
        scale = list(zip([*bounds, 0], map(Tint, labels, SCALE), strict=False))

        def paint(amount: float | None) -> Paint:
            if not amount:
                return Paint(_UNKNOWN if amount is None else _NONE)
            return Paint(next(tint for bound, tint in scale if amount >= bound), self.write(amount))

        paints = list(map(paint, amounts))
        used = {item.tint for item in paints}
        legend = [tint for _, tint in scale] if bounds else []
        return list(paints), legend + [tint for tint in (_NONE, _UNKNOWN) if tint in used]


def _round_bounds(largest: float, number: int) -> list[float]:
    """Return the numbers of the series 1, 3, 10, 30 that come next below one."""
    if not largest:
        return []
    top = math.floor(math.log10(largest))
    series = (digit * 10.0**power for power in range(top, top - number, -1) for digit in (3, 1))
    return [bound for bound in series if bound <= largest][:number]


def by_flops(graph_map: GraphMap) -> Amounts:
    """Colour by the FLOPs of matrix products. If some sizes depend on the data, the graph is run to find them."""
    flops, remark = graph_map.flow.flops, graph_map.flow.remark
    if graph_map.graph and None in flops.values():
        flops, inputs = measured_flops(graph_map.graph)
        remark = f"At the sizes of a run on {inputs}."

    def total(nodes: Sequence[str]) -> float | None:
        figures = [flops[node] for node in nodes if node in flops]
        return None if None in figures else sum(filter(None, figures))

    return Amounts(total, lambda number: rounded(math.ceil(number), "FLOP"), remark)


def by_parameters(graph_map: GraphMap) -> Amounts:
    """Colour by the number of parameters."""
    flow = graph_map.flow

    def total(nodes: Sequence[str]) -> float:
        return sum(flow.weights.get(name, 0) for name in {name for node in nodes for name in flow.node(node).inputs})

    return Amounts(total, lambda number: rounded(math.ceil(number), "parameter"))


def by_time(graph_map: GraphMap) -> Amounts:
    """Time an ONNX graph's nodes, and colour by that."""
    measured = profile(graph_map.graph)
    times = {item.node: item.ms for item in measured.nodes}
    remark = f"Measured in {measured.runner}, on {measured.inputs}."
    return Amounts(lambda nodes: sum(times.get(node, 0) for node in nodes), lambda ms: f"{format_ms(ms)} ms", remark)


def by_precision(graph_map: GraphMap) -> Marks:
    """Colour by the type that nodes compute in, the least precise first."""
    flow = graph_map.flow
    nodes: dict[str, list[str]] = {dtype: [] for dtype in PRECISION_COLOURS}
    for node in flow.nodes:
        dtypes = (flow.tensors[name].dtype for name in (*node.outputs, *node.inputs))
        dtype = next((dtype for dtype in dtypes if dtype in nodes), None)
        if dtype and node.name not in flow.helpers:
            nodes[dtype].append(node.name)
    labels = {dtype: precision_label({dtype}) if "float" in dtype else dtype for dtype in nodes}
    return Marks({Tint(labels[dtype], colour): nodes[dtype] for dtype, colour in PRECISION_COLOURS.items()})


def by_error(result: Comparison) -> Marks:
    """Colour by how the layers of a comparison agree."""
    kinds: dict[Tint, list[str]] = {tint: [] for tint in (_INTRODUCES, *_INHERITS.values(), _AGREES)}
    for layer in result.layers:
        if layer.node:
            kinds[_error_tint(layer)].append(layer.node)
    return Marks(kinds, f"{result.candidate} against {result.reference}.")


def _error_tint(layer: LayerComparison) -> Tint:
    if layer.status != "inherited":
        return _INTRODUCES if layer.status == "introduced" else _AGREES
    return next(tint for least, tint in _INHERITS.items() if layer.relative_l2 is None or layer.relative_l2 >= least)


def after_change(diff: GraphDiff) -> Marks:
    """Mark what is new in the second graph of a diff."""
    return Marks({_ADDED: [node.name for node in diff.added], _CHANGED: [item.after.name for item in diff.changed]})


def before_change(diff: GraphDiff) -> Marks:
    """Mark what is gone from the first graph of a diff, or has changed."""
    return Marks({_GONE: [node.name for node in diff.removed], _CHANGED: [item.before.name for item in diff.changed]})


def troubles(blockers: Iterable[Blocker], comparison: Comparison | None = None) -> Marks:
    """Mark the nodes that keep a graph from building, and the first that computes something wrong."""
    first = comparison.first_divergence if comparison else None
    blocked = dict.fromkeys(node for finding in blockers for node in finding.nodes)
    return Marks({_BLOCKED: list(blocked), _FIRST_WRONG: [first.node] if first and first.node else []})
