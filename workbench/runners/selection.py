"""Choosing the runner for a model, a graph, an engine or a file. Each runtime is imported on first use."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from workbench.engines.engine import SUFFIXES, Engine
from workbench.errors import InputError
from workbench.graphs.graph import Graph, ir_of
from workbench.loading.load import load
from workbench.number_formats import HALF_FORMATS
from workbench.runners.runner import Runner


def runner_for(subject: Any, *, for_speed: bool = False) -> Runner:
    """Return the default runner for a model, a graph, an engine, an exported file, or the path of one of those."""
    if isinstance(subject, str | os.PathLike):
        if Path(subject).suffix.lower() == ".npz":
            from workbench.runners.saved import Saved

            return Saved(subject)
        subject = Engine.open(subject) if Path(subject).suffix.lower() in SUFFIXES else load(subject)
    subject = getattr(subject, "_runner", subject)  # an ExportedFile brings its own runner
    if isinstance(subject, Runner):
        return subject
    if isinstance(subject, Graph):
        from workbench.runners.ort.onnx_runtime import OnnxRuntime
        from workbench.runners.ort.simulated import Simulated

        if for_speed:
            return OnnxRuntime(subject, optimize=True)
        if ir_of(subject).float_types & HALF_FORMATS.keys():
            return Simulated(subject)
        return OnnxRuntime(subject)
    if isinstance(subject, Engine):
        from workbench.runners.tensorrt import TensorRT

        return TensorRT(subject)
    if "torch" in sys.modules:
        from workbench.models.model import Model
        from workbench.runners.torch.eager import PyTorch

        if isinstance(subject, Model):
            return PyTorch(subject)
    wanted = "its .graph" if hasattr(subject, "graph") else "what wb.load or wb.export returns"
    raise InputError(f"A {type(subject).__name__} can't be run; pass {wanted}.", code="wrong-argument-type")
