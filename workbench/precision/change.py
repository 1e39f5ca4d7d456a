"""A change of precision. `find_precision`, sessions, the widget, the command line and folders all go through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.comparison.accuracy.goal import GivenMetric, Goal
from workbench.comparison.compare import compare
from workbench.comparison.tensor_results import Verdict
from workbench.comparison.tolerances import elementwise_tolerance
from workbench.edits.precision.convert import ConvertPrecision
from workbench.files import StrPath
from workbench.findings import Finding
from workbench.graphs.formats.quantization import quantized_formats
from workbench.graphs.graph import Graph, ir_of
from workbench.loading.graph_files import as_graph
from workbench.number_formats import FP16, HALF_FORMATS
from workbench.precision.choice import search_precision
from workbench.precision.mixed_precision import MixedPrecision, analysis_of
from workbench.precision.simulator import without_rounding
from workbench.sampling.batches import GivenInputs, rereadable

DEFAULT_TOLERANCE = 1e-2


def find_precision(
    graph: Graph | StrPath,
    inputs: GivenInputs | None = None,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    dtype: str = FP16.name,
    keep: Sequence[str] = (),
    metric: GivenMetric = None,
) -> MixedPrecision:
    """Convert a graph to half precision, and keep as little of it in fp32 as a simulation on the CPU allows.

    Args:
        graph: A graph or an ONNX file.
        inputs: As for `compare`. With more, and more varied, batches, fewer nodes stay in fp32 as a precaution.
        tolerance: The relative L2 error that each output may have. With a metric, the drop that this may have.
        dtype: ``float16`` or ``bfloat16``.
        keep: Nodes that stay in fp32 in any case: names, globs, ``op:TYPE`` or ``module:PATH``.
        metric: A function, or ``top1``, ``accuracy``, ``cosine``, ``mask_iou`` or ``detections``. See `compare`.
    """
    graph = as_graph(graph, "find_precision")
    edit = ConvertPrecision(dtype, keep=keep)  # type: ignore[arg-type]
    return PrecisionChange(edit, rereadable(inputs), Goal(tolerance, metric)).search(graph)


@dataclass(frozen=True)
class Conversion:
    """A converted ``graph``, its simulated ``verdict``, and the ``findings`` that go into an engine's record."""

    graph: Graph
    verdict: Verdict
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class PrecisionChange:
    """A request to convert a graph to half precision.

    Attributes:
        edit: The type to convert to, and the nodes that stay in fp32 in any case.
        inputs: The user's own inputs, if any were given.
        goal: The accuracy that it must keep.
    """

    edit: ConvertPrecision
    inputs: GivenInputs | None
    goal: Goal

    @classmethod
    def behind(cls, mixed: MixedPrecision) -> PrecisionChange:
        """Return the change that led to a result, with the nodes that the result keeps."""
        analysis = analysis_of(mixed)
        return cls(mixed.edit, analysis.inputs, analysis.simulator.goal)

    def compare_options(self, graph: Graph) -> dict[str, Any]:
        """Return the keywords with which `compare` judges a converted graph. Its tolerance is for single elements."""
        goal = self.goal
        if goal.metric is not None:
            return {"inputs": self.inputs, "metric": goal.metric, "tolerance": goal.tolerance}
        if ir_of(graph).lookup(quantized_formats):  # which brings a bound of its own
            return {"inputs": self.inputs}
        return {"inputs": self.inputs, "tolerance": elementwise_tolerance(goal.tolerance, self.edit.dtype)}

    def search(self, graph: Graph) -> MixedPrecision:
        """Convert a graph, and keep in fp32 what has to stay there to meet the tolerance."""
        return search_precision(graph, self.edit, self.inputs, self.goal)

    def convert_unattended(self, graph: Graph) -> Conversion:
        """Search if there are real inputs. Without them, keep only what ``edit`` says, and check on generated ones."""
        if self.inputs is not None:
            mixed = self.search(graph)
            summary = Finding("precision", mixed.reason, code="precision-summary")
            return Conversion(mixed.graph, mixed.verdict, (summary, *mixed.findings))
        converted = graph.apply(self.edit)
        verdict, reason = self._judge(graph, converted)
        if verdict == "match":
            return Conversion(converted, verdict, converted.findings)
        message = f"In simulated {HALF_FORMATS[self.edit.dtype].short}, {verdict}: {reason}"
        fix = "Give this model real inputs, so that the nodes which need fp32 are found."
        warning = Finding("precision", message, fix=fix, code="precision-mismatch")
        return Conversion(converted, verdict, (warning, *converted.findings))

    def _judge(self, graph: Graph, converted: Graph) -> tuple[Verdict, str]:
        graph, converted = without_rounding(graph), without_rounding(converted)
        result, tolerance = compare(graph, converted, **self.compare_options(graph)), self.goal.tolerance
        error = max((output.relative_l2 or 0 for output in result.outputs), default=0)
        if result.verdict == "match" and error > tolerance and not result.metric:
            return "mismatch", f"The relative L2 error is {error:.2g}, above the tolerance of {tolerance:g}."
        return result.verdict, result.reason
