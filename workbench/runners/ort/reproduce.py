"""Run part.onnx on the recorded inputs, and compare with the recorded outputs. Needs only NumPy and ONNX Runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def main(folder: Path) -> int:
    """Print the differences, and return 1 if there is more than rounding."""
    finish_saving(folder)
    recorded = np.load(folder / "recorded.npz")
    index = json.loads(recorded["index.json"])
    run = index["runs"][0]
    inputs = {name: recorded[entry["file"]] for name, entry in run["inputs"].items()}
    outputs = {name: recorded[entry["file"]] for name, entry in run["outputs"].items()}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "part.onnx", options, ["CPUExecutionProvider"])
    print(f"ONNX Runtime {onnxruntime.__version__} against {index['label']}")
    status = 0
    for (name, expected), actual in zip(outputs.items(), session.run(list(outputs), inputs), strict=False):
        if not check(name, expected, actual):
            status = 1
    return status


def finish_saving(folder: Path) -> None:
    """Put the last files in their places, if the process that saved this folder was killed while it renamed them."""
    for journal in folder.glob(".*.journal.partial"):
        for scratch, target, _ in json.loads(journal.read_bytes()):
            if (folder / Path(scratch).name).exists():
                (folder / Path(scratch).name).replace(folder / Path(target).name)


def check(name: str, expected: np.ndarray, actual: np.ndarray) -> bool:
    """Print how one output differs from the recorded one, and return whether they agree."""
    if actual.shape != expected.shape:
        print(f"{name}: shape {actual.shape}, recorded {expected.shape}")
        return False
    differs = actual != expected
    if actual.dtype.kind != "f":
        print(f"{name}: {np.count_nonzero(differs)} of {actual.size} elements differ")
        return not differs.any()
    sizes = np.abs(expected[np.isfinite(expected)])
    errors = np.abs(actual - expected)[differs]
    print(f"{name}: off by up to {errors.max(initial=0):.3g}, in values of up to {sizes.max(initial=0):.3g}")
    is_half_precision = min(actual.itemsize, expected.itemsize) == 2
    rtol = 1e-2 if is_half_precision else 2e-4
    atol = rtol * sizes.sum() / max(sizes.size, 1)
    return np.allclose(actual, expected, rtol, atol, equal_nan=True)


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent))
