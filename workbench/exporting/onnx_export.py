"""`export`: from a model to a verified ONNX graph."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from workbench import jobs
from workbench.comparison.comparison import Comparison
from workbench.comparison.exported_graph import ExportedGraph
from workbench.errors import ExportError, InputError, listing
from workbench.exporting.checking.capture_limits import CaptureLimits
from workbench.exporting.checking.picture_settings import checked_picture_settings
from workbench.exporting.checking.verification import Verifier, warn_if_inconclusive, wrong_export_findings
from workbench.exporting.default_exporter import export_default, export_with_control_flow
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.legacy_exporter import export_legacy
from workbench.exporting.names import renames
from workbench.exporting.optimizer import tidy
from workbench.exporting.output_shapes import correct_output_shapes
from workbench.exporting.workarounds.detection import stop_suppressions_early
from workbench.exporting.workarounds.frozen_values import FrozenValues, frozen_by_tracer
from workbench.exporting.workarounds.selection import Workarounds
from workbench.findings import Finding, mention
from workbench.graphs.dependence import branches_on_data
from workbench.graphs.graph import NOT_VERIFIED, UNVERIFIED_KEY, Graph, GraphMetadata, ir_of
from workbench.graphs.naming import FreshNames, name_by_origin, tell_tensors_apart
from workbench.graphs.provenance import finding_at, set_module_types, spread_origins
from workbench.graphs.shapes.declared import fill_in_shapes
from workbench.graphs.shapes.fourier import annotate_fourier_lengths
from workbench.graphs.traversal import all_nodes, own_values
from workbench.inputs import picture_settings
from workbench.logs import ignoring
from workbench.memory import is_memory_spared
from workbench.models.capture.flat_module import unwrapped
from workbench.models.console_output import collected_output
from workbench.models.model import Model, caller_of, require_model
from workbench.number_formats import BF16
from workbench.options.definition import takes_keywords
from workbench.options.export import ExportOptions
from workbench.runners.ort.onnx_runtime import OnnxRuntime
from workbench.runners.ort.simulated import Simulated
from workbench.runners.runner import Runner

_Exporter = Callable[..., tuple[ir.Model, CaptureLimits]]

_OLDEST_OPSET = 7
_OLDEST_DEFAULT_OPSET = 18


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
    workarounds = Workarounds.choose(require_model(model, "export"), options.workarounds)
    model = workarounds.reference
    _check_opset(options.opset)
    legacy = _is_legacy(options.exporter, model, options.opset)
    exporter = _exporter_for(workarounds, legacy)
    new_names = renames(model, options.input_names, options.output_names)
    axes = DynamicAxes.of(model, options.dynamic, new_names)
    verifier = Verifier.for_model(model, axes, options, new_names)

    jobs.report("Exporting")
    frozen = workarounds.record_values(verifier.capture_inputs)
    subject = workarounds.for_capture(frozen, has_fixed_sizes=not axes.inputs)
    exported, limits = _run_exporter(exporter, subject, verifier, frozen, axes, options.opset)
    if is_memory_spared():
        gc.collect()  # the capture's cycles take hundreds of MB, which the check is about to need
    if "detection" in workarounds.names:
        stop_suppressions_early(exported)
    frozen_lines = frozen_by_tracer(model, verifier.capture_inputs, limits.suspects)
    has_data_branch = bool(frozen_lines or branches_on_data(exported))
    if frozen:
        frozen_lines = [*frozen.findings, *frozen_lines]
    versions = [exported] if legacy else _versions(exported)
    if not options.verify:
        version = next(iter(versions))
        version.metadata_props[UNVERIFIED_KEY] = "true"
        return _unverified(_as_graph(version, model, axes, new_names, [NOT_VERIFIED, *frozen_lines]), verifier)

    verifier.add_trials_beyond(limits, has_data_branch=has_data_branch and "freeze_values" not in workarounds.names)
    verifier.add_limits([*_state_findings(model), *(item for item in frozen_lines if item.code == "frozen-value")])
    if frozen:
        verifier.keep_trials(frozen.holds_for)
    if any(node.op_type == "NonMaxSuppression" for node in all_nodes(exported)):
        verifier.drop_impossible_boxes()
    wrong = []
    for version in versions:
        correct_output_shapes(version, verifier.baseline.trials, axes)
        unchecked = _as_graph(version, model, axes, new_names, frozen_lines)
        graph = ExportedGraph(unchecked, verifier.judge(_runner_to_verify(unchecked)), verifier.baseline)
        if graph.comparison.verdict != "mismatch":
            warn_if_inconclusive(graph.comparison)
            return graph
        wrong.append(graph)
    result = wrong[0].comparison
    suspects = [
        *_tie_suspects(wrong[0]),
        *verifier.size_suspects(result, limits.guards),
        *limits.suspects,
        *frozen_lines,
    ]
    raise ExportError(*wrong_export_findings(result, suspects), graph=wrong[0])


def _runner_to_verify(graph: Graph) -> Runner:
    """ONNX Runtime has hardly any bf16 kernels, so such a graph is simulated."""
    return Simulated(graph) if BF16.name in ir_of(graph).float_types else OnnxRuntime(graph)


def _unverified(graph: Graph, verifier: Verifier) -> ExportedGraph:
    result = Comparison("inconclusive", "The export was not verified.", "", "", (), (), (NOT_VERIFIED,))
    return ExportedGraph(graph, result, verifier.baseline)


def _state_findings(model: Model) -> list[Finding]:
    return [finding for finding in model.findings if finding.code == "keeps-state"]


def _check_opset(opset: int | None) -> None:
    if opset is None:
        return
    newest = onnx.defs.onnx_opset_version()
    if type(opset) is not int or not _OLDEST_OPSET <= opset <= newest:
        raise InputError(f"opset must be a number from {_OLDEST_OPSET} to {newest}.", code="bad-option")


def _exporter_for(workarounds: Workarounds, legacy: bool) -> _Exporter:
    if "control_flow" not in workarounds.names:
        return export_legacy if legacy else export_default
    if legacy:
        message = "The workaround control_flow needs the default exporter, and so opset 18 or later and no TorchScript."
        raise InputError(message, code="inapplicable-option")
    return export_with_control_flow


def _run_exporter(
    exporter: _Exporter,
    model: Model,
    verifier: Verifier,
    frozen: FrozenValues | None,
    axes: DynamicAxes,
    opset: int | None,
) -> tuple[ir.Model, CaptureLimits]:
    """Run one of PyTorch's exporters. If it fails, the error also lists the lines that were frozen until then."""
    try:
        with verifier.explaining_failures():
            exported, limits = exporter(model, verifier.capture_inputs, axes, opset)
    except ExportError as error:
        if frozen:
            error.findings += tuple(frozen.findings)
        raise
    if opset and exported.opset_imports[""] != opset:
        raise ExportError(
            f"The exporter can't convert this model from opset {exported.opset_imports['']} to {opset}; "
            f"try {mention('exporter', 'legacy')}.",
            code="exporter-failed",
        )
    return exported, limits


