"""Whether a graph is right, by the PyTorch model in float64. Nothing here uses the workbench.

An output's error is its largest difference from float64 on any valid batch, as a share of the root mean square of the
channel that the difference is in. Another shape, a NaN or a failure to run is an infinite error.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
import onnxruntime as ort
import torch
from torch import nn
from verdict_subjects import Arrays, Subject, seeded, tensors

Label = Literal["fault", "right", "neither", "unloadable"]


@dataclass(frozen=True)
class Limits:
    """The errors up to which an output is right and from which it is materially wrong, and what allclose allows."""

    rounding: float
    material: float
    rtol: float
    atol: float


FP32 = Limits(rounding=1e-4, material=5e-3, rtol=1e-3, atol=1e-5)
FP16 = Limits(rounding=1e-2, material=2e-1, rtol=1e-2, atol=1e-2)  # for outputs that an fp16 tensor reaches


@dataclass(frozen=True)
class Measurement:
    """What a graph is, the largest error of its outputs, and whether numpy.allclose passes it on one random input."""

    label: Label
    error: float
    allclose: bool


class Truth:
    """A model's results in float64, on valid inputs that the product never sees."""

    def __init__(self, subject: Subject, module: nn.Module, seed: int) -> None:
        exact = copy.deepcopy(module).double()
        self._channel_axis = subject.channel_axis
        self._batches = subject.draw_valid(seeded(seed, subject.name, "truth"))
        self._expected = [_run_module(exact, batch, torch.float64) for batch in self._batches]
        self._random_batch = subject.draw_example(seeded(seed, subject.name, "allclose"))
        self._random_expected = _run_module(module, self._random_batch, torch.float32)

    def measure(self, model: onnx.ModelProto) -> Measurement:
        """Run a graph in ONNX Runtime with its optimizer off, and label it."""
        names = [output.name for output in model.graph.output]
        halves = _half_tensors(model)
        reached = _reached_by(model, halves)
        limits = [FP16 if name in reached else FP32 for name in names]
        try:
            session = _open(_rounded_at(model, halves))
        except Exception:  # ONNX Runtime's errors have no base class of their own
            return Measurement("unloadable", np.inf, allclose=False)

        results = _run_graph(session, names, self._random_batch)
        allclose = results is not None and all(
            result.shape == expected.shape and np.allclose(result, expected, limit.rtol, limit.atol)
            for result, expected, limit in zip(results, self._random_expected, limits, strict=True)
        )
        runs = [_run_graph(session, names, batch) for batch in self._batches]
        if None in runs:
            return Measurement("fault", np.inf, allclose)
        by_output = zip(zip(*runs, strict=True), zip(*self._expected, strict=True), strict=True)
        errors = [self._error(results, expected) for results, expected in by_output]
        return Measurement(_label(errors, limits), max(errors), allclose)

    def _error(self, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
        if [array.shape for array in results] != [array.shape for array in expected]:
            return np.inf
        actual, exact = self._by_channel(results), self._by_channel(expected)
        if not np.isfinite(actual).all():
            return np.inf
        scale = np.sqrt(np.mean(exact**2, axis=1))
        return float(np.max(np.abs(actual - exact).max(axis=1) / np.maximum(scale, 1e-30)))

    def _by_channel(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Gather one output of all batches, with a row for each channel."""
        if arrays[0].ndim < 2:
            return np.concatenate([array.reshape(1, -1) for array in arrays], axis=1, dtype=float)
        axis = 1 if arrays[0].ndim > 3 else self._channel_axis
        rows = [np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1) for array in arrays]
        return np.concatenate(rows, axis=1, dtype=float)


def plain_options() -> ort.SessionOptions:
    """Return options for one thread, no optimizer and no log."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def _label(errors: Sequence[float], limits: Sequence[Limits]) -> Label:
    if any(error >= limit.material for error, limit in zip(errors, limits, strict=True)):
        return "fault"
    if all(error <= limit.rounding for error, limit in zip(errors, limits, strict=True)):
        return "right"
    return "neither"


def _run_module(module: nn.Module, batch: Arrays, dtype: torch.dtype) -> list[np.ndarray]:
    result = module(**tensors(batch, dtype))
    outputs = result if isinstance(result, tuple) else (result,)
    assert all(output.isfinite().all() for output in outputs), "valid inputs must give finite results"
    return [output.numpy() for output in outputs]


def _open(model: onnx.ModelProto) -> ort.InferenceSession:
    return ort.InferenceSession(model.SerializeToString(), plain_options(), providers=["CPUExecutionProvider"])


def _run_graph(session: ort.InferenceSession, names: list[str], batch: Arrays) -> list[np.ndarray] | None:
    feed = {item.name: batch[item.name] for item in session.get_inputs()}
    try:
        return session.run(names, feed)
    except Exception:  # ONNX Runtime's errors have no base class of their own
        return None


def _half_tensors(model: onnx.ModelProto) -> set[str]:
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    return {value.name for value in values if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}


def _reached_by(model: onnx.ModelProto, sources: set[str]) -> set[str]:
    reached = set(sources)
    for node in model.graph.node:
        if reached.intersection(node.input) or (sources and node.op_type in ("If", "Loop")):
            reached.update(filter(None, node.output))
    return reached


def _rounded_at(model: onnx.ModelProto, halves: set[str]) -> onnx.ModelProto:
    """Make ONNX Runtime round these fp16 tensors. On a CPU it would pass them from node to node in fp32.

    It can't skip the rounding before an Identity whose result is an output of the graph.
    """
    rounded = copy.deepcopy(model)
    del rounded.graph.node[:]
    for node in copy.deepcopy(model.graph.node):
        names = [name for name in node.output if name in halves]
        node.output[:] = [f"{name}.unrounded" if name in halves else name for name in node.output]
        rounded.graph.node.append(node)
        for name in names:
            rounded.graph.node.append(onnx.helper.make_node("Identity", [f"{name}.unrounded"], [name]))
            rounded.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, None))
    return rounded
