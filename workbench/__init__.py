"""Take a PyTorch model to a TensorRT engine, with every step checked.

The names in ``__all__`` are the public interface. Each is imported on first use, so this import is instant.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench import edits as edits
    from workbench import runners as runners
    from workbench.batch.folder import build_folder as build_folder
    from workbench.batch.results import FolderBuild as FolderBuild
    from workbench.comparison.comparing import compare as compare
    from workbench.comparison.results import Comparison as Comparison
    from workbench.comparison.saving import save_outputs as save_outputs
    from workbench.comparison.timing import latency as latency
    from workbench.comparison.timing import profile as profile
    from workbench.doctor.diagnosing import diagnose as diagnose
    from workbench.doctor.repairing import repair as repair
    from workbench.doctor.results import Diagnosis as Diagnosis
    from workbench.doctor.results import Repair as Repair
    from workbench.edits.recipe import Recipe as Recipe
    from workbench.engines.building import build as build
    from workbench.engines.engine import Engine as Engine
    from workbench.engines.installation import why_no_tensorrt as why_no_tensorrt
    from workbench.errors import BuildError as BuildError
    from workbench.errors import CancelledError as CancelledError
    from workbench.errors import EditError as EditError
    from workbench.errors import ExportError as ExportError
    from workbench.errors import InputError as InputError
    from workbench.errors import LoadError as LoadError
    from workbench.errors import RunError as RunError
    from workbench.errors import WorkbenchError as WorkbenchError
    from workbench.exporting.onnx_export import export as export
    from workbench.exporting.torch_formats import export_pt2 as export_pt2
    from workbench.exporting.torch_formats import export_torchscript as export_torchscript
    from workbench.findings import Finding as Finding
    from workbench.graphs.diff import GraphDiff as GraphDiff
    from workbench.graphs.graph import Graph as Graph
    from workbench.graphs.nodes import Node as Node
    from workbench.graphs.tensors import Tensor as Tensor
    from workbench.inputs.tensors import TensorInfo as TensorInfo
    from workbench.jobs import Job as Job
    from workbench.loading.graph_files import diff as diff
    from workbench.loading.load import load as load
    from workbench.models.model import Model as Model
    from workbench.precision.finding import find_precision as find_precision
    from workbench.precision.results import MixedPrecision as MixedPrecision
    from workbench.reports.depth import plot_layers as plot_layers
    from workbench.reports.differences import plot_differences as plot_differences
    from workbench.reports.flops import plot_flops as plot_flops
    from workbench.reports.html_report import save_report as save_report
    from workbench.reports.ranges import plot_ranges as plot_ranges
    from workbench.reports.weights import plot_weight as plot_weight
    from workbench.session.session import Session as Session
    from workbench.tracing.trace import Trace as Trace
    from workbench.tracing.trace import trace as trace

_NAMES_BY_MODULE = {
    "batch.folder": ["build_folder"],
    "batch.results": ["FolderBuild"],
    "comparison.comparing": ["compare"],
    "comparison.results": ["Comparison"],
    "comparison.saving": ["save_outputs"],
    "comparison.timing": ["latency", "profile"],
    "doctor.diagnosing": ["diagnose"],
    "doctor.repairing": ["repair"],
    "doctor.results": ["Diagnosis", "Repair"],
    "edits.recipe": ["Recipe"],
    "engines.building": ["build"],
    "engines.engine": ["Engine"],
    "engines.installation": ["why_no_tensorrt"],
    "errors": [
        "BuildError",
        "CancelledError",
        "EditError",
        "ExportError",
        "InputError",
        "LoadError",
        "RunError",
        "WorkbenchError",
    ],
    "exporting.onnx_export": ["export"],
    "exporting.torch_formats": ["export_pt2", "export_torchscript"],
    "findings": ["Finding"],
    "graphs.diff": ["GraphDiff"],
    "graphs.graph": ["Graph"],
    "graphs.nodes": ["Node"],
    "graphs.tensors": ["Tensor"],
    "inputs.tensors": ["TensorInfo"],
    "jobs": ["Job"],
    "loading.graph_files": ["diff"],
    "loading.load": ["load"],
    "models.model": ["Model"],
    "precision.finding": ["find_precision"],
    "precision.results": ["MixedPrecision"],
    "reports.depth": ["plot_layers"],
    "reports.differences": ["plot_differences"],
    "reports.flops": ["plot_flops"],
    "reports.html_report": ["save_report"],
    "reports.ranges": ["plot_ranges"],
    "reports.weights": ["plot_weight"],
    "session.session": ["Session"],
    "tracing.trace": ["Trace", "trace"],
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # a type checker reads the imports above, and so can tell a misspelt name
    __all__ = sorted([*_HOMES, "edits", "runners"])

    def __getattr__(name: str) -> Any:
        if name in ("edits", "runners"):
            return importlib.import_module(f"workbench.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'workbench' has no attribute {name!r}")
        return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
