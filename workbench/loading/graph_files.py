"""Functions that take a graph or its file."""

from __future__ import annotations

from workbench.errors import InputError
from workbench.files import StrPath
from workbench.graphs.diff import GraphDiff, diff_graphs
from workbench.graphs.graph import Graph
from workbench.loading.load import load


def as_graph(source: Graph | StrPath, action: str) -> Graph:
    """Open an ONNX file, and refuse a PyTorch model."""
    if not isinstance(graph := source if isinstance(source, Graph) else load(source), Graph):
        raise InputError(
            f"{action} takes ONNX graphs or files, and {graph.name} is a PyTorch model; export it first.",
            code="wrong-argument-type",
        )
    return graph


def diff(first: Graph | StrPath, second: Graph | StrPath) -> GraphDiff:
    """Tell how two graphs or ONNX files differ in nodes, wiring, weights and interface."""
    return diff_graphs(as_graph(first, "diff"), as_graph(second, "diff"))
