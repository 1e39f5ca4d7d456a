"""The runner for a thing. Each runtime is imported only when it is needed."""

from __future__ import annotations

import sys
from typing import Any

from workbench.engines.building import Engine
from workbench.errors import InputError
from workbench.graphs.graph import Graph
from workbench.runners.base import Runner


def runner_for(subject: Any) -> Runner:
    """Give the usual runner for a model or a graph."""
    if isinstance(subject, Runner):
        return subject
    if isinstance(subject, Graph):
        from workbench.runners.onnx_runtime import OnnxRunner

        return OnnxRunner(subject)
    if isinstance(subject, Engine):
        raise InputError(f"{subject.path.name} is built, not run here: compare the graph that it was built from.")
    if "torch" in sys.modules:
        from workbench.models.model import Model
        from workbench.runners.pytorch import TorchRunner

        if isinstance(subject, Model):
            return TorchRunner(subject)
    raise InputError(f"A {type(subject).__name__} can't be run; pass what wb.load or wb.export returns.")
