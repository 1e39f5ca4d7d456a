"""``workbench build``: engines for a file or a folder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import flags
from workbench.cli.exit_status import BAD_INPUT, BLOCKED, GOOD, INCONCLUSIVE, status_of_failure
from workbench.cli.output import Outcome, finding_as_data
from workbench.options.build import BuildOptions

if TYPE_CHECKING:
    from workbench.batch.folder_build import FolderBuild, ModelBuild


@flags.with_flags(BuildOptions)
def build(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(help="A folder of ONNX files, or one file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the engines, or one .engine file.")],
    config: Annotated[Path | None, typer.Option(help="A TOML file of defaults, and of rules by model.")] = None,
    precision: Annotated[str | None, typer.Option(help="fp32, fp16, bf16, int8, fp8 or int4.")] = None,
    keep_fp32: Annotated[list[str] | None, typer.Option(help="Operators or nodes that stay fp32. Repeatable.")] = None,
    trust: flags.Trust = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Build TensorRT engines. Those that are up to date stay, and one failure doesn't stop the rest."""
    outcome = Outcome(as_json, source=source, models=[])
    printed: set[Path] = set()

    def print_news(state: FolderBuild) -> None:
        findings_so_far = len(outcome.facts["findings"])
        outcome.remark(state.findings[findings_so_far:])
        for model in state.models:
            if model.status in ("waiting", "building") or model.source in printed:
                continue
            printed.add(model.source)
            outcome.say(str(model))
            outcome.show(model.findings)
            if model.engine and len(state.models) == 1:
                outcome.say(f"  The same build: {model.engine.command}")

    def work() -> int:
        from workbench.batch.build_folder import build_folder

        chosen = flags.given(context, BuildOptions)
        if precision is not None:
            chosen["precision"] = precision
        if keep_fp32:
            chosen["keep_fp32"] = "\n".join(keep_fp32)
        result = build_folder(
            source, output, config=config, trust=trust, overwrite=overwrite, on_update=print_news, **chosen
        )
        outcome.say(result.summary, models=list(map(_as_data, result.models)))
        failed = [model for model in result.models if model.status == "failed"]
        if failed:
            outcome.facts["error"] = "\n".join(f"{model.name}: {model.findings[0]}" for model in failed)
            outcome.facts["findings"] += [finding_as_data(model.findings[0]) for model in failed]
        return _status(result)

    outcome.run(work)


def _status(result: FolderBuild) -> int:
    tried = [model for model in result.models if model.status != "skipped"]
    causes = [model.findings[0] for model in tried if model.status == "failed"]
    if causes:
        # Among models that can be read, one that can't is just a model without an engine.
        is_all_bad_input = sum(cause.stage in ("load", "input") for cause in causes) == len(tried)
        return BAD_INPUT if is_all_bad_input else status_of_failure(causes)
    verdicts = {model.verdict for model in tried}
    if "mismatch" in verdicts:
        return BLOCKED
    return INCONCLUSIVE if "inconclusive" in verdicts else GOOD


def _as_data(model: ModelBuild) -> dict[str, Any]:
    engine = model.engine
    return {
        "name": model.name,
        "source": model.source,
        "status": model.status,
        "verdict": model.verdict,
        "seconds": model.seconds,
        "engine": engine.path if engine else None,
        "builder": engine.builder if engine else None,
        "gpus": engine.gpus if engine else None,
        "command": engine.command if engine else None,
        "findings": list(map(finding_as_data, model.findings)),
    }
