"""Build model.onnx with this machine's TensorRT, run it, compare it with the expected outputs, and time it.

Exit status: 0 a match, 1 a mismatch or a failed build, 2 something is missing, 3 no GPU or nothing was proved.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

KIT = Path(__file__).resolve().parent
sys.path.insert(0, str(KIT))
sys.dont_write_bytecode = True

from workbench.engines.worker.cuda_driver import CudaError, Driver  # noqa: E402
from workbench.engines.worker.infer import Inference, import_tensorrt, measure, wall_ms  # noqa: E402

JETSON = (72, 87, 101, 110)


class TensorRT(Inference):
    """Builds the engine, and runs it."""

    clock = "CUDA events"

    def __init__(self, kit: dict[str, Any], options: argparse.Namespace) -> None:
        gpu, trt = options.gpu, import_tensorrt(options.builder or kit["builder"])
        self.tf32 = kit["tf32"]
        self.label = f"{'TensorRT' if trt.__name__ == 'tensorrt' else 'TensorRT-RTX'} {trt.__version__}, {gpu.name}"
        print(f"Building with {self.label}. That can take minutes.")
        self.logger = trt.Logger(trt.Logger.WARNING)
        trt.init_libnvinfer_plugins(self.logger, "")
        for path in options.plugin:
            if hasattr(ctypes.CDLL(str(path.absolute())), "getCreators"):
                trt.get_plugin_registry().load_library(str(path.absolute()))
        plan = self.build(trt, kit, gpu.capability)
        if options.keep_engine:
            options.keep_engine.parent.mkdir(parents=True, exist_ok=True)
            options.keep_engine.write_bytes(plan)
        super().__init__(trt, self.logger, plan)

    def build(self, trt: Any, kit: dict[str, Any], capability: int) -> bytes:
        """Return the engine's bytes."""
        builder = trt.Builder(self.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse_from_file(str(KIT / "model.onnx")):
            sys.exit(f"TensorRT refuses the graph: {parser.get_error(0)}")
        config = builder.create_builder_config()
        config.builder_optimization_level = kit["optimization_level"]
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if not kit["tf32"]:
            config.clear_flag(trt.BuilderFlag.TF32)
        if kit["workspace"]:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, kit["workspace"])
        allows_ampere_plus = capability >= 80 and capability not in JETSON
        if trt.__name__ == "tensorrt_rtx":
            targets = kit["targets"] or ["current"]
            config.num_compute_capabilities = len(targets)
            for index, target in enumerate(targets):
                config.set_compute_capability(getattr(trt.ComputeCapability, target.upper()), index)
        elif kit["compatibility"] == "ampere_plus" or (kit["compatibility"] == "auto" and allows_ampere_plus):
            config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS
        for ranges in kit["shapes"]:
            profile = builder.create_optimization_profile()
            for tensor in map(network.get_input, range(network.num_inputs)):
                if tensor.name in ranges and (tensor.is_shape_tensor or -1 in list(tensor.shape)):
                    set_range = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
                    set_range(tensor.name, *ranges[tensor.name])
            config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            sys.exit("TensorRT can't build the graph; its reasons are above.")
        return bytes(plan)


class OnnxRuntime:
    """Takes TensorRT's place on the CPU, to try the kit itself. Its numbers say nothing about an engine."""

    clock, tf32 = "wall clock", None

    def __init__(self, kit: dict[str, Any], options: argparse.Namespace) -> None:
        import onnxruntime

        self.ort, self.label = onnxruntime, f"ONNX Runtime {onnxruntime.__version__}, CPU"
        if "float16" in kit["without_tf32"]["dtypes"]:
            self.label += " (which may compute fp16 in fp32)"
        self.session = onnxruntime.InferenceSession(KIT / "model.onnx", providers=["CPUExecutionProvider"])
        self.nodes: dict[str, dict[str, str]] = {}

    def bind(self, inputs: dict[str, Any], profile: int) -> None:
        self.inputs = inputs

    def execute(self) -> float:
        return wall_ms(lambda: self.session.run(None, self.inputs))

    def outputs(self) -> dict[str, Any]:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, self.inputs), strict=True))

    def layers(self) -> str:
        return json.dumps({"Layers": list(self.nodes.values())})

    def layer_times(self, runs: int) -> dict[str, float]:
        times: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as folder:
            options = self.ort.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            options.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # it renames nodes
            self.session = self.ort.InferenceSession(KIT / "model.onnx", options, ["CPUExecutionProvider"])
            for _ in range(runs):
                self.execute()
            for event in json.loads(Path(self.session.end_profiling()).read_bytes()):
                name, is_kernel, _ = event["name"].rpartition("_kernel_time")
                if is_kernel:
                    times.update({name: event["dur"] / 1000 / runs})
                    kind = event["args"]["op_name"]
                    self.nodes[name] = {"Name": name, "LayerType": kind, "Metadata": f"[ONNX Layer: {name}]"}
        return dict(times)


def agrees(name: str, actual: Any, expected: Any, tolerance: float) -> bool:
    """Print how an output differs. A float may be off by a share of its own size and of the tensor's usual size."""
    if actual is None or actual.shape != expected.shape:
        print(f"  {name!r}: its shape is {getattr(actual, 'shape', 'missing')}, and should be {expected.shape}")
        return False
    is_close = actual == expected
    if expected.dtype.kind == "f":
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0) & ~is_close]).astype(np.float64)
        low, spread = (np.quantile(sizes, 0.25), np.sqrt(np.square(sizes).mean())) if sizes.size else (0, 0)
        usual = min(spread, max(1, 10 * low))  # a few huge values must not excuse the others
        is_close = np.isclose(actual.astype(np.float64), expected, tolerance, tolerance * usual, equal_nan=True)
    print(f"  {name!r}: {np.count_nonzero(~is_close):,} of {actual.size:,} values differ by more than is allowed")
    return bool(is_close.all())


