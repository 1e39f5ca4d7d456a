"""The change of precision that a rule asks for before a build."""

from __future__ import annotations

from typing import Any

from workbench.batch.config import Rule
from workbench.comparison.accuracy.goal import Goal
from workbench.edits.precision.convert import ConvertPrecision
from workbench.edits.quantization.layers import OPERATORS
from workbench.engines.records import hash_file
from workbench.errors import BuildError, InputError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.queries import KINDS
from workbench.number_formats import FP32, QUANTIZED_FORMATS
from workbench.precision.change import DEFAULT_TOLERANCE, Conversion, PrecisionChange
from workbench.precision.quantizing.quantize import quantize
from workbench.sampling.sources import input_files


def conversion_key(rule: Rule) -> dict[str, Any]:
    """Describe the conversion for an engine's record, without making it."""
    if rule.precision == FP32.short:
        return {}
    if rule.inputs and not rule.inputs.exists():
        raise InputError(f"There is no file or folder {rule.inputs} of inputs.", code="missing-file")
    inputs = [hash_file(file) for file in input_files(rule.inputs)] if rule.inputs else []
    key = {
        "precision": rule.precision,
        "keep_fp32": sorted(rule.keep_fp32),
        "inputs": inputs,
        "tolerance": _tolerance_of(rule),
    }
    return key | {"metric": rule.metric} if rule.metric else key


def convert(graph: Graph, rule: Rule) -> Conversion:
    """Convert a graph as a rule says. Entries of ``keep_fp32`` that match nothing in this graph are left out."""
    keep = tuple(filter(None, (query_for(graph, text) for text in rule.keep_fp32)))
    goal = Goal(_tolerance_of(rule), rule.metric)
    if rule.precision not in QUANTIZED_FORMATS:
        return PrecisionChange(ConvertPrecision(rule.precision, keep=keep), rule.inputs, goal).convert_unattended(graph)
    # Other nodes stay in floats in any case, and a rule for many models may name them.
    keep = tuple(query for query in keep if any(node.op_type in OPERATORS for node in graph.find(query)))
    result = quantize(graph, rule.inputs, dtype=rule.precision, tolerance=goal.tolerance, metric=goal.metric, keep=keep)
    if not result.converted:  # an engine in floats must not get this precision's name
        raise BuildError(Finding("precision", result.reason, code="precision-mismatch"), *result.findings)
    summary = Finding("precision", result.reason, code="precision-summary")
    return Conversion(result.graph, result.verdict, (summary, *result.findings))


def _tolerance_of(rule: Rule) -> float:
    if rule.tolerance is not None:
        return rule.tolerance
    form = None if rule.metric else QUANTIZED_FORMATS.get(rule.precision)
    return form.tolerance if form else DEFAULT_TOLERANCE


def query_for(graph: Graph, text: str) -> str | None:
    """Return a query that matches nodes, or None. A bare word is tried as an operator, a name, and then a module."""
    is_query = text.partition(":")[0].strip().lower() in KINDS
    tried = [text] if is_query else [f"{kind}:{text}" for kind in ("op", "name", "module")]
    return next((query for query in tried if graph.find(query)), None)
