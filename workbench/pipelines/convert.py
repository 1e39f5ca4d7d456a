"""`convert_parts`: a model of several graphs, to a folder of checked parts."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workbench import jobs
from workbench.batch.config import read_precision
from workbench.comparison.accuracy.goal import Goal
from workbench.errors import InputError, LoadError, listing, suggest
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.inputs.parsing import parse_list
from workbench.loading.graph_files import as_graph
from workbench.loading.pipeline_file import PipelineFile, StoredPart, is_pipeline, pipeline_output
from workbench.logs import ignoring
from workbench.memory import sparing_memory
from workbench.number_formats import FP32
from workbench.options.build import BuildOptions
from workbench.options.definition import options_of, takes_keywords
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench.options.parts import PartsOptions
from workbench.options.sameness import chosen
from workbench.pipelines.checking import judge_whole
from workbench.pipelines.finding_parts import task_for
from workbench.pipelines.part_conversion import PartConversion
from workbench.pipelines.pipeline import Pipeline, pipeline_of
from workbench.pipelines.plans import Judgement, Task
from workbench.pipelines.recorded.sites import part_name
from workbench.saving.rule import check_outputs
from workbench.session.conversion import ConversionFiles, why_no_engine

_EXPORTING = ("opset", "exporter", "workarounds")  # the other options of an export differ from part to part
_ALL_PARTS = ""


@takes_keywords(PartsOptions)
def convert_parts(
    source: Any,
    folder: StrPath,
    options: PartsOptions,
    *,
    overwrite: bool = False,
    on_update: Callable[[Pipeline], None] | None = None,
    **others: Any,
) -> Pipeline:
    """Find a model's parts, take each to an engine, and check that together they do what the model does.

    One part's failure stops no others, and parts that are up to date are kept.

    Args:
        source: Anything that `load` takes, a pipeline of diffusers or its folder, or any object that holds modules.
        folder: Where to write the parts and pipeline.json.
        overwrite: Replace files that are not from an earlier conversion too.
        on_update: Gets the state of all parts whenever it changes.
        options: See `PartsOptions`.
        **others: The options of `load` and of `build`, and ``opset``, ``exporter`` and ``workarounds``.
    """
    conversion = _Conversion(as_path(folder), options, others, overwrite, on_update)
    task = task_for(source, options, chosen(LoadOptions, others))
    conversion.check_names(task)
    if conversion.had_more_parts(task):
        task = task.with_more_parts() or task
    with sparing_memory():
        state = conversion.convert_all(task)
        if any(_is_the_models_fault(part) for part in state.parts) and (other := task.with_more_parts()):
            task, state = other, conversion.convert_all(other)
        return conversion.finish(task, state)


class _Conversion:
    """The checked options of one call, and the file as it grows."""

    def __init__(
        self,
        folder: Path,
        options: PartsOptions,
        others: Mapping[str, Any],
        overwrite: bool,
        on_update: Callable[[Pipeline], None] | None,
    ) -> None:
        _check_other_options(others)
        self._building = chosen(BuildOptions, others)
        BuildOptions(**self._building)  # mistakes show before the slow work
        Goal(options.tolerance or 0)
        self._repairing = chosen(ExportOptions, others) | {"allow_narrowing": options.allow_narrowing}
        self._precisions = _read_precisions(options.precision)
        self._folder, self._tolerance, self._overwrite = folder, options.tolerance, overwrite
        self._on_update = on_update
        check_outputs([pipeline_output(folder)], overwrite=overwrite)

    def check_names(self, task: Task) -> None:
        """Refuse a precision for a part that there isn't."""
        names = [plan.name for plan in task.plans]
        for name in self._precisions.keys() - {_ALL_PARTS, *names}:
            raise InputError(f"precision names {name!r}, which is no part. {suggest(name, names)}", code="unknown-name")

    def had_more_parts(self, task: Task) -> bool:
        """Return whether the last conversion of this model found that it needs its other form."""
        old = self._earlier()
        return old is not None and old.model == task.name and len(old.parts) > len(task.plans)

    def convert_all(self, task: Task) -> PipelineFile:
        """Convert each part. The file is written after each that has changed, so an interruption loses no other."""
        old = self._earlier()
        earlier = {part.name: part for part in (*old.left_over, *old.parts)} if old else {}
        parts = tuple(earlier.pop(plan.name, StoredPart(name=plan.name)) for plan in task.plans)
        left_over = tuple(part for part in earlier.values() if self._graph_file(part).is_file())
        stored = PipelineFile(
            model=task.name, parts=parts, generation=task.generation, calls=task.calls, left_over=left_over
        )
        shown = stored.model_copy(update={"parts": tuple(StoredPart(name=part.name) for part in parts)})
        for index, (plan, before) in enumerate(zip(task.plans, parts, strict=True)):
            self._publish(task, shown.with_part(StoredPart(name=plan.name, status="converting")))
            precision = self._precisions.get(plan.name) or self._precisions.get(_ALL_PARTS, FP32.short)
            settings = precision, self._tolerance, self._repairing, self._building, self._overwrite
            with jobs.stage(f"Converting {plan.name}", index, len(parts)):
                after = PartConversion(plan, self._folder, *settings).run(before, partial(self._note, stored))
            gc.collect()  # an export leaves its weights in cycles
            stored, shown = stored.with_part(after), shown.with_part(after)
            if after.status != "up to date":
                stored.write(self._folder, overwrite=self._overwrite)
        self._publish(task, shown)
        return stored

    def finish(self, task: Task, state: PipelineFile) -> Pipeline:
        """Judge the whole, and write the file."""
        with jobs.stage("Checking the parts together", 0, 1):
            verdict, reason, findings = self._judgement(task, state.parts)
        if no_engine := why_no_engine(self._building):
            findings += (Finding("build", f"No engines were built. {no_engine}", code="no-tensorrt"),)
        if state.left_over:
            message = (
                f"The files of {listing(part.name for part in state.left_over)} are left from an earlier conversion."
            )
            findings += (Finding("build", message, code="stale-engine"),)
        findings += tuple(finding for finding in task.findings if finding.code != "weights-loaded")
        state = state.model_copy(update={"verdict": verdict, "reason": reason, "findings": findings})
        state.write(self._folder, overwrite=self._overwrite)
        return self._publish(task, state)

    def _judgement(self, task: Task, parts: Sequence[StoredPart]) -> Judgement:
        lacking = [part.name for part in parts if not part.has_graph]
        if lacking:
            return Judgement("inconclusive", f"There is no graph of {listing(lacking)}, so the whole was not run.")
        graphs = {part.name: as_graph(self._graph_file(part), "convert_parts") for part in parts}
        judgement = judge_whole(task, graphs, self._tolerance)
        wrong = next((part for part in parts if part.verdict == "mismatch"), None)
        if wrong and judgement.verdict != "mismatch":
            reason = f"The part {wrong.name} differs by itself: {wrong.reason} The whole run doesn't show that."
            return Judgement("mismatch", reason, judgement.findings)
        return judgement

    def _note(self, state: PipelineFile, part: StoredPart) -> None:
        state.with_part(part).write(self._folder, overwrite=self._overwrite)

    def _graph_file(self, part: StoredPart) -> Path:
        return ConversionFiles.of(self._folder, part.name).graph

    def _earlier(self) -> PipelineFile | None:
        with ignoring(LoadError, outcome="The earlier pipeline.json can't be read, so all parts are made again."):
            return PipelineFile.read(self._folder) if is_pipeline(self._folder) else None
        return None

    def _publish(self, task: Task, state: PipelineFile) -> Pipeline:
        pipeline = pipeline_of(self._folder, state, {plan.name: plan for plan in task.plans})
        if self._on_update:
            self._on_update(pipeline)
        return pipeline


