"""A graph that carries the verdict of its export."""

from __future__ import annotations

import dataclasses
from typing import Final

from workbench.comparison.baseline import Baseline
from workbench.comparison.comparison import Comparison
from workbench.graphs.graph import Graph, ir_of, metadata_of, unverified_finding


class ExportedGraph(Graph):
    """A graph straight from `export`. Editing it gives a plain `Graph`.

    Attributes:
        comparison: How it compares with the PyTorch model.
    """

    def __init__(self, checked: Graph, comparison: Comparison, baseline: Baseline) -> None:
        batches = tuple(trial.batch for trial in baseline.trials)
        metadata = dataclasses.replace(metadata_of(checked), batches=batches)
        super().__init__(ir_of(checked).model, checked.name, checked.findings, metadata)
        self.comparison: Final = comparison
        self._baseline: Final = baseline

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self.comparison._repr_html_()


def export_verdict(graph: Graph) -> Comparison | None:
    """Return the verdict of a graph's export, or None if the graph was opened or edited."""
    return graph.comparison if isinstance(graph, ExportedGraph) else None


def export_baseline(graph: Graph) -> Baseline | None:
    """Return the PyTorch outputs that an export was compared with, so that the model need not run again."""
    return graph._baseline if isinstance(graph, ExportedGraph) and not unverified_finding(graph) else None
