"""The state of a session at one moment."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.doctor.results import Diagnosis, Repair, graphs_of
from workbench.edits import ApplyFix, ConvertPrecision, Quantize
from workbench.errors import WorkbenchError
from workbench.files import StrPath
from workbench.graphs.graph import Graph
from workbench.options.build import BuildSettings
from workbench.options.definition import options_of
from workbench.options.export import ExportOptions
from workbench.options.sameness import chosen, is_same
from workbench.recipes.recipe import Recipe
from workbench.session.history import History, build_options_of, recipe_of
from workbench.session.origin import Origin

if TYPE_CHECKING:
    from workbench.models.model import Model

Keywords = Mapping[str, Any]
DEFAULT_ENGINE_PATH = "model.engine"
TOLERANCE_OPTIONS = ("tolerance", "atol")
FILE_EXPORTS = ("export_torchscript", "export_pt2")
_OF_THE_MODEL = ("trace", *FILE_EXPORTS)


class AbsentModel(NamedTuple):
    """The ``source`` of a PyTorch model that is not loaded, its ``load_options`` and its ``weights_hash``."""

    source: str | None
    load_options: Keywords
    weights_hash: str | None


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a call ended.

    Attributes:
        subject: The graph or the model that it belongs to.
        options: The keywords that it was given.
        result: What it returned.
        error: What it raised, if that says something about the model and not only about the options.
    """

    subject: Graph | Model | None
    options: Keywords
    result: Any = None
    error: WorkbenchError | None = None


@dataclass(frozen=True)
class SessionState:
    """A snapshot, which never changes. A session swaps one for the next, so no thread sees half of a change.

    Attributes:
        model: The PyTorch model, or None if the source is an ONNX graph.
        source: What was loaded, if that was a name or a path.
        history: The graphs. It has no steps until a PyTorch model is exported.
        origin: What `load` would be given to load it again, and the files that it read.
        engine_path: The file of the last build.
        load_options: The keywords of the last call of each kind that succeeded, exactly as they were given.
        outcomes: How the last call of each kind ended, such as ``export`` or ``doctor``.
        work_folder: Where the work was last saved, or opened from.
        absent_model: What saved work says of a model that was not loaded with it. The next save passes that on.
    """

    model: Model | None
    source: str | None
    history: History
    origin: Origin
    engine_path: StrPath = DEFAULT_ENGINE_PATH
    load_options: Keywords = field(default_factory=dict)
    trace_options: Keywords = field(default_factory=dict)
    export_options: Keywords = field(default_factory=dict)
    build_options: Keywords = field(default_factory=dict)
    compare_options: Keywords = field(default_factory=dict)
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    work_folder: Path | None = None
    absent_model: AbsentModel | None = None

    @property
    def name(self) -> str:
        """What the model is called."""
        return self.model.name if self.model else self.history.graph.name

    @property
    def subject(self) -> Graph | Model | None:
        """What the work is at: the current graph, or the model while it has none."""
        return self.history.graph if self.history.steps else self.model

    @property
    def recipe(self) -> Recipe:
        """The export options, and the steps up to the current one."""
        return recipe_of(self.history.steps, self.export_options)

    @property
    def before_conversion(self) -> History:
        """The history without its last step, if that is a change of precision and nothing else."""
        edits = self.history.steps[-1].edits
        return self.history.undo() if len(edits) == 1 and isinstance(edits[0], ConvertPrecision) else self.history

    @property
    def before_quantization(self) -> History:
        """The same, and also without a quantization that then is the last step."""
        history = self.before_conversion
        edits = history.steps[-1].edits
        return history.undo() if len(edits) == 1 and isinstance(edits[0], Quantize) else history

    @property
    def current_build(self) -> tuple[StrPath, Keywords]:
        """The file and the options of the current graph's engine, or else those of the last build."""
        step = self.history.steps[-1] if self.history.steps else None
        if step is None or step.engine is None:
            return self.engine_path, self.build_options
        options = build_options_of(step)
        return step.engine.path, self.build_options if options is None else options

    def outcome(self, call: str) -> Outcome | None:
        """Return the last outcome of a kind of call, if it still belongs to the model and the graph."""
        outcome = self.outcomes.get(call)
        return outcome if outcome and outcome.subject is self.subject_of(call) else None

    def subject_of(self, call: str) -> Graph | Model | None:
        """Return what a kind of call would work on now."""
        if call in _OF_THE_MODEL:
            return self.model
        if call == "quantization" and self.history.steps:
            return self.before_quantization.graph
        return self.before_conversion.graph if call == "precision" and self.history.steps else self.subject

    def with_outcome(self, call: str, outcome: Outcome) -> SessionState:
        """Record how a call ended. After a failed export the doctor's results are about other options, and go."""
        state = self.without_outcomes("doctor", "repair") if call == "export" and outcome.error else self
        return dataclasses.replace(state, outcomes={**state.outcomes, call: outcome})

    def without_outcomes(self, *calls: str) -> SessionState:
        """Forget how some kinds of call ended."""
        kept = {call: outcome for call, outcome in self.outcomes.items() if call not in calls}
        return dataclasses.replace(self, outcomes=kept)

    def with_comparison(self, outcome: Outcome) -> SessionState:
        """Record a comparison that was asked for with options."""
        return dataclasses.replace(self.with_outcome("compare", outcome), compare_options=outcome.options)

    def last_options(self, call: str) -> Keywords:
        """Return the options of the ``export`` or the ``build`` that failed here, or else of the last that worked."""
        outcome = self.outcome(call)
        if outcome and outcome.error:
            return outcome.options
        return self.export_options if call == "export" else self.build_options

    def for_doctor(self, options: Keywords) -> tuple[Graph | Model | None, dict[str, Any]]:
        """Return what the doctor examines, and all its options. Another export than the graph's needs the model."""
        if self.model is None:
            return self.subject, dict(options)
        exporting = chosen(ExportOptions, {**self.last_options("export"), **options})
        others = {name: value for name, value in options.items() if name not in options_of(ExportOptions)}
        if self.history.steps and is_same(exporting, chosen(ExportOptions, self.export_options)):
            return self.history.graph, others
        return self.model, exporting | others

    def with_export(self, history: History, options: Keywords) -> SessionState:
        """Go on with the history of a new export."""
        exported = dataclasses.replace(self, history=history, export_options=options)
        return exported.with_outcome("export", Outcome(exported.subject, options))

    def is_about_graph(self, result: Diagnosis | Repair) -> bool:
        """Return whether the doctor started from the current graph, and not from a new export of the model."""
        first = result.graph if isinstance(result, Diagnosis) else next(iter(graphs_of(result)), None)
        return first is self.subject

    def with_repair(self, repair: Repair, given: Keywords) -> SessionState:
        """Add the fixes of a repair with the ``given`` options. After a new export, the person's edits follow them."""
        if repair.graph is None:
            state = self
        elif self.is_about_graph(repair):
            state = dataclasses.replace(self, history=self.history.add_repair(repair))
        else:
            own = [step for step in self.recipe.steps if not all(isinstance(edit, ApplyFix) for edit in step.edits)]
            history = History().add_repair(repair).followed_by_old(Recipe(tuple(own)), "export")
            state = self.with_export(history, dict(repair.recipe.export))
        if repair.graph is not None and state.subject is not repair.graph:
            return state
        diagnosis = Diagnosis(repair.remaining, repair.skipped, repair.graph)
        options = chosen(BuildSettings, given) | ({} if repair.graph else chosen(ExportOptions, given))
        return state.without_outcomes("repair").with_outcome("doctor", Outcome(state.subject, options, diagnosis))