def _is_the_models_fault(part: StoredPart) -> bool:
    is_other = any(finding.code in ("would-overwrite", "write-failed", "out-of-memory") for finding in part.findings)
    return part.status in ("failed", "blocked") and not is_other


def _check_other_options(given: Mapping[str, Any]) -> None:
    known = [*options_of(PartsOptions), *options_of(LoadOptions), *options_of(BuildOptions), *_EXPORTING]
    for name in given:
        if name == "shapes" or (name in options_of(ExportOptions) and name not in _EXPORTING):
            raise InputError(f"{name} can't apply to parts, since each works out its own.", code="inapplicable-option")
        if name not in known:
            raise InputError(f"There is no option {name!r}. {suggest(name, known)}", code="unknown-name")


def _read_precisions(given: Mapping[str, str] | str | None) -> dict[str, str]:
    """Return the precision of each part that is named, and that of all others."""
    if not isinstance(given, Mapping):
        entries = (entry.replace(":", "=").rpartition("=") for entry in parse_list(str(given or "")))
        given = {part: precision for part, _, precision in entries}
    try:
        return {part_name(str(part)): read_precision(str(precision).strip()) for part, precision in given.items()}
    except ValueError as error:
        raise InputError(
            f"precision can't be {listing(map(str, given.values()))}: {error}.", code="bad-option"
        ) from error
