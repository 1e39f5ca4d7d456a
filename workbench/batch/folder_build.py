"""The results of `build_folder`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.comparison.tensor_results import Verdict
from workbench.display import card, text_table
from workbench.engines.engine import Engine
from workbench.findings import Finding

Status = Literal["waiting", "building", "built", "up to date", "skipped", "failed"]


@dataclass(frozen=True)
class ModelBuild:
    """The state or the result of building one model of a folder.

    Attributes:
        source: Its ONNX file.
        status: ``built``, ``up to date``, ``skipped`` or ``failed``; before that, ``waiting`` and ``building``.
        engine: Its engine, if there is one.
        verdict: The verdict of its conversion to half precision, in a simulation. None if it was not converted.
        findings: Why it failed, or remarks on the conversion and the build.
        seconds: How long it took.
    """

    source: Path
    status: Status
    engine: Engine | None = None
    verdict: Verdict | None = None
    findings: tuple[Finding, ...] = ()
    seconds: float = 0.0

    @property
    def name(self) -> str:
        """The file's name without its extension."""
        return self.source.stem

    def __str__(self) -> str:
        text = f"{self.name}: {self.engine or self.status}"
        if self.verdict:
            text += f"; simulated conversion: {self.verdict}"
        return text


@dataclass(frozen=True, repr=False)
class FolderBuild:
    """The ``models`` of a folder in the order of their names, and ``findings`` on the config."""

    models: tuple[ModelBuild, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def summary(self) -> str:
        """How many models have each status."""
        statuses = Counter(item.status for item in self.models)
        bad_verdicts = Counter(item.verdict for item in self.models if item.verdict in ("mismatch", "inconclusive"))
        parts = [f"{number} {status}" for status, number in statuses.items()]
        parts += [f"{number} with the verdict {verdict}" for verdict, number in bad_verdicts.items()]
        return ", ".join(parts)

    def _table(self) -> tuple[list[str], list[tuple[str, ...]]]:
        columns = ["model", "status", "engine (not run here)", "conversion (simulated)", "first remark"]
        return columns, [_row(item) for item in self.models]

    def __repr__(self) -> str:
        return "\n".join([text_table(self.summary, *self._table()), *map(str, self.findings)])

    def _repr_html_(self) -> str:
        return card(self.summary, self.findings, *self._table())


def _row(model: ModelBuild) -> tuple[str, ...]:
    engine = model.engine.path.name if model.engine else ""
    first_remark = model.findings[0].message if model.findings else ""
    return model.name, model.status, engine, model.verdict or "", first_remark
