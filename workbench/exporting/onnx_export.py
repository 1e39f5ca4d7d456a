"""`export`: from a model to a verified ONNX graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from workbench import jobs
from workbench.comparison.exported_graph import ExportedGraph
from workbench.errors import ExportError, InputError, listing
from workbench.exporting.default_exporter import export_default
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.legacy_exporter import export_legacy
from workbench.exporting.names import renames
from workbench.exporting.optimizer import tidy
from workbench.exporting.output_shapes import describe_outputs_truly
from workbench.exporting.verification import Verifier, warn_if_inconclusive, wrong_export_findings
from workbench.exporting.workarounds import Workarounds
from workbench.exporting.workarounds.frozen_values import frozen_by_tracer
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, GraphMetadata, ir_of
from workbench.graphs.naming import FreshNames, name_by_origin, tell_tensors_apart
from workbench.graphs.provenance import finding_at, spread_origins
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.graphs.traversal import all_nodes, own_values
from workbench.models.capture.flat_module import unwrapped
from workbench.models.console_output import collected_output
from workbench.models.model import Model, caller_of, require_model
from workbench.options.definition import takes_keywords
from workbench.options.export import ExportOptions
from workbench.runners.ort.onnx_runtime import OnnxRuntime

_OLDEST_OPSET, _OLDEST_DEFAULT_OPSET = 7, 18


@takes_keywords(ExportOptions)
def export(model: Model, options: ExportOptions) -> ExportedGraph:
    """Export a model to ONNX, and check the result against the model.

    Args:
        model: What `load` returned. It is exported in eval mode, and left as it was.
        options: See `ExportOptions`.

    Raises:
        ExportError: The export fails, or disagrees with the model. In that case its ``graph`` is the wrong export.
        InputError: An option doesn't fit the model.
    """
    aids = Workarounds(require_model(model, "export"), options.workarounds)
    model, opset = aids.model, options.opset
    if opset is not None and (type(opset) is not int or not _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version()):
        raise InputError(
            f"opset must be a number from {_OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}.", code="bad-option"
        )
    legacy = _is_legacy(options.exporter, model, opset)
    new_names = renames(model, options.input_names, options.output_names)
    axes = DynamicAxes.of(model, options.dynamic, new_names)
    verifier = Verifier(model, axes, options.autocast)
    jobs.report("Exporting")
    exporter_of, inputs = export_legacy if legacy else export_default, verifier.capture_inputs
    try:
        with verifier.explaining_failures():
            exported, limits = exporter_of(aids.for_capture(inputs), inputs, axes, opset)
    except ExportError as error:
        error.findings += tuple(aids.frozen.findings if aids.frozen else ())
        raise
    frozen = [*(aids.frozen.findings if aids.frozen else ()), *frozen_by_tracer(model, inputs, limits.suspects)]
    if opset and (actual := exported.opset_imports[""]) != opset:
        raise ExportError(
            f"The exporter can't bring this model from opset {actual} to {opset}; try {mention('exporter', 'legacy')}.",
            code="exporter-failed",
        )
    verifier.consider(limits)
    if aids.frozen:
        verifier.keep_trials(aids.frozen.holds_for)
    wrong = []
    for version in [exported] if legacy else _versions(exported):
        describe_outputs_truly(version, verifier.baseline.trials, axes)
        unchecked = _finish(version, model, axes, new_names, frozen)
        comparison = verifier.judge(functools.partial(OnnxRuntime, unchecked))
        graph = ExportedGraph(unchecked, comparison, verifier.baseline)
        if graph.comparison.verdict != "mismatch":
            warn_if_inconclusive(graph.comparison)
            return graph
        wrong.append(graph)
    suspects = [*_ties(wrong[0]), *limits.suspects, *frozen]
    raise ExportError(*wrong_export_findings(wrong[0].comparison, suspects), graph=wrong[0])


def _ties(graph: ExportedGraph) -> list[Finding]:
    """Point at sorting, if only integers such as indices differ."""
    wrong = [output for output in graph.comparison.outputs if output.verdict == "mismatch"]
    if not wrong or any(output.reference.dtype.kind != "i" for output in wrong):
        return []
    message = "A suspect: PyTorch and ONNX order equal values differently, so the indices of ties differ."
    fix = f"Sort with stable=True, or leave the indices out with {mention('outputs')}."
    return [
        finding_at(node, "export", message, fix, code="suspect-ties")
        for node in all_nodes(ir_of(graph).model)
        if node.op_type == "TopK"
    ]


def _is_legacy(exporter: str | None, model: Model, opset: int | None) -> bool:
    if exporter is None:
        return caller_of(model).has_script or (opset is not None and opset < _OLDEST_DEFAULT_OPSET)
    if (choice := str(exporter).strip().lower()) not in ("default", "legacy"):
        raise InputError(f"exporter must be 'default' or 'legacy', not {exporter!r}.", code="bad-option")
    return choice == "legacy"


def _versions(exported: ir.Model) -> Iterator[ir.Model]:
    """Yield the export tidied, and then in case that was wrong, with no trust in the exporter's shape annotations."""
    jobs.report("Tidying the graph")
    tidied = None
    with collected_output(), contextlib.suppress(Exception):  # the plain export is as good, only larger
        tidied = tidy(exported.clone())
    if tidied is not None:
        yield tidied
    for value in (value for node in all_nodes(exported) for value in node.outputs):
        value.shape = (
            ir.Shape([None] * len(value.shape)) if value.is_graph_output() and value.shape is not None else None
        )
    yield exported


def _finish(
    exported: ir.Model, model: Model, axes: DynamicAxes, new_names: Mapping[str, str], frozen: Sequence[Finding]
) -> Graph:
    interface = {*exported.graph.inputs, *exported.graph.outputs}
    for value in interface:
        axis_names = axes.inputs.get(value.name or "") or axes.outputs.get(value.name or "")
        if axis_names and value.shape is not None:
            value.shape = ir.Shape([axis_names.get(position, size) for position, size in enumerate(value.shape)])
    weights = [value for value in exported.graph.initializers.values() if value not in interface]
    names = FreshNames([*new_names.values(), *(value.name for value in own_values(exported.graph))])
    for value in weights:
        if (name := unwrapped(value.name or "")) != value.name or name in new_names.values():
            value.name = names.like(name)
    findings = [finding for finding in model.findings if finding.code == "keeps-state"]
    read = {value.name for value in exported.graph.inputs if value.uses() or value.is_graph_output()}
    if unread := [tensor.name for tensor in model.inputs if tensor.name not in read]:
        findings.append(Finding("export", f"The graph doesn't read {listing(unread)}.", code="unused-input"))
    for value in interface:
        value.name = new_names.get(value.name or "", value.name)
    spread_origins(exported)
    name_by_origin(exported)
    fill_in_shapes(exported)
    tell_tensors_apart(exported)
    return Graph(
        exported,
        model.name,
        [*findings, *frozen],
        GraphMetadata(former_names={new: old for old, new in new_names.items()}),
    )
