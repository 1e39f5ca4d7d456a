"""A rule's conversion to half precision, with its verdict."""

from __future__ import annotations

from typing import Any

from workbench.batch.config import Rule
from workbench.comparison.choosing_inputs import input_files
from workbench.comparison.comparing import compare
from workbench.comparison.figures import Verdict
from workbench.comparison.tolerances import elementwise_tolerance
from workbench.edits.precision import ConvertPrecision
from workbench.engines.records import hash_file
from workbench.errors import InputError
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.selecting import KINDS
from workbench.precision.finding import find_precision


def conversion_key(rule: Rule) -> dict[str, Any]:
    """Describe the conversion for an engine's record, without making it."""
    if rule.precision == "fp32":
        return {}
    if rule.inputs and not rule.inputs.exists():
        raise InputError(f"There is no file or folder {rule.inputs} of inputs.")
    inputs = [hash_file(file) for file in input_files(rule.inputs)] if rule.inputs else []
    return {
        "precision": rule.precision,
        "keep_fp32": sorted(rule.keep_fp32),
        "inputs": inputs,
        "tolerance": rule.tolerance,
    }


def convert(graph: Graph, rule: Rule, *, is_strict: bool) -> tuple[Graph, Verdict, list[Finding]]:
    """With inputs, find what must stay fp32. Without, keep what the rule says, and check on generated ones."""
    queries = {text: _query(graph, text) for text in rule.keep_fp32}
    idle = [text for text, query in queries.items() if query is None and is_strict]
    findings = [Finding("build", f"keep_fp32 names {text!r}, which matches no node.") for text in idle]
    edit = ConvertPrecision(rule.precision, keep=tuple(filter(None, queries.values())))
    if rule.inputs:
        mixed = find_precision(graph, rule.inputs, tolerance=rule.tolerance, dtype=edit.dtype, keep=edit.keep)
        return mixed.graph, mixed.verdict, [*findings, Finding("precision", mixed.reason), *mixed.findings]
    half = graph.apply(edit)
    result = compare(graph, half, tolerance=elementwise_tolerance(rule.tolerance, edit.dtype))
    if result.verdict != "match":
        fix = "Give this model real inputs, so that the nodes which need fp32 are found."
        findings.append(
            Finding("precision", f"In simulated {rule.precision}, {result.verdict}: {result.reason}", fix=fix)
        )
    return half, result.verdict, [*findings, *half.findings]


def _query(graph: Graph, text: str) -> str | None:
    """Read a bare word as an operator, or else as a name or a module."""
    is_query = text.partition(":")[0].strip().lower() in KINDS
    tried = [text] if is_query else [f"{kind}:{text}" for kind in ("op", "name", "module")]
    return next((query for query in tried if graph.find(query)), None)
