"""`plot_flops`: where a model's FLOPs go."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from workbench.reports.style import REFERENCE_COLOUR, NotebookFigure, literal

if TYPE_CHECKING:
    from workbench.tracing.trace import Trace

_BARS = 10
_LABEL_LENGTH = 44


def plot_flops(trace: Trace) -> Figure:
    """Draw the FLOPs of a trace's matrix products by module, with repeated layers summed, and by shape."""
    by_module: Counter[str] = Counter()
    for module in trace.modules:
        # In "layers.3.mlp.0" the first number counts repeats, and the second tells two different layers apart.
        by_module[re.sub(r"(?<=[._])\d+(?=\.)", "*", module.path, count=1) or "(model)"] += module.own_flops
    by_module = +by_module  # drops the modules without FLOPs
    by_shape = Counter({f"{g.kind} ({g.m}, {g.k}, {g.n}) × {g.count}": g.flops for g in trace.gemms})
    figure = NotebookFigure(11, 1.5 + 0.28 * min(max(len(by_module), len(by_shape)), _BARS + 1))
    figure.suptitle(f"{trace.flops:,} FLOPs in matrix products", fontsize=11)
    left, right = figure.subplots(1, 2)
    _bars(left, by_module, "by module")
    _bars(right, by_shape, "by (M, K, N) × count")
    return figure


def _bars(axes: Axes, flops: Counter[str], title: str) -> None:
    total = flops.total()
    bars = flops.most_common(_BARS)
    if len(flops) > _BARS:
        bars.append((f"{len(flops) - _BARS} others", total - sum(size for _, size in bars)))
    labels = [literal(name if len(name) <= _LABEL_LENGTH else f"…{name[-_LABEL_LENGTH:]}") for name, _ in bars]
    drawn = axes.barh(range(len(bars)), [size for _, size in bars], color=REFERENCE_COLOUR)
    axes.bar_label(drawn, [f"{size / (total or 1):.0%}" for _, size in bars], padding=3, fontsize=8)
    axes.set_yticks(range(len(bars)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.set_xlabel("FLOPs")
    axes.set_title(title, fontsize=10)
