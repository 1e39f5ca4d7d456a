"""`trace`: what a model runs on its example."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from workbench import jobs
from workbench.display import card, count
from workbench.errors import InputError, RunError, finding_from, listing
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.inputs.tensors import TensorInfo
from workbench.models.capture.context import capture_finding, capturing
from workbench.models.capture.flat_module import flat_module
from workbench.models.model import Model, caller_of, require_model
from workbench.outlines.block import Block
from workbench.outlines.modules import outline_of
from workbench.saving.csv_files import write_csv
from workbench.tracing.captured import captured_nodes, generated_code
from workbench.tracing.gemms import Gemm, grouped
from workbench.tracing.module_tree import ModuleCost, module_tree
from workbench.tracing.op_log import OpLog
from workbench.tracing.operations import Operation, named
from workbench.tracing.traced_flow import FlowBuilder, TracedFlow
from workbench.tracing.wiring import captured_flow

Row = dict[str, str | int]


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What a model runs.

    Attributes:
        nodes: The captured ATen graph. Empty if the capture failed.
        code: That graph as Python.
        calls: The op log of a real run: each torch function, followed by the ATen ops that it dispatched to.
        gemms: The matrix products, by kind and shape.
        modules: The module tree, with parameters and FLOPs.
        findings: Why the capture failed, and which products could not be counted.
    """

    nodes: tuple[Operation, ...]
    code: str
    calls: tuple[Operation, ...]
    gemms: tuple[Gemm, ...]
    modules: tuple[ModuleCost, ...]
    findings: tuple[Finding, ...]
    _flow: TracedFlow | None = None

    @property
    def flops(self) -> int:
        """The FLOPs of all matrix products, at two for each multiply-add."""
        return sum(gemm.flops for gemm in self.gemms)

    def find(self, op: str) -> tuple[Operation, ...]:
        """Return each use of an op, written as ``aten::relu``, ``aten.relu.default``, ``torch.relu`` or ``relu``.

        They come from the first of these that has any: the captured graph, the torch functions, the ATen calls.
        """
        places = (self.nodes, self._calls_at("function"), self._calls_at("aten"))
        return next(filter(None, (named(operations, op) for operations in places)), ())

    def outline(self) -> Block:
        """Return the captured graph as a tree of blocks, or the real run's torch functions if the capture failed."""
        return self._outline

    @cached_property
    def _outline(self) -> Block:
        return outline_of(_flow_of(self).flow)

    def rows(self, table: str) -> list[Row]:
        """Return a table as a list of dicts: ``nodes``, ``functions``, ``aten``, ``gemms`` or ``modules``."""
        tables = {
            "nodes": map(_operation_row, self.nodes),
            "functions": map(_operation_row, self._calls_at("function")),
            "aten": map(_operation_row, self._calls_at("aten")),
            "gemms": map(_gemm_row, self.gemms),
            "modules": map(_module_row, self.modules),
        }
        if table not in tables:
            raise InputError(f"There is no table {table!r}; the tables are {listing(tables)}.", code="unknown-name")
        return list(tables[table])

    def save_csv(self, path: StrPath, *, table: str = "gemms", overwrite: bool = False) -> Path:
        """Write one of the tables of `rows` as CSV, and return the path. ``overwrite`` replaces any file."""
        return write_csv(as_path(path), self.rows(table), overwrite=overwrite)

    def _calls_at(self, level: str) -> list[Operation]:
        return [call for call in self.calls if call.level == level]

    def _summary(self) -> str:
        return f"{count(len(self.nodes), 'captured operation')}, {count(self.flops, 'FLOP')} in matrix products"

    def __repr__(self) -> str:
        return f"<Trace: {self._summary()}>"

    def _repr_html_(self) -> str:
        rows = self.rows("nodes" if self.nodes else "functions")
        columns = list(rows[0]) if rows else []
        return card(f"Trace: {self._summary()}", self.findings, columns, (list(row.values()) for row in rows))


def _flow_of(trace: Trace) -> TracedFlow:
    return trace._flow or FlowBuilder().finish("model", {}, {})


def operations_of(trace: Trace) -> Mapping[str, Operation]:
    """Return the operation behind each node of a trace's outline."""
    return _flow_of(trace).operations


def trace(model: Model, *, arguments: bool = False) -> Trace:
    """Capture a model's graph, and log a real run on its example. The model is left as it was.

    A failed capture doesn't raise. It becomes a finding, and the results of the real run are still there.

    Args:
        model: What `load` returned.
        arguments: Also keep each operation's arguments.
    """
    model = require_model(model, "trace")
    inputs = tuple(caller_of(model).fresh_tensors().values())
    jobs.report("Logging a run")
    try:
        log = OpLog.from_run(model, arguments=arguments)
    except Exception as error:
        raise RunError(finding_from(error, "trace", "PyTorch fails", code="pytorch-failed")) from error
    nodes: tuple[Operation, ...] = ()
    code, flow = "", log.flow
    findings = []
    jobs.report("Capturing the graph")
    with capturing(model) as output:
        try:
            program = torch.export.export(flat_module(model), inputs, strict=False)
        except Exception as error:
            findings.append(capture_finding(model, error, "trace", output.getvalue()))
        else:
            captured = captured_nodes(program, arguments=arguments)
            nodes, flow = tuple(captured.values()), captured_flow(program, captured, log.flow)
            code = generated_code(program)
    for call in {call.op: call for call in log.uncounted}.values():
        message = f"The FLOPs leave out the products inside {call.op}."
        findings.append(Finding("trace", message, module=call.module, source=call.source, code="flops-incomplete"))
    modules = module_tree(model.module, log.gemms)
    return Trace(nodes, code, tuple(log.calls), grouped(log.gemms), modules, tuple(findings), flow)


def _operation_row(item: Operation) -> Row:
    row: Row = {}
    if item.name:
        row["name"] = item.name
    row["op"] = item.op
    row["inputs"] = _shapes(item.inputs)
    row["outputs"] = _shapes(item.outputs)
    row["type"] = ", ".join(dict.fromkeys(tensor.dtype for tensor in item.outputs or item.inputs))
    row["module"] = item.module
    row["source"] = str(item.source or "")
    if item.arguments is not None:
        row["arguments"] = item.arguments
    return row


def _gemm_row(gemm: Gemm) -> Row:
    return {
        "kind": gemm.kind,
        "M": gemm.m,
        "K": gemm.k,
        "N": gemm.n,
        "count": gemm.count,
        "FLOPs": gemm.flops,
        "modules": ", ".join(path or "(model)" for path in gemm.modules),
    }


def _module_row(module: ModuleCost) -> Row:
    return {
        "module": module.path or "(model)",
        "type": module.type,
        "parameters": module.parameters,
        "FLOPs": module.flops,
    }


def _shapes(tensors: Iterable[TensorInfo]) -> str:
    return ", ".join(tensor.sizes for tensor in tensors)