def run_batch(runner: Any, run: dict[str, Any], inputs: dict[str, Any], profile: int) -> dict[str, Any]:
    """Return the outputs. A failure is noted in ``run``, unless it says nothing about the engine."""
    try:
        runner.bind(inputs, profile)
        run["ms"] = runner.execute()
        return dict(runner.outputs())
    except Exception as error:
        if "out of memory" in str(error):
            raise
        print(f"  It fails: {error}")
        run["failure"] = str(error)
        return {}


def check(options: argparse.Namespace) -> int:
    """Do the work, and return the exit status."""
    kit, expected = json.loads((KIT / "kit.json").read_bytes()), np.load(KIT / "expected.npz")
    index = json.loads(expected["index.json"])  # the result has the same form, with this machine's outputs
    options.output.unlink(missing_ok=True)  # an earlier result must not pass for this one
    runner = (OnnxRuntime if options.runtime == "onnxruntime" else TensorRT)(kit, options)
    rounding = kit["with_tf32" if runner.tf32 else "without_tf32"]
    index.update(label=f"{runner.label}, {rounding['precision']}", dtypes=rounding["dtypes"], from_kit=True)
    index["allowed_error"] = rounding.get("allowed_error")
    arrays, agreements = {}, []
    for number, (run, profile) in enumerate(zip(index["runs"], kit["profile_of_run"], strict=True)):
        print(f"On {run['label']}:")
        inputs = {name: expected[entry["file"]] for name, entry in run["inputs"].items()}
        outputs = run_batch(runner, run, inputs, profile)
        for name, entry in run["outputs"].items():
            if name not in index.get("random_outputs", ()):
                agreements.append(agrees(name, outputs.get(name), expected[entry["file"]], rounding["tolerance"]))
        run["outputs"] = {name: {"file": f"{number}-{at}.npy"} for at, name in enumerate(outputs)}
        for side, values in (("inputs", inputs), ("outputs", outputs)):
            arrays.update({entry["file"]: values[name] for name, entry in run[side].items()})
    first, has_failed = index["runs"][0], any("failure" in run for run in index["runs"])
    if not has_failed:  # after a failure, a GPU may be unusable
        runner.bind({name: arrays[entry["file"]] for name, entry in first["inputs"].items()}, kit["profile_of_run"][0])
        (_, *times), by_layer = measure(runner.execute, options.runs, warmup=3), runner.layer_times(10)
        index["times"] = {"ms": [first["ms"], *times], "clock": runner.clock, "tf32": runner.tf32}
        index["times"].update(layers=runner.layers(), layer_ms=by_layer, precisions=kit["precisions"])
        print(f"Median {np.median(times):.3g} ms by {runner.clock}, on {first['label']}")
    np.savez(options.output, **{name.removesuffix(".npy"): array for name, array in arrays.items()})
    with zipfile.ZipFile(options.output, "a") as result:
        result.writestr("index.json", json.dumps(index))
    status = 1 if has_failed or not all(agreements) else 3 if kit["doubt"] else 0
    print({0: "match", 1: "mismatch", 3: f"inconclusive: {kit['doubt']}"}[status], f"({index['label']})")
    print(f"Wrote {options.output}. Take it home for the full verdict, with plots.")
    return status


def is_result(path: Path) -> bool:
    """Return whether a file is one that this script wrote."""
    has_index = zipfile.is_zipfile(path) and "index.json" in zipfile.ZipFile(path).namelist()
    return has_index and b'"from_kit": true' in zipfile.ZipFile(path).read("index.json")


def main() -> int:
    """Read the arguments, and explain what is missing on this machine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", type=str.lower, choices=["tensorrt", "onnxruntime"], default="tensorrt")
    parser.add_argument("--builder", choices=["auto", "tensorrt", "rtx"], help="classic TensorRT, or TensorRT-RTX")
    parser.add_argument("--output", "-o", type=Path, default=KIT / "result.npz", help="the file for the result")
    parser.add_argument("--keep-engine", type=Path, metavar="FILE", help="also write the engine")
    parser.add_argument("--plugin", type=Path, action="append", default=[], help="a plugin library, which is run")
    parser.add_argument("--runs", type=int, default=100, help="how many calls to time")
    options = parser.parse_args()
    output, engine = options.output, options.keep_engine
    if output.suffix != ".npz" or not output.parent.is_dir() or options.runs < 1:
        parser.error("--output takes a .npz file in a folder that exists, and --runs a number from 1 up")
    if output.exists() and not is_result(output):
        parser.error(f"{output} is there already, and is no earlier result")
    if engine and engine.exists() and not (engine.is_file() and engine.open("rb").read(4).endswith(b"trt")):
        parser.error(f"{engine} is there already, and is no engine")
    if engine and options.runtime == "onnxruntime":
        parser.error("ONNX Runtime makes no engine to keep")
    try:
        options.gpu = Driver().describe() if options.runtime == "tensorrt" else None
    except CudaError as error:
        print(f"No GPU can be used here: {error}. Nothing was checked. --runtime onnxruntime tries the kit on the CPU.")
        return 3
    try:
        return check(options)
    except Exception as error:
        print(f"The check could not be finished. {type(error).__name__}: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
