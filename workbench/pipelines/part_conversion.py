"""Taking one part through the usual steps, unless its files are up to date."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.batch.task import own_precision
from workbench.comparison.compare import compare
from workbench.comparison.comparison import Comparison
from workbench.engines.build import build
from workbench.engines.kept_build import keeping_trial_builds
from workbench.engines.records import hash_graph
from workbench.errors import BuildError, CancelledError, LoadError, RunError, WorkbenchError, finding_from
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.loading.graph_files import as_graph
from workbench.loading.pipeline_file import StoredPart
from workbench.logs import ignoring
from workbench.number_formats import FP32, QUANTIZED_FORMATS
from workbench.pipelines.checking import error_in_call, tolerance_for
from workbench.pipelines.fingerprints import fingerprint
from workbench.pipelines.plans import Judgement, PartPlan
from workbench.runners.selection import runner_for
from workbench.saving.rule import check_outputs, refusal
from workbench.session.conversion import ConversionFiles, convert_outputs, why_no_engine, write_conversion
from workbench.session.session import Session


@dataclass(frozen=True)
class PartConversion:
    """The conversion of one part.

    Attributes:
        plan: The part.
        folder: The pipeline's folder.
        precision: The precision that it is to have.
        tolerance: The error that a lower one may cause.
        repairing: The options of `repair`, but for those of a build.
        building: The options of `build`.
        overwrite: Replace files that are not from an earlier conversion too.
    """

    plan: PartPlan
    folder: Path
    precision: str
    tolerance: float | None
    repairing: Mapping[str, Any]
    building: Mapping[str, Any]
    overwrite: bool

    @property
    def files(self) -> ConversionFiles:
        """The part's files."""
        return ConversionFiles.of(self.folder, self.plan.name)

    def run(self, old: StoredPart, note: Callable[[StoredPart], None]) -> StoredPart:
        """Return the part's new state. Every error but a cancellation becomes a state.

        ``note`` stores that the files are being replaced, so that after an interruption they aren't taken for edits.
        """
        try:
            return self._run(old, lambda: note(old.model_copy(update={"status": "converting"})))
        except CancelledError:
            raise
        except WorkbenchError as error:
            return _failed(old, error.findings)
        except Exception as error:
            lead = f"Unexpected {type(error).__name__}"
            return _failed(old, [finding_from(error, "export", lead, code="unexpected-error")])

    def _run(self, old: StoredPart, before_writing: Callable[[], None]) -> StoredPart:
        is_lowered = self.precision != FP32.short
        settings = self.precision, self.tolerance if is_lowered else None, sorted(self.repairing.items())
        new_print = fingerprint(self.plan, settings, with_values=is_lowered)
        graph = self._earlier_graph() if self.files.graph.is_file() and old.status != "converting" else None
        graph_hash = hash_graph(graph) if graph else old.written_hash
        is_edited = graph_hash != old.written_hash
        if graph and old.fingerprint == new_print:
            if is_edited:
                comparison = compare(self.plan.model, graph, inputs=self.plan.few_batches)
                edited = self._judgement(graph, comparison)._asdict() | {"status": "edited", "checked_hash": graph_hash}
                return self._with_engine(old.model_copy(update=edited), graph)
            # No fingerprint shows a change to a helper function or to an attribute, so the graph is tried too.
            if old.status in ("converted", "up to date") and self._agrees(graph):
                return self._with_engine(old.model_copy(update={"status": "up to date"}), graph)
        if is_edited and not self.overwrite:
            why = "is out of date, and has edits of yours" if old.written_hash else "is not listed in pipeline.json"
            raise refusal([f"{self.files.graph} {why}."])
        check_outputs(convert_outputs(self.files, None), overwrite=self.overwrite)
        with contextlib.nullcontext() if is_lowered else keeping_trial_builds(None):
            return self._convert(old, before_writing).model_copy(update={"fingerprint": new_print})

    def _convert(self, old: StoredPart, before_writing: Callable[[], None]) -> StoredPart:
        plan, session = self.plan, Session(self.plan.model)
        settings = {name: value for name, value in self.building.items() if name != "rebuild"}
        repair = session.repair(**plan.export_options, **self.repairing, **settings, shapes=plan.profiles())
        if repair.graph is None:
            return _failed(old, repair.remaining)
        findings = [Finding("edit", f"Fixed: {fix}", code="part-fixed") for fix in repair.applied]
        comparison = session.compare() if self.precision == FP32.short else self._lower_precision(session, findings)
        shapes = plan.profiles(session.graph.inputs)
        building = None if repair.remaining else {**self.building, "shapes": shapes}
        before_writing()
        refused = write_conversion(session, self.files, None, comparison, building, overwrite=self.overwrite)
        blockers = refused.findings if refused else repair.remaining
        saved_hash = hash_graph(as_graph(self.files.graph, "convert_parts"))
        verdict, reason, remarks = self._judgement(session.graph, comparison)
        return StoredPart(
            name=plan.name,
            status="blocked" if blockers else "converted",
            precision=own_precision(session.graph),
            shapes=tuple(shapes),
            written_hash=saved_hash,
            checked_hash=saved_hash,
            verdict=verdict,
            reason=reason,
            findings=(*blockers, *findings, *remarks),
        )

    def _lower_precision(self, session: Session, findings: list[Finding]) -> Comparison:
        search = session.quantize if self.precision in QUANTIZED_FORMATS else session.find_precision
        given = {} if self.tolerance is None else {"tolerance": self.tolerance}
        choice = search(list(self.plan.batches), dtype=self.precision, **given)
        findings += [Finding("precision", choice.reason, code="precision-summary"), *choice.findings]
        comparison = session.apply_precision(choice)
        assert comparison is not None
        return comparison

    def _judgement(self, graph: Graph, comparison: Comparison) -> Judgement:
        """Hold a lower precision to its relative L2 error. Single elements, as at padded tokens, may never be read."""
        if comparison.verdict == "mismatch" and _is_lowered(graph) and self._agrees(graph):
            remark = Finding("compare", f"Single elements differ more. {comparison.reason}", code="precision-summary")
            return Judgement("match", "The relative L2 error of each output is within the tolerance.", (remark,))
        return Judgement(comparison.verdict, comparison.reason, comparison.findings)

    def _earlier_graph(self) -> Graph | None:
        with ignoring(LoadError, outcome="The part's earlier graph can't be read, so it is made again."):
            return as_graph(self.files.graph, "convert_parts")
        return None

    def _agrees(self, graph: Graph) -> bool:
        with runner_for(graph) as runner, ignoring(RunError, outcome="A graph that fails does not agree."):
            calls = (batch.arrays for batch in self.plan.few_batches)
            errors = (error_in_call(self.plan, inputs, runner.run(inputs)) for inputs in calls)
            return all(error <= tolerance_for(runner, self.tolerance) for error in errors)
        return False

    def _with_engine(self, part: StoredPart, graph: Graph) -> StoredPart:
        """Build the engine of a graph that is kept, unless that is up to date too."""
        if why_no_engine(self.building):
            return part
        shapes = self.plan.profiles(graph.inputs)
        try:
            engine = build(
                self.files.graph, self.files.engine, overwrite=self.overwrite, shapes=shapes, **self.building
            )
        except BuildError as error:
            return part.model_copy(update={"status": "blocked", "findings": error.findings})
        return part if engine.reused or part.status == "edited" else part.model_copy(update={"status": "converted"})


def _is_lowered(graph: Graph) -> bool:
    return tolerance_for(runner_for(graph), None) > FP32.tolerance


def _failed(old: StoredPart, findings: Sequence[Finding]) -> StoredPart:
    """The hashes stay, since they are about the files that are still there."""
    return old.model_copy(update={"status": "failed", "verdict": None, "reason": "", "findings": tuple(findings)})
