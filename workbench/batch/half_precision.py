"""A rule's conversion to half precision, with its verdict."""

from __future__ import annotations

from typing import Any

from workbench.batch.config import Rule
from workbench.comparison.compare import compare
from workbench.comparison.tensor_results import Verdict
from workbench.comparison.tolerances import elementwise_tolerance
from workbench.edits.precision.convert import ConvertPrecision
from workbench.engines.records import hash_file
from workbench.errors import InputError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.queries import KINDS
from workbench.precision.find_precision import find_precision
from workbench.sampling.batches import input_files


def conversion_key(rule: Rule) -> dict[str, Any]:
    """Describe the conversion for an engine's record, without making it."""
    if rule.precision == "fp32":
        return {}
    if rule.inputs and not rule.inputs.exists():
        raise InputError(f"There is no file or folder {rule.inputs} of inputs.", code="missing-file")
    inputs = [hash_file(file) for file in input_files(rule.inputs)] if rule.inputs else []
    return {
        "precision": rule.precision,
        "keep_fp32": sorted(rule.keep_fp32),
        "inputs": inputs,
        "tolerance": rule.tolerance,
    }


def convert(graph: Graph, rule: Rule) -> tuple[Graph, Verdict, list[Finding]]:
    """With inputs, find what must stay fp32. Without, keep what the rule says, and check on generated ones."""
    edit = ConvertPrecision(
        rule.precision, keep=tuple(filter(None, (query_for(graph, text) for text in rule.keep_fp32)))
    )
    if rule.inputs:
        mixed = find_precision(graph, rule.inputs, tolerance=rule.tolerance, dtype=edit.dtype, keep=edit.keep)
        return (
            mixed.graph,
            mixed.verdict,
            [Finding("precision", mixed.reason, code="precision-summary"), *mixed.findings],
        )
    half, findings = graph.apply(edit), []
    result = compare(graph, half, tolerance=elementwise_tolerance(rule.tolerance, edit.dtype))
    verdict, reason = result.verdict, result.reason
    if verdict == "match" and (error := max(output.relative_l2 or 0 for output in result.outputs)) > rule.tolerance:
        verdict, reason = (
            "mismatch",
            f"The relative L2 error is {error:.2g}, above the tolerance of {rule.tolerance:g}.",
        )
    if verdict != "match":
        fix = "Give this model real inputs, so that the nodes which need fp32 are found."
        findings.append(
            Finding(
                "precision", f"In simulated {rule.precision}, {verdict}: {reason}", fix=fix, code="precision-mismatch"
            )
        )
    return half, verdict, [*findings, *half.findings]


def query_for(graph: Graph, text: str) -> str | None:
    """Read a bare word as an operator, or else as a name or a module."""
    is_query = text.partition(":")[0].strip().lower() in KINDS
    tried = [text] if is_query else [f"{kind}:{text}" for kind in ("op", "name", "module")]
    return next((query for query in tried if graph.find(query)), None)
