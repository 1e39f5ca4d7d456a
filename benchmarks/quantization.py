"""Quantizing to int8, beside the defaults of NVIDIA's ModelOpt. Both are judged by plain ONNX Runtime on unseen inputs.

ModelOpt pins an older onnx, so it is taken from a folder of its own, which is the first argument. See the manual.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
from harness import Work, measure, run
from quantization_data import Batches, image_model, text_model

import workbench as wb

SEEN, UNSEEN = 8, 8
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": (text_model, 0.08),
    "distilbert/distilbert-base-uncased": (text_model, 0.06),
    "resnet18.a1_in1k": (image_model, 0.025),
}


def _seen_batches(folder: str) -> Batches:
    return [dict(np.load(Path(folder, f"{number}.npz"))) for number in range(SEEN)]


def ours(folder: str, tolerance: float) -> Work:
    """Search, and return the quantized share."""
    batches, quantize = _seen_batches(folder), wb.quantize

    def work() -> float:
        result = quantize(Path(folder, "floats.onnx"), batches, tolerance=tolerance)
        result.graph.save(Path(folder, "ours.onnx"), overwrite=True)
        return result.share

    return work


def modelopt(folder: str, installed_in: str) -> Work:
    """Make ModelOpt's single pass. It is told to keep the other nodes in fp32, as ours does."""
    sys.path.append(installed_in)
    from modelopt.onnx.quantization import quantize

    batches = _seen_batches(folder)
    data = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    options = {"calibration_data": data, "calibration_eps": ["cpu"], "high_precision_dtype": "fp32"}
    return lambda: quantize(f"{folder}/floats.onnx", output_path=f"{folder}/modelopt.onnx", **options)


def error_of(name: str, folder: str, batches: Batches) -> float:
    """Give the largest relative L2 error of the first output."""
    reference, candidate = (ort.InferenceSession(f"{folder}/{file}.onnx") for file in ("floats", name))
    pairs = ((reference.run(None, batch)[0], candidate.run(None, batch)[0]) for batch in batches)
    return max(float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)) for expected, actual in pairs)


def main() -> None:
    """Print the table."""
    print("| Model | Tolerance | ModelOpt's error | Our error | Our share | ModelOpt, CPU s | Ours, CPU s | Ratio |")
    for name, (make, tolerance) in MODELS.items():
        graph, batches = make(name, SEEN + UNSEEN)
        with tempfile.TemporaryDirectory() as folder:
            graph.save(Path(folder, "floats.onnx"))
            for number, batch in enumerate(batches[:SEEN]):
                np.savez(Path(folder, f"{number}.npz"), **batch)
            theirs, own = measure(modelopt, folder, sys.argv[1], runs=1), measure(ours, folder, tolerance, runs=1)
            errors = " | ".join(f"{error_of(tool, folder, batches[SEEN:]):.2g}" for tool in ("modelopt", "ours"))
            engine = wb.build(Path(folder, "ours.onnx"), Path(folder, "ours.engine"))
        costs = f"{theirs.cpu:.1f} | {own.cpu:.1f} | {own.cpu / theirs.cpu:.2f}"
        print(f"| {name} | {tolerance} | {errors} | {own.result:.1%} | {costs} |", flush=True)
        print(*(item for item in engine.findings if item.code == "not-quantized-in-engine"), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    run(main)
