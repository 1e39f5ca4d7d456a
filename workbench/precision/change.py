"""A change of precision. `find_precision`, sessions, the widget, the command line and folders all go through here."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.comparison.compare import compare
from workbench.comparison.tensor_results import Verdict
from workbench.comparison.tolerances import elementwise_tolerance
from workbench.edits.precision.convert import ConvertPrecision
from workbench.errors import InputError
from workbench.files import StrPath
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.loading.graph_files import as_graph
from workbench.number_formats import FP16, HALF_FORMATS
from workbench.precision.choice import search_precision
from workbench.precision.mixed_precision import MixedPrecision, analysis_of
from workbench.sampling.batches import GivenInputs

DEFAULT_TOLERANCE = 1e-2


def find_precision(
    graph: Graph | StrPath,
    inputs: GivenInputs | None = None,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    dtype: str = FP16.name,
    keep: Sequence[str] = (),
) -> MixedPrecision:
    """Convert a graph to half precision, and keep as little of it in fp32 as a simulation on the CPU allows.

    Args:
        graph: A graph or an ONNX file.
        inputs: As for `compare`. With more, and more varied, batches, fewer nodes stay in fp32 as a precaution.
        tolerance: The relative L2 error that each output may have.
        dtype: ``float16`` or ``bfloat16``.
        keep: Nodes that stay in fp32 in any case: names, globs, ``op:TYPE`` or ``module:PATH``.
    """
    graph = as_graph(graph, "find_precision")
    edit = ConvertPrecision(dtype, keep=keep)  # type: ignore[arg-type]
    return PrecisionChange(edit, inputs, tolerance).search(graph)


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
        tolerance: The relative L2 error that each output may have.
    """

    edit: ConvertPrecision
    inputs: GivenInputs | None
    tolerance: float

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, numbers.Real) or not 0 <= float(self.tolerance) < math.inf:
            message = f"tolerance takes a number such as 1e-2, from 0 up, not {self.tolerance!r}."
            raise InputError(message, code="bad-option")

    @classmethod
    def behind(cls, mixed: MixedPrecision) -> PrecisionChange:
        """Return the change that led to a result, with the nodes that the result keeps."""
        analysis = analysis_of(mixed)
        return cls(mixed.edit, analysis.inputs, analysis.tolerance)

    @property
    def element_tolerance(self) -> float:
        """The tolerance to give `compare`, which judges single elements and not the L2 error."""
        return elementwise_tolerance(self.tolerance, self.edit.dtype)

    def search(self, graph: Graph) -> MixedPrecision:
        """Convert a graph, and keep in fp32 what has to stay there to meet the tolerance."""
        return search_precision(graph, self.edit, self.inputs, self.tolerance)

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
        result = compare(graph, converted, tolerance=self.element_tolerance)
        error = max((output.relative_l2 or 0 for output in result.outputs), default=0)
        if result.verdict == "match" and error > self.tolerance:
            return "mismatch", f"The relative L2 error is {error:.2g}, above the tolerance of {self.tolerance:g}."
        return result.verdict, result.reason
