"""How the cost of an outline grows with the graph: ten times the nodes should cost at most twelve times as much."""

from __future__ import annotations

import tempfile
from pathlib import Path

import harness
import numpy as np
import onnx

import workbench as wb

KINDS = {
    "modules": "Layers with path-like names",
    "repeats": "The same layers with no names",
    "irregular": "Operators in a random order",
}
SIZES = 2_000, 20_000
LAYER = ("MatMul", "Relu", "MatMul", "Tanh", "Sin", "MatMul", "Sigmoid", "Neg", "Cos", "Add")


def write_graph(path: Path, kind: str, size: int) -> None:
    """Write a chain of layers of ten nodes, with a dynamic batch."""
    ops = np.random.default_rng(0).choice(LAYER, size) if kind == "irregular" else LAYER * (size // len(LAYER))
    nodes, weights = [], []
    for at, op in enumerate(map(str, ops)):
        others = {"MatMul": [f"w{at}"], "Add": [f"t{max(at - 9, 0)}"]}.get(op, [])
        name = f"/layers.{at // 10}/part{at % 10 // 3}/{op}_{at}" if kind == "modules" else f"n{at}"
        nodes.append(onnx.helper.make_node(op, [f"t{at}", *others], [f"t{at + 1}"], name))
        if op == "MatMul":
            weights.append(onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32), f"w{at}"))
    first, last = (onnx.helper.make_tensor_value_info(f"t{at}", onnx.TensorProto.FLOAT, ["n", 8]) for at in (0, size))
    graph = onnx.helper.make_graph(nodes, kind, [first], [last], weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10), path)


def outline(path: str) -> harness.Work:
    """Make the outline, with the figures of its top level."""
    graph = wb.load(path)
    return lambda: sum(block.flops + block.parameters for block in graph.outline().children)


def main() -> None:
    """Print the table."""
    print(f"| Graph | {SIZES[0]:,} nodes | {SIZES[1]:,} nodes | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for kind, title in KINDS.items():
            seconds = []
            for size in SIZES:
                write_graph(path := Path(folder, "model.onnx"), kind, size)
                seconds.append(harness.measure(outline, path, runs=5).cpu)
            print(f"| {title} | {seconds[0]:.3f} | {seconds[1]:.2f} | {seconds[1] / seconds[0]:.1f} |")


if __name__ == "__main__":
    harness.run(main)
