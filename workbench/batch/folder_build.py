"""How the builds of a folder went."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workbench.comparison.tensor_results import Verdict
from workbench.display import card, text_table
from workbench.engines.engine import Engine
from workbench.findings import Finding

Status = Literal["waiting", "building", "built", "up to date", "skipped", "failed"]


@dataclass(frozen=True)
class ModelBuild:
    """One model of a folder.

    Attributes:
        source: Its ONNX file.
        status: ``built``, ``up to date``, ``skipped`` or ``failed``; before that, ``waiting`` and ``building``.
        engine: Its engine, if there is one.
        verdict: That of its conversion to half precision, simulated, if it had one.
        findings: Why it failed, or remarks on the conversion and the build.
        seconds: How long it took.
    """

    source: Path
    status: Status
    engine: Engine | None = None
    verdict: Verdict | None = None
    findings: tuple[Finding, ...] = ()
    seconds: float = 0.0
    _names: Mapping[tuple[str, str], bool] = field(
        default_factory=dict, repr=False
    )  # whether it has what shared keys name

    @property
    def name(self) -> str:
        """The file's name without its ending."""
        return self.source.stem

    def __str__(self) -> str:
        return f"{self.name}: {self.engine or self.status}" + f"; simulated conversion: {self.verdict}" * bool(
            self.verdict
        )


@dataclass(frozen=True, repr=False)
class FolderBuild:
    """The ``models`` of a folder in the order of their names, and ``findings`` on the config."""

    models: tuple[ModelBuild, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def summary(self) -> str:
        """How many models have each status."""
        statuses = Counter(item.status for item in self.models)
        doubts = Counter(item.verdict for item in self.models if item.verdict in ("mismatch", "inconclusive"))
        parts = [f"{number} {status}" for status, number in statuses.items()]
        return ", ".join([*parts, *(f"{number} with the verdict {verdict}" for verdict, number in doubts.items())])

    def _table(self) -> tuple[list[str], list[tuple[str, ...]]]:
        rows = [
            (item.name, item.status, item.engine.path.name if item.engine else "", item.verdict or "", _first(item))
            for item in self.models
        ]
        return ["model", "status", "engine (not run here)", "conversion (simulated)", "first remark"], [*rows]

    def __repr__(self) -> str:
        return "\n".join([text_table(self.summary, *self._table()), *map(str, self.findings)])

    def _repr_html_(self) -> str:
        return card(self.summary, self.findings, *self._table())


def _first(item: ModelBuild) -> str:
    return item.findings[0].message if item.findings else ""
