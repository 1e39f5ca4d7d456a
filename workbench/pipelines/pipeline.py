"""`Pipeline`: a folder of parts, which can generate."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from workbench.comparison.tensor_results import Verdict
from workbench.display import card, text_table
from workbench.engines.records import hash_graph
from workbench.errors import InputError, LoadError, RunError, listing, suggest
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.inputs.tensors import Array
from workbench.loading.graph_files import as_graph
from workbench.loading.pipeline_file import FILE_NAME, PipelineFile, StoredPart
from workbench.pipelines.generating.decoding import decode
from workbench.pipelines.generating.given_prompts import checked_prompts
from workbench.pipelines.part import Part, part_of, why_no_engines
from workbench.pipelines.plans import PartPlan
from workbench.pipelines.runtimes import PartRunners
from workbench.runners.selection import runner_for
from workbench.runners.tensorrt import TensorRT
from workbench.session.conversion import ConversionFiles


@dataclass(frozen=True, eq=False, repr=False)
class Pipeline:
    """A model in parts. Pipelines come from `convert_parts` and `Pipeline.open`.

    Leaving a ``with`` block frees the parts that `generate` has loaded.

    Attributes:
        folder: Where its files are.
        name: What the model is called.
        parts: Its parts, in the order of their first use.
        verdict: Whether the parts together do what the model does.
        reason: That verdict in a sentence.
        findings: Where a mismatch begins, near ties, and remarks.
    """

    folder: Path
    name: str
    parts: tuple[Part, ...]
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...]
    _file: PipelineFile = field(kw_only=True)
    _may_use_engines: bool = field(default=True, kw_only=True)
    _trust: bool = field(default=False, kw_only=True)

    @classmethod
    def open(cls, folder: StrPath, *, engines: bool = True, trust: bool = False) -> Pipeline:
        """Open the folder of a conversion in parts. It needs neither PyTorch nor the original model.

        Args:
            folder: The folder.
            engines: With False, the graphs are run even where the engines could be.
            trust: Allow engines that hold plugin libraries, which are code.
        """
        folder = as_path(folder)
        folder = folder.parent if folder.name == FILE_NAME and folder.is_file() else folder
        file = PipelineFile.read(folder)
        changed = list(filter(None, (_changed_part(folder, part) for part in file.parts if part.has_graph)))
        for part in changed:
            reason = f"The graph of {part.name} has changed since the check. Convert the model again to check it."
            file = file.with_part(part).model_copy(update={"verdict": "inconclusive", "reason": reason, "findings": ()})
        return pipeline_of(folder, file, {}, _may_use_engines=engines, _trust=trust)

    def part(self, name: str) -> Part:
        """Return the part of that name."""
        by_name = {part.name: part for part in self.parts}
        if name not in by_name:
            raise InputError(f"No part is named {name!r}. {suggest(name, by_name)}", code="unknown-name")
        return by_name[name]

    @property
    def runtime(self) -> str:
        """What `generate` runs the parts in, and if that is not the engines, why."""
        labels = "; ".join(dict.fromkeys(runner.label for runner in self._runners.runners.values()))
        return f"{labels} (the engines are not run: {self._why_graphs})" if self._why_graphs else labels

    def generate(self, inputs: Mapping[str, Any], max_new_tokens: int | None = None) -> Array:
        """Decode greedily with the cache, and return the token ids as transformers' ``generate`` does.

        Args:
            inputs: Arrays by name, as the model's tokenizer or processor makes them.
            max_new_tokens: The most tokens to add. By default what the model's generation config says, or else 20.
        """
        generation = self._file.generation
        if generation is None:
            message = f"{self.name} doesn't generate tokens. Its parts are connected by its own Python code."
            raise InputError(message, code="inapplicable-option")
        if max_new_tokens is not None and not (hasattr(max_new_tokens, "__index__") and max_new_tokens > 0):
            raise InputError(f"max_new_tokens takes a number from 1 up, not {max_new_tokens!r}.", code="bad-option")
        first = self._runners.runners[generation.encoder or generation.first_step]
        return decode(generation, self._runners.run, checked_prompts(inputs, generation, first.inputs), max_new_tokens)

    @functools.cached_property
    def _why_graphs(self) -> str | None:
        if not self._may_use_engines:
            return "you chose the graphs"
        return why_no_engines(self.parts)

    @functools.cached_property
    def _runners(self) -> PartRunners:
        lacking = [part.name for part in self.parts if part.path is None]
        if lacking:
            raise RunError(f"There is no graph of {listing(lacking)}; convert the model again.", code="missing-file")
        if self._why_graphs:
            return PartRunners({part.name: runner_for(part.path) for part in self.parts}, keeps_all=True)
        engines = {part.name: TensorRT(part.engine, trust=self._trust) for part in self.parts if part.engine}
        return PartRunners(engines, keeps_all=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_runners" in vars(self):
            self._runners.__exit__()

    def _table(self) -> tuple[list[str], list[tuple[str, ...]]]:
        columns = ["part", "status", "precision", "verdict", "engine (not run here)", "first remark"]
        return columns, list(map(_row, self.parts))

    def __str__(self) -> str:
        return "\n".join([text_table(f"{self.verdict}: {self.reason}", *self._table()), *map(str, self.findings)])

    def __repr__(self) -> str:
        return f"<Pipeline {self.name}: {self}>"

    def _repr_html_(self) -> str:
        return card(f"{self.verdict}: {self.reason}", self.findings, *self._table())


def pipeline_of(folder: Path, file: PipelineFile, plans: Mapping[str, PartPlan], **private: bool) -> Pipeline:
    """Describe a folder by its pipeline.json."""
    parts = tuple(part_of(folder, part, plans.get(part.name)) for part in file.parts)
    return Pipeline(folder, file.model, parts, file.verdict, file.reason, file.findings, _file=file, **private)


def _changed_part(folder: Path, part: StoredPart) -> StoredPart | None:
    """Return a part's new state, if its graph is no longer the one that was checked."""
    unchecked = {"verdict": None, "reason": "", "findings": ()}
    try:
        graph_hash = hash_graph(as_graph(ConversionFiles.of(folder, part.name).graph, "Pipeline.open"))
    except LoadError as error:
        return part.model_copy(update=unchecked | {"status": "failed", "findings": error.findings})
    if graph_hash == part.checked_hash:
        return None
    return part.model_copy(update=unchecked | {"status": "edited", "checked_hash": graph_hash})


def _row(part: Part) -> tuple[str, ...]:
    engine, remark = part.engine.path.name if part.engine else "", part.findings[0].message if part.findings else ""
    return part.name, part.status, part.precision if part.path else "", part.verdict or "", engine, remark[:100]
