"""PyTorch's legacy ONNX exporter, which builds on TorchScript's tracer."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from workbench.errors import ExportError, finding_from
from workbench.exporting.checking.capture_limits import CaptureLimits, limits_of_trace
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.missing_ops import missing_op_finding
from workbench.exporting.workarounds.packed_sequences import ExactUnpacking
from workbench.findings import Finding
from workbench.graphs.io.lazy_weights import copy_weights
from workbench.graphs.provenance import set_origin
from workbench.graphs.traversal import all_nodes
from workbench.models.capture.context import capturing
from workbench.models.capture.flat_module import flat_module, unwrapped
from workbench.models.model import Model, caller_of, with_caller
from workbench.models.torch_private import legacy_graph_dumps_dropped
from workbench.source_lines import best_line, parse_traced_stack, source_line

_MISSING_OP = re.compile(r"Exporting the operator '(.*?)'")


def export_legacy(
    model: Model, inputs: Sequence[torch.Tensor], axes: DynamicAxes, opset: int | None
) -> tuple[ir.Model, CaptureLimits]:
    """Export, and list the lines at which the tracer froze a value."""
    input_names = [tensor.name for tensor in model.inputs]
    output_names = [tensor.name for tensor in model.outputs]
    if any(isinstance(part, torch.nn.RNNBase) for part in model.module.modules()):
        model = with_caller(model, wrappers=(*caller_of(model).wrappers, ExactUnpacking))
    flat = flat_module(model)
    with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        try:
            with capturing(model) as log, legacy_graph_dumps_dropped():
                subject: Any = flat
                if caller_of(model).has_script:  # the exporter's own tracer can't enter TorchScript code
                    subject = torch.jit.trace(flat, tuple(inputs), check_trace=False)
                torch.onnx.export(
                    subject,
                    tuple(inputs),
                    str(path),
                    input_names=input_names,
                    output_names=output_names,
                    dynamic_axes=axes.inputs | axes.outputs,
                    opset_version=opset,
                    dynamo=False,
                    verbose=True,  # keeps each node's stack
                )
        except Exception as error:
            raise ExportError(_explain(model, error, log.getvalue())) from error
        exported = ir.load(path)
        copy_weights(exported)
    _record_origins(exported, {path for path, _ in flat.named_modules(remove_duplicate=False)})
    return exported, limits_of_trace(log.getvalue(), model, inputs, axes)


def _explain(model: Model, error: Exception, log: str) -> Finding:
    finding = finding_from(error, "export", "The legacy exporter fails", log=log, code="exporter-failed")
    missing = _MISSING_OP.search(str(error))
    if missing:
        return missing_op_finding(model, missing[1], "legacy", None, finding.details)
    return finding


def _record_origins(model: ir.Model, modules: Collection[str]) -> None:
    for node in all_nodes(model):
        source = best_line(parse_traced_stack(node.doc_string or ""))
        node.doc_string = None
        if source:
            module = unwrapped(_module_in(node.name or "", modules))
            set_origin(node, module, [source_line(source.file, source.line, source.function)])


def _module_in(node_name: str, modules: Collection[str]) -> str:
    """Find the module in a node name such as ``/model/layer1/layer1.0/act_1/Relu``, which omits uncalled modules."""
    path = ""
    for scope in node_name.split("/")[1:-1]:
        for name in (scope, re.sub(r"_\d+$", "", scope)):
            # A scope such as layer1.0 repeats the last part of the path so far.
            repeats_last_part = "." in name and path.endswith(f".{name.partition('.')[0]}")
            parent = path.rpartition(".")[0] if repeats_last_part else path
            inside = [module for module in modules if module.startswith(parent) and f".{module}".endswith(f".{name}")]
            if inside:
                path = min(inside, key=len)
                break
    return path
