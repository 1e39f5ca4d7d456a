"""Run part.onnx on the recorded inputs, and compare with the recorded outputs. Needs only NumPy and ONNX Runtime."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

SIMULATED = """Simulated half precision. ONNX Runtime's CPU may compute fp16 in fp32, which hides an overflow.
So this runs simulated.onnx from inside recorded.npz: the part as it was saved, in fp32, with each node's output
rounded to half precision. It shows a risk, and not what a GPU computes."""


def main(folder: Path) -> int:
    """Print the differences, and return 1 if there is more than rounding."""
    finish_saving(folder)
    recorded = np.load(folder / "recorded.npz")
    index, rules = json.loads(recorded["index.json"]), json.loads(recorded["check.json"])
    run = index["runs"][0]
    inputs = {name: recorded[entry["file"]] for name, entry in run["inputs"].items()}
    outputs = {name: recorded[entry["file"]] for name, entry in run["outputs"].items()}
    print(f"ONNX Runtime {onnxruntime.__version__} on the CPU against {index['label']}")
    print(f"In the comparison, these nodes ran in {rules['ran_in']}.")
    if rules["has_inputs_with_errors"]:
        print("They are right by themselves. Their inputs carry the small errors of earlier nodes, which they magnify.")
    agreements = []
    if rules["runs_unsimulated"]:
        print("\npart.onnx as it is:")
        agreements.append(agrees(folder / "part.onnx", inputs, outputs, rules))
    if "simulated.onnx" in recorded.files:
        print(f"\n{SIMULATED}")
        widened = {name: item.astype(np.float32) if item.dtype == np.float16 else item for name, item in inputs.items()}
        agreements.append(agrees(recorded["simulated.onnx"], widened, outputs, rules))
    return 0 if all(agreements) else 1


def finish_saving(folder: Path) -> None:
    """Put the last files in their places, if the process that saved this folder was killed while it renamed them."""
    for journal in folder.glob(".*.journal.partial"):
        for scratch, target, _ in json.loads(journal.read_bytes()):
            if (folder / Path(scratch).name).exists():
                (folder / Path(scratch).name).replace(folder / Path(target).name)


def agrees(model: Path | bytes, inputs: dict[str, Any], outputs: dict[str, Any], rules: dict[str, Any]) -> bool:
    """Run a model, print how its outputs differ from the recorded ones, and return whether they agree."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    results = zip(outputs.items(), session.run(list(outputs), inputs), strict=False)
    return all(check(name, expected, actual, rules) for (name, expected), actual in results)


def check(name: str, expected: np.ndarray, actual: np.ndarray, rules: dict[str, Any]) -> bool:
    """Print how one output differs from the recorded one, and return whether they agree."""
    if actual.shape != expected.shape:
        print(f"{name}: shape {actual.shape}, recorded {expected.shape}")
        return False
    if actual.dtype.kind != expected.dtype.kind and {actual.dtype.kind, expected.dtype.kind} & {"f", "b"}:
        print(f"{name}: type {actual.dtype}, recorded {expected.dtype}")
        return False
    if actual.dtype.kind != "f":
        print(f"{name}: {np.count_nonzero(actual != expected)} of {actual.size} elements differ")
        return bool(np.array_equal(actual, expected))
    return check_floats(name, expected.astype(np.float64), actual.astype(np.float64), rules)


def check_floats(name: str, expected: np.ndarray, actual: np.ndarray, rules: dict[str, Any]) -> bool:
    """Do the same for floats. An error within the tolerance counts too, if it is the one that the comparison found."""
    sizes = np.abs(expected[np.isfinite(expected)])
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    errors = np.abs(actual[differs] - expected[differs])
    if not np.isfinite(errors).all():
        print(f"{name}: NaN or infinite on one side only in {np.count_nonzero(~np.isfinite(errors))} elements")
        return False
    print(f"{name}: off by up to {errors.max(initial=0):.3g}, in values of up to {sizes.max(initial=0):.3g}")
    fault = rules["fault"]
    if fault:
        here, there = actual.flat[fault["index"]], expected.flat[fault["index"]]
        print(
            f"{name}{list(map(int, np.unravel_index(fault['index'], actual.shape)))}: {here:.8g}, recorded {there:.8g}"
        )
        if abs(here - there) > fault["error"] / 2:
            return False
    usual = np.sqrt(np.square(sizes).sum() / max(np.count_nonzero(sizes), 1))
    return np.allclose(actual, expected, rules["tolerance"], rules["atol"] + rules["tolerance"] * usual, equal_nan=True)


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent))
