"""Taking one case to an engine, with the workbench or with stock tools, and judging the graph by plain ONNX Runtime."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
import torch
from coverage_case import Case

import workbench as wb
from workbench.models.caller import Caller
from workbench.models.capture.flat_module import flat_module
from workbench.models.model import caller_of
from workbench.models.state_guard import guarded_state

_BARE_BUILD = """
import json, sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(sys.argv[1]):
    sys.exit(f"{parser.get_error(0).node_operator()}: {parser.get_error(0).desc()}")
if builder.build_serialized_network(network, builder.create_builder_config()) is None:
    sys.exit(1)
print(json.dumps([list(network.get_output(index).shape) for index in range(network.num_outputs)]))
"""


class Outcome(NamedTuple):
    """How a case ended: ok, stuck, wrong, crash or skipped; and the cause, or the fixes that it took."""

    kind: str
    detail: str = ""


class Reference:
    """What PyTorch gives on a case's inputs. It is computed before any exporter touches the module."""

    def __init__(self, case: Case, model: wb.Model) -> None:
        caller = caller_of(model)
        example = caller.fresh_tensors()
        self._tolerance = case.tolerance
        self._runs = [_run(caller, example)]
        if case.others is not None:
            self._runs += [_run(caller, dict(zip(example, other, strict=True))) for other in case.others]
        else:
            self._runs.append(_run(caller, {name: _shuffled(name, tensor) for name, tensor in example.items()}))

    def graph_fault(self, file: Path) -> str | None:
        """Say how an ONNX file differs from PyTorch, in a session with ONNX Runtime's default optimizations."""
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            session = ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])
            names = [item.name for item in session.get_inputs()]
            results = [session.run(None, {name: feed[name] for name in names}) for feed, _ in self._runs]
        except Exception as error:
            return f"ONNX Runtime fails: {error}"
        for number, (outputs, (_, expected)) in enumerate(zip(results, self._runs, strict=True)):
            if len(outputs) != len(expected):
                return f"{len(outputs)} outputs for {len(expected)}"
            for got, (name, wanted) in zip(outputs, expected.items(), strict=True):
                difference = self._difference(got, wanted)
                if difference:
                    return f"{name} {difference} on input {number}"
        return None

    def shape_fault(self, shapes: Sequence[Sequence[object]]) -> str | None:
        """Say how the fixed sizes that TensorRT gives the outputs differ from PyTorch's."""
        for _, expected in self._runs:
            for shape, (name, wanted) in zip(shapes, expected.items(), strict=True):
                fits = len(shape) == wanted.ndim and all(
                    size == own or not isinstance(size, int) or size < 0
                    for size, own in zip(shape, wanted.shape, strict=True)
                )
                if not fits:
                    return f"the engine's {name} is {list(shape)}, for {list(wanted.shape)}"
        return None

    def _difference(self, got: np.ndarray, wanted: np.ndarray) -> str | None:
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"is {got.dtype}{list(got.shape)}, for {wanted.dtype}{list(wanted.shape)},"
        if wanted.dtype.kind != "f":
            return None if np.array_equal(got, wanted) else "has other values"
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if np.allclose(got, wanted, rtol=0, atol=self._tolerance * largest + 1e-6, equal_nan=True):
            return None
        return f"is off by {np.abs(got - wanted).max():.3g}, with values up to {largest:.3g},"


def _run(caller: Caller, tensors: dict[str, torch.Tensor]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    with guarded_state(caller.module):
        outputs = caller.call({name: tensor.clone() for name, tensor in tensors.items()})
        return _arrays(tensors), _arrays(outputs)


def _arrays(tensors: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def _shuffled(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Give data other values. Masks, sizes and the like stay, and so do the places of repeated and final tokens."""
    flat = tensor.flatten().clone()
    _, where, counts = flat.unique(return_inverse=True, return_counts=True)
    free = counts[where] == 1
    if name.endswith("input_ids"):
        free[-1] = False
    elif not tensor.is_floating_point():
        return tensor
    flat[free] = flat[free][torch.randperm(int(free.sum()))]
    return flat.view_as(tensor)


def load_only(case: Case, folder: Path) -> Outcome:
    """Only get an example that the module runs on."""
    return Outcome("ok", ", ".join(map(str, wb.load(case.module, example=case.example).inputs)))


def ours(case: Case, folder: Path) -> Outcome:
    """Use `wb.repair` and `wb.build`, with no options."""
    model = wb.load(case.module, example=case.example)
    reference = Reference(case, model)
    repair = wb.repair(model)
    if repair.remaining:
        return Outcome("stuck", "; ".join(f"[{item.code}] {item.message}" for item in repair.remaining))
    repair.graph.save(folder / "model.onnx")
    fault = reference.graph_fault(folder / "model.onnx")
    checks = [fix.comparison for fix in repair.applied] or [repair.graph.comparison]
    doubts = [check.reason for check in checks if check.verdict == "inconclusive"]
    if fault and doubts:
        return Outcome("stuck", f"[inconclusive] {doubts[0]} The benchmark finds that {fault}")
    if not fault:
        engine = wb.build(repair.graph, folder / "model.engine")
        fault = reference.shape_fault([item.shape for item in engine.outputs])
    return Outcome("wrong", fault) if fault else Outcome("ok", "; ".join(fix.title for fix in repair.applied))


def stock(case: Case, folder: Path) -> Outcome:
    """Use `torch.onnx.export` and a bare build. They are given our example, and a wrapper that returns tensors."""
    model, file = wb.load(case.module, example=case.example), folder / "model.onnx"
    reference = Reference(case, model)
    example = caller_of(model).fresh_tensors()
    try:
        torch.onnx.export(flat_module(model), tuple(example.values()), file, input_names=list(example), verbose=False)
    except Exception as error:
        cause = error.__cause__ or error
        return Outcome("stuck", f"[export] {type(cause).__name__}: {cause}")
    built = subprocess.run([sys.executable, "-c", _BARE_BUILD, file], capture_output=True, text=True, check=False)
    if built.returncode:
        causes = [line for line in built.stderr.splitlines() if "catchCudaError" not in line]  # there may be no GPU
        return Outcome("stuck", f"[build] {' '.join(causes[-2:])}")
    fault = reference.graph_fault(file) or reference.shape_fault(json.loads(built.stdout.splitlines()[-1]))
    return Outcome("wrong", fault) if fault else Outcome("ok")


TOOLS = {"ours": ours, "stock": stock, "load": load_only}


def warm_up() -> None:
    """Pay for the exporter's imports and tables, so that the forked cases don't."""
    wb.export(wb.load(torch.nn.Linear(2, 2), example="1x2"))
