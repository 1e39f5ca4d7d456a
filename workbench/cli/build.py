"""``workbench build``: engines for a file or a folder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import flags
from workbench.cli.output import BLOCKED, GOOD, INCONCLUSIVE, Outcome, finding_as_data
from workbench.options.build import BuildOptions

if TYPE_CHECKING:
    from workbench.batch.folder_build import FolderBuild, ModelBuild


@flags.with_flags(BuildOptions)
def build(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(help="A folder of ONNX files, or one file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the engines, or one .engine file.")],
    config: Annotated[Path | None, typer.Option(help="A TOML file of defaults, and of rules by model.")] = None,
    precision: Annotated[str | None, typer.Option(help="fp32, fp16 or bf16.")] = None,
    keep_fp32: Annotated[list[str] | None, typer.Option(help="Operators or nodes that stay fp32. Repeatable.")] = None,
    trust: flags.Trust = False,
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
        result = build_folder(source, output, config=config, trust=trust, on_update=print_news, **chosen)
        outcome.say(result.summary, models=list(map(_as_data, result.models)))
        if any(model.status == "failed" or model.verdict == "mismatch" for model in result.models):
            return BLOCKED
        return INCONCLUSIVE if any(model.verdict == "inconclusive" for model in result.models) else GOOD

    outcome.run(work)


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
        "command": engine.command if engine else None,
        "findings": list(map(finding_as_data, model.findings)),
    }
