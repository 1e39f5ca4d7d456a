"""`export`: from a model to a verified ONNX graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from workbench import jobs
from workbench.comparison.baseline import Baseline
from workbench.comparison.results import Comparison
from workbench.errors import ExportError
from workbench.exporting.axes import DynamicAxes, GivenAxes
from workbench.exporting.default_exporter import export_default
from workbench.exporting.tidying import tidy
from workbench.exporting.verification import Verifier, wrong_export_findings
from workbench.graphs.graph import Graph
from workbench.graphs.naming import name_by_origin
from workbench.graphs.shapes import fill_in_shapes
from workbench.graphs.walking import all_nodes, own_values
from workbench.graphs.weights import replace_tensors
from workbench.models.flat import unwrapped
from workbench.models.model import Model, require_model
from workbench.models.quiet import collected_output
from workbench.runners.onnx_runtime import OnnxRunner


class ExportedGraph(Graph):
    """A graph straight from `export`.

    Attributes:
        comparison: How it compares with the PyTorch model.
    """

    comparison: Comparison
    _baseline: Baseline

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self.comparison._repr_html_()


def export(model: Model, *, dynamic: GivenAxes = None, opset: int | None = None) -> ExportedGraph:
    """Export a model to ONNX, and check the result against the model.

    Args:
        model: What `load` returned. It is exported in eval mode, and left as it was.
        dynamic: The axes whose size may vary, such as ``{"image": {0: "batch"}}``. True picks the usual ones.
        opset: The ONNX opset. By default, the exporter's.

    Raises:
        ExportError: The export fails, or disagrees with the model. In that case its ``graph`` is the wrong export.
        InputError: An option doesn't fit the model.
    """
    model = require_model(model, "export")
    axes = DynamicAxes.of(model, dynamic)
    verifier = Verifier(model, axes)
    jobs.report("Exporting")
    exported = export_default(model, verifier.capture_inputs, axes, opset)
    _own_weights(exported)
    wrong = []
    for version in _versions(exported):
        graph = _finish(version, model, axes)
        graph.comparison = verifier.judge(lambda: OnnxRunner(graph))  # noqa: B023
        graph._baseline = verifier.baseline
        graph._batches = tuple(trial.batch for trial in verifier.baseline.trials)
        if graph.comparison.verdict != "mismatch":
            return graph
        wrong.append(graph)
    raise ExportError(*wrong_export_findings(wrong[0].comparison), graph=wrong[0])


def _own_weights(exported: ir.Model) -> None:
    """Copy the weights, which are still the model's own tensors and would change if it trained on."""
    replace_tensors(exported, lambda tensor: ir.Tensor(tensor.numpy().copy(), tensor.dtype, name=tensor.name))
    taken = {value.name for value in own_values(exported.graph)}
    for value in list(exported.graph.initializers.values()):
        if (name := unwrapped(value.name or "")) and name not in taken:
            value.name = name


def _versions(exported: ir.Model) -> Iterator[ir.Model]:
    """Yield the export tidied, and then in case that was wrong, with no trust in the exporter's shape annotations."""
    jobs.report("Tidying the graph")
    tidied: Any = exported.clone()
    with collected_output():
        try:
            tidy(tidied)
        except Exception:  # the plain export is as good, only larger
            tidied = None
    if tidied is not None:
        yield tidied
    for value in (value for node in all_nodes(exported) for value in node.outputs):
        value.shape = ir.Shape([None] * len(value.shape)) if value.is_graph_output() and value.shape else None
    yield exported


def _finish(exported: ir.Model, model: Model, axes: DynamicAxes) -> ExportedGraph:
    name_by_origin(exported)
    fill_in_shapes(exported)
    for value in (*exported.graph.inputs, *exported.graph.outputs):
        names = axes.inputs.get(value.name or "") or axes.outputs.get(value.name or "")
        if names and value.shape is not None:
            value.shape = ir.Shape([names.get(position, size) for position, size in enumerate(value.shape)])
    return ExportedGraph(exported, name=model.name)