def _tie_suspects(graph: ExportedGraph) -> list[Finding]:
    """Name the sorting nodes as possible causes, if only integer outputs such as indices differ."""
    wrong = [output for output in graph.comparison.outputs if output.verdict == "mismatch"]
    if not wrong or any(output.reference.dtype.kind != "i" for output in wrong):
        return []
    message = "A possible cause: PyTorch and ONNX order equal values differently, so the indices of ties differ."
    fix = (
        f"Use torch.sort with stable=True, which the doctor can export, or drop the indices with {mention('outputs')}."
    )
    return [
        finding_at(node, "export", message, fix, code="suspect-ties")
        for node in all_nodes(ir_of(graph).model)
        if node.op_type == "TopK"
    ]


def _is_legacy(exporter: str | None, model: Model, opset: int | None) -> bool:
    if exporter is None:
        return caller_of(model).has_script or (opset is not None and opset < _OLDEST_DEFAULT_OPSET)
    choice = str(exporter).strip().lower()
    if choice not in ("default", "legacy"):
        raise InputError(f"exporter must be 'default' or 'legacy', not {exporter!r}.", code="bad-option")
    return choice == "legacy"


def _versions(exported: ir.Model) -> Iterator[ir.Model]:
    """Yield the tidied export, and then, in case that is wrong, the plain one without the exporter's shapes."""
    jobs.report("Tidying the graph")
    tidied = None
    outcome = "The export can't be tidied, so it is used as it is. It is just as correct, only larger."
    with collected_output(), ignoring(Exception, outcome=outcome):
        tidied = tidy(exported.clone())
    if tidied is not None:
        yield tidied
    _forget_sizes(exported)
    yield exported


def _forget_sizes(model: ir.Model) -> None:
    """Remove the shapes of all computed tensors. Outputs keep their number of axes."""
    for node in all_nodes(model):
        for value in node.outputs:
            if value.is_graph_output() and value.shape is not None:
                value.shape = ir.Shape([None] * len(value.shape))
            else:
                value.shape = None


def _as_graph(
    exported: ir.Model, model: Model, axes: DynamicAxes, new_names: Mapping[str, str], frozen_lines: Sequence[Finding]
) -> Graph:
    """Name an export's axes, tensors and nodes, and make a Graph of it. Mutates ``exported``."""
    interface = {*exported.graph.inputs, *exported.graph.outputs}
    for value in interface:
        _name_axes(value, axes)
    _name_weights(exported.graph, interface, new_names.values())
    exported.metadata_props.update(axes.limits.as_metadata())
    pictures = {new_names.get(name, name): settings for name, settings in checked_picture_settings(model).items()}
    exported.metadata_props.update(picture_settings.as_metadata(pictures))
    processor = caller_of(model).processor
    exported.metadata_props.update(processor.as_metadata() if processor else {})
    set_module_types(exported, {path: type(module).__name__ for path, module in model.module.named_modules()})
    findings = _state_findings(model)
    read = {value.name for value in exported.graph.inputs if value.uses() or value.is_graph_output()}
    unread = [tensor.name for tensor in model.inputs if tensor.name not in read]
    if unread:
        findings.append(Finding("export", f"The graph doesn't read {listing(unread)}.", code="unused-input"))
    for value in interface:
        value.name = new_names.get(value.name or "", value.name)
    spread_origins(exported)
    name_by_origin(exported)
    fill_in_shapes(exported)
    annotate_fourier_lengths(exported)
    tell_tensors_apart(exported)
    metadata = GraphMetadata(former_names={new: old for old, new in new_names.items()}, processor=processor)
    return Graph(exported, model.name, [*findings, *frozen_lines], metadata)


def _name_axes(value: ir.Value, axes: DynamicAxes) -> None:
    axis_names = axes.inputs.get(value.name or "") or axes.outputs.get(value.name or "")
    if axis_names and value.shape is not None:
        value.shape = ir.Shape([axis_names.get(position, size) for position, size in enumerate(value.shape)])


def _name_weights(graph: ir.Graph, interface: Collection[ir.Value], reserved: Collection[str]) -> None:
    """Name weights by their paths in the model, without the wrapper's prefix, and avoid the ``reserved`` names."""
    weights = [value for value in graph.initializers.values() if value not in interface]
    names = FreshNames([*reserved, *(value.name for value in own_values(graph))])
    for value in weights:
        name = unwrapped(value.name or "")
        if name != value.name or name in reserved:
            value.name = names.like(name)
