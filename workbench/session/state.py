"""The state of a session at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.files import StrPath
from workbench.graphs.graph import Graph
from workbench.recipes.recipe import Recipe
from workbench.session.history import History, recipe_of

if TYPE_CHECKING:
    from workbench.models.model import Model
    from workbench.tracing.trace import Trace

Keywords = Mapping[str, Any]
DEFAULT_ENGINE_PATH = "model.engine"


@dataclass(frozen=True)
class SessionState:
    """A snapshot, which never changes. A session swaps one for the next, so no thread sees half of a change.

    Attributes:
        model: The PyTorch model, or None if the source is an ONNX graph.
        source: What was loaded, if that was a name or a path.
        history: The graphs. It has no steps until a PyTorch model is exported.
        trace: The last trace.
        engine_path: The file of the last build.
        load_options: The keywords of the last call of each kind that succeeded, exactly as they were given.
        attempted_export: The keywords of the last export, even if that failed. The doctor starts from them.
    """

    model: Model | None
    source: str | None
    history: History
    trace: Trace | None = None
    engine_path: StrPath = DEFAULT_ENGINE_PATH
    load_options: Keywords = field(default_factory=dict)
    trace_options: Keywords = field(default_factory=dict)
    export_options: Keywords = field(default_factory=dict)
    build_options: Keywords = field(default_factory=dict)
    compare_options: Keywords = field(default_factory=dict)
    attempted_export: Keywords = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What the model is called."""
        return self.model.name if self.model else self.history.graph.name

    @property
    def subject(self) -> Graph | Model | None:
        """What the doctor examines: the current graph, or the model while it has none."""
        return self.history.graph if self.history.steps else self.model

    @property
    def doctor_options(self) -> Keywords:
        """The export options that the doctor needs for `subject`."""
        return {} if self.history.steps else self.attempted_export

    @property
    def recipe(self) -> Recipe:
        """The export options, and the steps up to the current one."""
        return recipe_of(self.history.steps, self.export_options)
