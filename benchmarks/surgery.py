"""Opening, editing, saving and simplifying, beside GraphSurgeon and onnxslim."""

from __future__ import annotations

import importlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import Work, measure, run
from models import bert, legacy_bert, residual_blocks


def _workbench() -> Any:
    """Import now what the library would on first use, since no side's imports are timed."""
    for module in ("loading.onnx_file", "loading.load", "edits"):
        importlib.import_module(f"workbench.{module}")
    (wb := importlib.import_module("workbench")).edits.RemoveNode("any")  # pydantic imports most of itself only now
    return wb


def open_ours(path: str) -> Work:
    """Open a file."""
    wb = _workbench()
    return lambda: len(wb.load(path).inputs)


def open_graphsurgeon(path: str) -> Work:
    """Open a file."""
    import onnx
    import onnx_graphsurgeon as gs

    return lambda: len(gs.import_onnx(onnx.load(path)).inputs)


def trip_ours(path: str) -> Work:
    """Open, change an operator and save. Returns the CPU time of the edit."""
    wb = _workbench()

    def work() -> float:
        graph = wb.load(path)
        node, start = graph.find("op:Softmax")[0], time.process_time()
        graph = graph.apply(wb.edits.ChangeOp(node, "LogSoftmax"))
        seconds = time.process_time() - start
        graph.save(Path(path).with_name("edited.onnx"))
        return seconds

    return work


def trip_graphsurgeon(path: str) -> Work:
    """Do the same, with no check of the edit."""
    import onnx
    import onnx_graphsurgeon as gs

    def work() -> float:
        graph, start = gs.import_onnx(onnx.load(path)), time.process_time()
        next(node for node in graph.nodes if node.op == "Softmax").op = "LogSoftmax"
        graph.cleanup().toposort()
        seconds = time.process_time() - start
        Path(path).with_name("gs.data").unlink(missing_ok=True)
        onnx.save(
            gs.export_onnx(graph), Path(path).with_name("gs.onnx"), save_as_external_data=True, location="gs.data"
        )
        return seconds

    return work


def simplify_ours(path: str) -> Work:
    """Open and simplify. Returns the nodes left."""
    wb = _workbench()
    return lambda: len(wb.load(path).apply(wb.edits.Simplify()).nodes)


def simplify_onnxslim(path: str) -> Work:
    """Open and simplify. Returns the nodes left."""
    import onnx
    import onnxslim

    return lambda: len(onnxslim.slim(onnx.load(path)).graph.node)


def history_ours(path: str, edits: int) -> Work:
    """Make some checked edits in a session, and undo half of them. Returns the time of an undo and a search."""
    wb = _workbench()

    def work() -> float:
        session = wb.Session(path)
        for node in session.graph.find("op:Relu")[:edits]:
            session.apply(wb.edits.RenameNode(node.name, f"{node.name}_new"))
        seconds = []
        for _ in range(edits // 2):
            start = time.perf_counter()
            session.undo()
            session.graph.find("op:Relu")
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)

    return work


def main() -> None:
    """Print the table."""

    def row(label: str, peer: str, theirs: float, ours: float) -> None:
        print(f"| {label} | {peer} | {theirs:.4g} | {ours:.4g} | {ours / theirs:.2f} |", flush=True)

    print("| Case | Peer | Theirs | Ours | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graph = bert()
        inline = graph.save(folder / "inline.onnx", external_data=False)
        external = graph.save(folder / "external.onnx", external_data=True)
        theirs, ours = measure(open_graphsurgeon, inline), measure(open_ours, inline)
        row("Open, inline weights: CPU s", "GraphSurgeon", theirs.cpu, ours.cpu)
        row("Its peak MiB", "GraphSurgeon", theirs.peak_mib, ours.peak_mib)
        theirs, ours = measure(trip_graphsurgeon, external), measure(trip_ours, external)
        row("Open, edit and save, external weights: CPU s", "GraphSurgeon", theirs.cpu, ours.cpu)
        row("Its peak MiB", "GraphSurgeon", theirs.peak_mib, ours.peak_mib)
        row("The edit alone: CPU s", "GraphSurgeon", theirs.result, ours.result)
        legacy = legacy_bert(folder / "legacy.onnx")
        theirs, ours = measure(simplify_onnxslim, legacy), measure(simplify_ours, legacy)
        row("Simplify the legacy export: CPU s", "onnxslim", theirs.cpu, ours.cpu)
        row("Nodes left", "onnxslim", theirs.result, ours.result)
        small, large = (measure(simplify_ours, residual_blocks(size, folder)) for size in (2_000, 20_000))
        row("Simplify 20,000 nodes: CPU s", "ours on 2,000", small.cpu, large.cpu)
        few, many = (measure(history_ours, residual_blocks(2_000, folder), edits, runs=1) for edits in (2, 200))
        row("200 edits of 2,000 nodes in a session: peak MiB", "ours with 2 edits", few.peak_mib, many.peak_mib)
        row("An undo, and a search in its graph: wall s", "ours with 2 edits", few.result, many.result)


if __name__ == "__main__":
    run(main)
