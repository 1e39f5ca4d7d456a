"""`Part`: one graph of a pipeline."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workbench.comparison.tensor_results import Verdict
from workbench.engines.engine import Engine, record_of
from workbench.engines.installation import installed_modules
from workbench.engines.worker.cuda_driver import Device
from workbench.engines.worker.protocol import ProbeTask
from workbench.engines.worker_process import WorkerProcess
from workbench.errors import ExportError, LoadError
from workbench.findings import Finding
from workbench.loading.pipeline_file import Status, StoredPart
from workbench.logs import ignoring
from workbench.pipelines.plans import PartPlan
from workbench.pipelines.runtimes import engine_for
from workbench.recipes.recipe import Recipe
from workbench.session.conversion import ConversionFiles
from workbench.session.session import Session, replay_unchecked


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """One graph of a `Pipeline`.

    Attributes:
        name: What it and its files are called.
        status: ``converted``, ``up to date``, ``edited``, ``blocked`` or ``failed``; before that, ``waiting`` and
            ``converting``. A blocked part has a graph and no engine, and a failed one has neither.
        precision: The precision that it was converted to.
        verdict: The verdict on this part alone, if it has a graph.
        reason: That verdict in a sentence.
        findings: Its blockers, the fixes that were applied, and remarks.
        path: Its ONNX file, if it has one.
    """

    name: str
    status: Status
    precision: str
    verdict: Verdict | None
    reason: str
    findings: tuple[Finding, ...]
    path: Path | None
    _graph_hash: str = field(kw_only=True)
    _plan: PartPlan | None = field(kw_only=True)

    @functools.cached_property
    def engine(self) -> Engine | None:
        """The engine that was built from its graph, if there is one."""
        return engine_for(self.path, self._graph_hash) if self.path else None

    def open(self) -> Session:
        """Start a session on this part. Straight after a conversion, that has the PyTorch side and the steps too."""
        plan, path = self._plan, self.path
        if plan is None or self.status == "edited":
            if path is None:
                raise LoadError(f"The part {self.name} has no graph; convert the model again.", code="missing-file")
            return Session(path)
        session = Session(plan.model)
        recipe = Recipe.open(ConversionFiles.of(path.parent, self.name).recipe) if path else Recipe()
        with ignoring(ExportError, outcome="The session has the failed export, for the doctor to work on."):
            session.export(**{**plan.export_options, **recipe.export})
            replay_unchecked(session, recipe)
        return session

    def __str__(self) -> str:
        return f"{self.name}: {self.status}" + (f", in {self.precision}; {self.verdict}" if self.verdict else "")

    def __repr__(self) -> str:
        return f"<Part {self}>"


def part_of(folder: Path, stored: StoredPart, plan: PartPlan | None) -> Part:
    """Describe a part by its entry in pipeline.json."""
    path = ConversionFiles.of(folder, stored.name).graph if stored.has_graph else None
    facts = stored.name, stored.status, stored.precision, stored.verdict, stored.reason, stored.findings
    return Part(*facts, path, _graph_hash=stored.checked_hash, _plan=plan)


def why_no_engines(parts: Sequence[Part]) -> str | None:
    """Say why this machine can't run the engines of some parts, or return None if it can."""
    with WorkerProcess(ProbeTask([])) as worker:
        gpu = next(iter(worker.transcript().of_kind(Device)), None)
    if gpu is None:
        return "this machine has no NVIDIA GPU"
    for part in parts:
        if part.engine is None:
            return f"{part.name} has no engine that is up to date"
        record = record_of(part.engine)
        if record.builder.module not in installed_modules():
            return f"{part.engine.builder} is not installed"
        if not record.built_for.includes(gpu.capability):
            return f"{part.engine.path.name} is not for the {gpu.name}"
    return None
