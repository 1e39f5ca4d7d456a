"""Making the graphs of one model, and getting the verdict that a user would get on each."""

from __future__ import annotations

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from verdict_branch_models import BRANCH_MODELS
from verdict_changes import Change
from verdict_faults import FAULTS
from verdict_image_models import IMAGE_MODELS
from verdict_rewrites import REWRITES
from verdict_sequence_models import SEQUENCE_MODELS
from verdict_subjects import Subject, seeded, tensors
from verdict_truth import Truth, plain_options

import workbench as wb

SUBJECTS = {subject.name: subject for subject in (*IMAGE_MODELS, *SEQUENCE_MODELS, *BRANCH_MODELS)}
IMMATERIAL = "planted changes that aren't material"
_ROUTES = ("compare(model, graph)", "compare(model, graph)", "Session.apply", "compare(original, graph)")
_OLD_OPSET = 14  # before LayerNormalization and Gelu were operators


@dataclass(frozen=True)
class Case:
    """A graph that counts: what it is by float64, and what the product and numpy.allclose say."""

    name: str
    kind: str
    description: str
    is_fault: bool
    error: float
    allclose: bool
    verdict: str
    reason: str

    @property
    def is_false_match(self) -> bool:
        return self.is_fault and self.verdict == "match"

    @property
    def is_false_mismatch(self) -> bool:
        return not self.is_fault and self.verdict == "mismatch"


@dataclass(frozen=True)
class Uncounted:
    """A graph that doesn't count, or that couldn't be made."""

    name: str
    why: str


Outcome = Case | Uncounted
Verdict = tuple[str, str]  # and its reason


def outcomes_of(subject: Subject, seed: int, *, per_kind: int | None = None) -> list[Outcome]:
    """Judge the graphs of one model: all of them, or the first ``per_kind`` changes of each kind."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        bench = _Bench(subject, seed, Path(folder))
        return list(bench.exports() if subject in BRANCH_MODELS else bench.exports_and_edits(per_kind))


class _Bench:
    def __init__(self, subject: Subject, seed: int, folder: Path) -> None:
        module = subject.module(seed)
        example = subject.draw_example(seeded(seed, subject.name, "example"))
        self.subject, self.seed, self.folder = subject, seed, folder
        self.truth = Truth(subject, module, seed)
        self.model = wb.load(module, example=tensors(example))
        self.dynamic = subject.dynamic or None

    def exports(self) -> Iterator[Outcome]:
        """Export with both exporters."""
        for exporter in ("legacy", "default"):
            yield self._export(f"branch-{exporter}-export", exporter=exporter, dynamic=self.dynamic)[0]

    def exports_and_edits(self, per_kind: int | None) -> Iterator[Outcome]:
        """Export in several ways, and change the graph of the model's own exporter if that is right."""
        exporter = self.subject.exporter
        outcome, session = self._export(f"{exporter}-export", exporter=exporter, dynamic=self.dynamic)
        yield outcome
        if exporter != "legacy":
            yield self._export("legacy-export", exporter="legacy", dynamic=self.dynamic)[0]
        yield self._export("old-opset-export", opset=_OLD_OPSET, dynamic=self.dynamic)[0]
        if list(self.subject.sizes) == ["batch"]:
            yield self._freed_batch()
        if session is None or not isinstance(outcome, Case) or outcome.is_fault:
            return
        yield self._optimized(session.graph)
        for kind, (changes, limit) in (FAULTS | REWRITES).items():
            random = seeded(self.seed, self.subject.name, kind)
            offered = list(changes(session.graph, random))
            for number, index in enumerate(random.permutation(len(offered))[:limit][:per_kind]):
                yield self._edit(session, kind, number, offered[index], str(random.choice(_ROUTES)))

    def _export(self, kind: str, **options: Any) -> tuple[Outcome, wb.Session | None]:
        """Also return a session that holds the graph, even if the export was refused as wrong."""
        name, session = f"{self.subject.name}/{kind}", wb.Session(self.model)
        try:
            comparison = session.export(**options).comparison
            verdict = comparison.verdict, comparison.reason
        except wb.ExportError as error:
            if error.graph is None:
                return Uncounted(name, "exports that failed"), None
            session, verdict = wb.Session(error.graph), ("mismatch", error.findings[0].message)
        return self._judge(name, kind, "export", session.graph, lambda: verdict), session

    def _freed_batch(self) -> Outcome:
        """Free the batch axis of a file that was exported with a fixed one, with no PyTorch model at hand."""
        outcome, exported = self._export("fixed-export", exporter="legacy")
        if exported is None:
            return outcome
        session = wb.Session(exported.graph.save(self.folder / "fixed.onnx"))
        change = Change("batch freed", *(wb.edits.SetDimension(item, 0, "batch") for item in self.subject.dynamic))
        return self._edit(session, "freed-batch", 0, change, "Session.apply")

    def _optimized(self, original: wb.Graph) -> Outcome:
        options = plain_options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(self.folder / "optimized.onnx")
        ort.InferenceSession(original.save(self.folder / "original.onnx"), options, providers=["CPUExecutionProvider"])
        graph = wb.load(options.optimized_model_filepath)
        name, description = f"{self.subject.name}/ort-optimized", "ONNX Runtime's optimized file; compare(model, graph)"
        return self._judge(name, "ort-optimized", description, graph, lambda: _verdict(wb.compare, self.model, graph))

    def _edit(self, session: wb.Session, kind: str, number: int, change: Change, route: str) -> Outcome:
        name, original = f"{self.subject.name}/{kind}/{number}", session.graph
        try:
            graph = original.apply(*change.edits)
        except wb.EditError:
            return Uncounted(name, "edits that were refused as invalid")

        def ask() -> Verdict:
            if route == "Session.apply":
                with _undoing(session):
                    return _verdict(session.apply, *change.edits)
            return _verdict(wb.compare, original if route == "compare(original, graph)" else self.model, graph)

        return self._judge(name, kind, f"{change.description}; {route}", graph, ask)

    def _judge(self, name: str, kind: str, description: str, graph: wb.Graph, ask: Callable[[], Verdict]) -> Outcome:
        """Ask for the product's verdict if float64 shows that the graph counts."""
        truth = self.truth.measure(onnx.load(graph.save(self.folder / "graph.onnx")))
        if truth.label == "unloadable":
            return Uncounted(name, "graphs that ONNX Runtime can't open")
        if kind in FAULTS and truth.label != "fault":
            return Uncounted(name, IMMATERIAL)
        if truth.label == "neither" or (kind in REWRITES and truth.label != "right"):
            return Uncounted(name, "other graphs that aren't confirmed right")
        return Case(name, kind, description, truth.label == "fault", truth.error, truth.allclose, *ask())


def _verdict(check: Callable[..., wb.Comparison], *arguments: Any) -> Verdict:
    try:
        comparison = check(*arguments)
    except wb.WorkbenchError as error:
        return "inconclusive", f"{type(error).__name__}: {error.findings[0].message}"
    return comparison.verdict, comparison.reason


@contextlib.contextmanager
def _undoing(session: wb.Session) -> Iterator[None]:
    steps = len(session.history)
    yield
    if len(session.history) > steps:
        session.undo()
