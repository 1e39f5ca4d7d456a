"""Run part.onnx on the recorded inputs, and hold it against the recorded results. Needs only NumPy and ONNX Runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def main(folder: Path) -> int:
    """Print the differences, and give 1 if there is more than rounding."""
    recorded = np.load(folder / "recorded.npz")
    index = json.loads(recorded["index.json"])
    inputs, outputs = (
        {name: recorded[entry["file"]] for name, entry in index["runs"][0][side].items()}
        for side in ("inputs", "outputs")
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "part.onnx", options, ["CPUExecutionProvider"])
    print(f"ONNX Runtime {onnxruntime.__version__} against {index['label']}")
    status = 0
    for (name, expected), actual in zip(outputs.items(), session.run(list(outputs), inputs), strict=False):
        if actual.shape != expected.shape:
            print(f"{name}: shape {actual.shape}, recorded {expected.shape}")
            status = 1
        elif actual.dtype.kind != "f":
            print(f"{name}: {np.count_nonzero(actual != expected)} of {actual.size} elements differ")
            status |= bool((actual != expected).any())
        else:
            sizes, errors = np.abs(expected[np.isfinite(expected)]), np.abs(actual - expected)[actual != expected]
            print(f"{name}: off by up to {errors.max(initial=0):.3g}, in values of up to {sizes.max(initial=0):.3g}")
            share = 1e-2 if min(actual.itemsize, expected.itemsize) == 2 else 2e-4
            status |= not np.allclose(actual, expected, share, share * sizes.sum() / max(sizes.size, 1), equal_nan=True)
    return status


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent))
