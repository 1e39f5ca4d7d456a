"""PyTorch's default ONNX exporter, which builds on torch.export."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes

from workbench.errors import ExportError, finding_from
from workbench.exporting.checking.capture_limits import CaptureLimits, limits_of_program
from workbench.exporting.checking.sides import Side, SideProbe
from workbench.exporting.control_flow.capture import ControlFlow
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.missing_ops import missing_op_finding
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph
from workbench.graphs.io.lazy_weights import copy_weights
from workbench.graphs.provenance import module_of, set_origin, stack_of
from workbench.graphs.traversal import all_graphs, all_nodes, own_values, values_read_by
from workbench.models.capture.context import capture_finding, capturing
from workbench.models.capture.flat_module import flat_module, unwrapped
from workbench.models.model import Model
from workbench.models.torch_private import (
    forget_last_capture,
    one_capture_attempt,
    translation_table_reused,
    untranslated_ops_listed,
)
from workbench.source_lines import SourceLine, authored_stack, own_line, parse_stack

_MISSING_OP = re.compile(r"No ONNX function found for <OpOverload\(op='(.*?)'")


def export_default(
    model: Model, inputs: Sequence[torch.Tensor], axes: DynamicAxes, opset: int | None
) -> tuple[ir.Model, CaptureLimits]:
    """Export without the exporter's optimizer, which would simplify ``x + 1e-8`` to ``x``."""
    return _export(model, flat_module(model), inputs, axes, opset)


def export_with_control_flow(
    model: Model, inputs: Sequence[torch.Tensor], axes: DynamicAxes, opset: int | None
) -> tuple[ir.Model, CaptureLimits]:
    """Export both sides of each branch. The limits then say what the check needs in order to reach them."""
    flow = ControlFlow(model, axes)
    exported, limits = flow.repeat(lambda: _export(model, flat_module(model, flow.around), inputs, axes, opset))
    probe = _split_off_sides(exported, flow.sides) if flow.sides else None
    return exported, dataclasses.replace(limits, size_sides=flow.sizes, data_sides=probe)


def _split_off_sides(model: ir.Model, sides: Sequence[Side]) -> SideProbe | None:
    """Take away the outputs that say which sides are taken, and make a graph of them. Mutates the model."""
    probe = model.clone()
    flags = list(probe.graph.outputs)[-len(sides) :]
    for _ in sides:
        model.graph.outputs.pop()
    passes.RemoveUnusedNodesPass()(model)
    # A test of the weights alone has one outcome, so no input can be asked to take its other side.
    varying = set(probe.graph.inputs)
    for node in probe.graph:
        if not varying.isdisjoint(values_read_by(node)):
            varying.update(node.outputs)
    kept = {flag: side for flag, side in zip(flags, sides, strict=True) if flag in varying}
    probe.graph.outputs[:] = list(kept)
    passes.RemoveUnusedNodesPass()(probe)
    return SideProbe(list(kept.values()), Graph(probe, "sides")) if kept else None


def _export(
    model: Model, flat: torch.nn.Module, inputs: Sequence[torch.Tensor], axes: DynamicAxes, opset: int | None
) -> tuple[ir.Model, CaptureLimits]:
    input_names = [tensor.name for tensor in model.inputs]
    output_names = [tensor.name for tensor in model.outputs]
    try:
        with (
            capturing(model) as log,
            one_capture_attempt(),
            translation_table_reused(),
            untranslated_ops_listed() as missing,
        ):
            program = torch.onnx.export(
                flat,
                tuple(inputs),
                input_names=input_names,
                output_names=output_names,
                dynamic_shapes=[axes.inputs.get(name) for name in input_names] if axes.inputs else None,
                opset_version=opset,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            copy_weights(program.model)
    except Exception as error:
        failure = _explain(model, error, log.getvalue())
        findings = _all_missing(model, missing, failure.details) or [failure]
        raise ExportError(*findings) from error
    forget_last_capture()
    _promote_einsum_operands(program.model)
    _condense_metadata(program.model)
    # An input that is also returned gets the output's name, and then a made-up one.
    for value, name in zip(program.model.graph.inputs, input_names, strict=True):
        value.name = name
    captured = program.exported_program
    limits = limits_of_program(captured, input_names, axes) if captured else CaptureLimits()
    return program.model, limits


def _promote_einsum_operands(model: ir.Model) -> None:
    """PyTorch lets an einsum that sums nothing mix types, and the exporter leaves the casts out."""
    for node in [node for node in all_nodes(model) if node.op_type == "Einsum"]:
        result = node.outputs[0]
        for index, value in enumerate(node.inputs):
            if value is not None and result.dtype is not None and value.dtype not in (None, result.dtype):
                cast = ir.node("Cast", [value], {"to": int(result.dtype)}, metadata_props=dict(node.metadata_props))
                cast.outputs[0].name = f"{result.name}_operand_{index}"
                node.prepend(cast)
                node.replace_input_with(index, cast.outputs[0])


def _condense_metadata(model: ir.Model) -> None:
    """Keep each node's module and line. The rest is most of the file, and names folders of this machine."""
    for node in all_nodes(model):
        module = module_of(node)
        stack = authored_stack(stack_of(node))
        node.metadata_props.clear()
        # Nodes that torch's own passes added carry the lines of those passes. They take a neighbour's origin later.
        if stack:
            set_origin(node, module and unwrapped(module), stack)
    for graph in all_graphs(model):
        graph.metadata_props.clear()
        for value in own_values(graph):
            value.metadata_props.clear()


def _all_missing(model: Model, nodes: Sequence[torch.fx.Node], details: str) -> list[Finding]:
    places: dict[str, SourceLine | None] = {}
    for node in nodes:
        op = getattr(node.target, "overloadpacket", node.target)
        places.setdefault(str(op), own_line(parse_stack(node.meta.get("stack_trace") or "")))
    return [missing_op_finding(model, op, "default", source, details) for op, source in places.items()]


def _explain(model: Model, error: BaseException, log: str) -> Finding:
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    if type(error).__name__ == "TorchExportError":
        return capture_finding(model, causes[1], "export", log)
    finding = finding_from(causes[-1], "export", "The exporter fails", log=f"\n{error}\n{log}", code="exporter-failed")
    # The exporter works on a captured graph, so the user's line is in its message and not in the traceback.
    text = "\n".join(map(str, causes))
    source = own_line(parse_stack(text)) or finding.source
    missing = _MISSING_OP.search(text)
    if missing:
        return missing_op_finding(model, missing[1], "default", source, finding.details)
    return dataclasses.replace(finding, source=source, fix=f"Try {mention('exporter', 'legacy')}.")
