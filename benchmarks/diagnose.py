"""How the time of `diagnose` grows with a graph's size, for healthy graphs and for those full of blockers."""

from __future__ import annotations

import tempfile
from pathlib import Path

from harness import Work, measure, run
from models import residual_blocks

SIZES = (2_000, 20_000)


def with_blockers(path: Path) -> Path:
    """Make every tenth Identity a scatter that adds, which TensorRT refuses and a fix replaces. Their sizes vary."""
    import numpy as np
    import onnx

    model = onnx.load(path)
    identities = [node for node in model.graph.node if node.op_type == "Identity"]
    for number, node in enumerate(identities[::10]):
        places = np.arange(1 + number % 16)[None]
        for name, array in ((f"at{number}", places), (f"u{number}", np.full(places.shape, 0.01, np.float32))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        inputs = [node.input[0], f"at{number}", f"u{number}"]
        node.CopyFrom(onnx.helper.make_node("ScatterElements", inputs, node.output, axis=1, reduction="add"))
    onnx.save(model, path)
    return path


def diagnosed(path: str) -> Work:
    """Diagnose an open graph, and count the nodes that are blamed."""
    import workbench as wb

    graph = wb.load(path)
    return lambda: sum(len(finding.nodes) for finding in wb.diagnose(graph).findings)


def main() -> None:
    """Print the table."""
    print(f"| Graph | {' | '.join(f'{size:,} nodes, CPU s' for size in SIZES)} | Ratio | Blamed |\n{'|---' * 5}|")
    for name, prepare in (("Healthy", Path), ("One node in 50 refused", with_blockers)):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (measure(diagnosed, prepare(residual_blocks(size, Path(folder))), runs=1) for size in SIZES)
        figures = f"{small.cpu:.1f} | {large.cpu:.1f} | {large.cpu / small.cpu:.1f} | {small.result}, {large.result}"
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    run(main)
