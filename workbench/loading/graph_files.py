"""Functions that take a graph or its file."""

from __future__ import annotations

from workbench.errors import InputError
from workbench.files import StrPath
from workbench.graphs.diff import GraphDiff, diff_graphs
from workbench.graphs.graph import Graph
from workbench.loading.load import load


def as_graph(source: Graph | StrPath, action: str) -> Graph:
    """Return a graph as it is, or open an ONNX file. A PyTorch model raises InputError."""
    graph = source if isinstance(source, Graph) else load(source)
    if not isinstance(graph, Graph):
        raise InputError(
            f"{action} takes ONNX graphs or files, and {graph.name} is a PyTorch model; export it first.",
            code="wrong-argument-type",
        )
    return graph


def diff(first: Graph | StrPath, second: Graph | StrPath) -> GraphDiff:
    """List how two graphs or ONNX files differ in their nodes, connections, weights, inputs and outputs."""
    return diff_graphs(as_graph(first, "diff"), as_graph(second, "diff"))
