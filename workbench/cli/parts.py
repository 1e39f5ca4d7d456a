"""``workbench convert --parts``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from workbench.cli import flags
from workbench.cli.exit_status import STATUS_OF_VERDICT, status_of_failure
from workbench.cli.output import Outcome, finding_as_data, quoting_findings
from workbench.errors import InputError
from workbench.findings import Finding
from workbench.options.build import BuildOptions
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench.options.outputs import OutputOptions
from workbench.options.parts import PartsChoice

if TYPE_CHECKING:
    from workbench.models.model import Model
    from workbench.pipelines.part import Part
    from workbench.pipelines.pipeline import Pipeline

_ONLY_FOR_ONE_GRAPH = ("metric", "keep", "keep_paths")


def convert_in_parts(context: typer.Context, source: str, folder: Path, formats: Sequence[str]) -> NoReturn:
    """Run the command. ``formats`` are the precisions that have a flag of their own."""
    outcome = Outcome(context.params["as_json"], source=source, verdict=None, parts=[], pipeline=None)
    printed: set[str] = set()

    def print_news(state: Pipeline) -> None:
        for part in state.parts:
            if part.status in ("waiting", "converting"):
                printed.discard(part.name)
            elif part.name not in printed:
                printed.add(part.name)
                outcome.say(f"Part     {part}")
                outcome.show(part.findings)
                if part.engine:
                    outcome.say(f"Engine   {part.engine.path}: not run here; for {part.engine.gpus}")

    def work() -> int:
        from workbench.loading.pipeline_file import FILE_NAME
        from workbench.pipelines.convert import convert_parts

        result = convert_parts(source, folder, on_update=print_news, **_keywords(context, formats))
        outcome.say(f"Wrote    {folder / FILE_NAME}", pipeline=folder / FILE_NAME, parts=list(map(_data, result.parts)))
        line = quoting_findings(f"Verdict  {result.verdict}: {result.reason}", result.findings)
        outcome.say(line, verdict=result.verdict, reason=result.reason, engine_was_run=False)
        outcome.remark(result.findings)
        causes = [part.findings[0] for part in result.parts if part.status in ("failed", "blocked")]
        if causes:
            outcome.record_error(causes)
        return status_of_failure(causes) if causes else STATUS_OF_VERDICT[result.verdict]

    outcome.run(work)


def advice_for(model: Model | None) -> list[Finding]:
    """Point out that one graph of a model that generates can't do that."""
    if not (model and model.method == "forward" and getattr(model.module, "can_generate", bool)()):
        return []
    fix = "Add --parts for graphs that can generate."
    return [Finding("load", "This model generates, and one graph is only a step of that.", fix=fix, code="has-parts")]


def _keywords(context: typer.Context, formats: Sequence[str]) -> dict[str, Any]:
    given = context.params
    for name in (*filter(given.get, _ONLY_FOR_ONE_GRAPH), *flags.given(context, OutputOptions)):
        raise InputError(f"--{name.replace('_', '-')} can't be used with --parts.", code="inapplicable-option")
    if not given["in_parts"]:
        raise InputError("--part, --call, --precision and --max-context go with --parts.", code="inapplicable-option")
    if len(formats) > 1:
        raise InputError("Choose one precision for all parts, and others with --precision.", code="bad-option")
    keywords = {name: given[name] for name in ("tolerance", "allow_narrowing", "overwrite")}
    for options in (LoadOptions, ExportOptions, BuildOptions, PartsChoice):
        keywords |= flags.given(context, options)
    if "inputs" in keywords:
        keywords["inputs"] = list(map(Path, keywords["inputs"]))
    return keywords | {"precision": "\n".join([*formats, keywords.get("precision", "")])}


def _data(part: Part) -> dict[str, Any]:
    facts = {name: getattr(part, name) for name in ("name", "status", "precision", "verdict", "reason")}
    engine = part.engine.path if part.engine else None
    return facts | {"onnx": part.path, "engine": engine, "findings": list(map(finding_as_data, part.findings))}
