"""The conversion to half precision that a rule asks for before a build."""

from __future__ import annotations

from typing import Any

from workbench.batch.config import Rule
from workbench.edits.precision.convert import ConvertPrecision
from workbench.engines.records import hash_file
from workbench.errors import InputError
from workbench.graphs.graph import Graph
from workbench.graphs.queries import KINDS
from workbench.number_formats import FP32
from workbench.precision.change import Conversion, PrecisionChange
from workbench.sampling.batches import input_files


def conversion_key(rule: Rule) -> dict[str, Any]:
    """Describe the conversion for an engine's record, without making it."""
    if rule.precision == FP32.short:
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


def convert(graph: Graph, rule: Rule) -> Conversion:
    """Convert a graph as a rule says. Entries of ``keep_fp32`` that match nothing in this graph are left out."""
    keep = tuple(filter(None, (query_for(graph, text) for text in rule.keep_fp32)))
    change = PrecisionChange(ConvertPrecision(rule.precision, keep=keep), rule.inputs, rule.tolerance)
    return change.convert_unattended(graph)


def query_for(graph: Graph, text: str) -> str | None:
    """Return a query that matches nodes, or None. A bare word is tried as an operator, a name, and then a module."""
    is_query = text.partition(":")[0].strip().lower() in KINDS
    tried = [text] if is_query else [f"{kind}:{text}" for kind in ("op", "name", "module")]
    return next((query for query in tried if graph.find(query)), None)
