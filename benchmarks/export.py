"""A verified export against a bare torch.onnx.export. Both write their file."""

from __future__ import annotations

import tempfile
from pathlib import Path

import torch
from harness import Work, measure, run

import workbench as wb

MODELS = {
    "timm:resnet18.a1_in1k": {"x": {0: "batch"}},
    "hf:distilbert/distilbert-base-uncased": {
        name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")
    },
}


def bare(source: str, dynamic: bool, folder: str) -> Work:
    """Export as a script would."""
    model = wb.load(source)
    assert isinstance(model, wb.Model)
    # The bare exporter takes an axis of size 1 for fixed.
    inputs = {name: torch.from_numpy(array.repeat(1 + dynamic, 0)) for name, array in model.example.items()}
    axes = MODELS[source] if dynamic else None
    path = Path(folder, "bare.onnx")
    return lambda: bool(torch.onnx.export(model.module, (), path, kwargs=inputs, dynamic_shapes=axes, verbose=False))


def verified(source: str, dynamic: bool, folder: str) -> Work:
    """Export and check."""
    model = wb.load(source)

    def work() -> str:
        graph = wb.export(model, dynamic=MODELS[source] if dynamic else None)
        graph.save(Path(folder, "verified.onnx"))
        return f"{graph.comparison.verdict} on {len(graph.comparison.trials)} batches"

    return work


def main() -> None:
    """Print the table."""
    print("| Model | Axes | Bare, CPU s | Verified, CPU s | Ratio | Verdict |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for source in MODELS:
            for dynamic in (False, True):
                theirs, ours = (measure(case, source, dynamic, folder) for case in (bare, verified))
                axes, ratio = "dynamic" if dynamic else "fixed", ours.cpu / theirs.cpu
                print(f"| {source} | {axes} | {theirs.cpu:.1f} | {ours.cpu:.1f} | {ratio:.2f} | {ours.result} |")


if __name__ == "__main__":
    run(main)
