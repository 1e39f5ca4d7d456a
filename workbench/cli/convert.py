"""``workbench convert``: the whole trip in one command."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import options, precision
from workbench.cli.output import GOOD, STATUS_OF_VERDICT, Outcome
from workbench.display import count
from workbench.engines.installation import why_no_tensorrt

if TYPE_CHECKING:
    from workbench.comparison.results import Comparison
    from workbench.session.session import Session


@options.with_flags(options.LOAD, options.EXPORT, options.BUILD)
def convert(
    context: typer.Context,
    source: options.Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for model.onnx and model.engine.")],
    keep_paths: Annotated[bool, typer.Option("--keep-paths", help="Keep source folders in the ONNX file.")] = False,
    fp16: Annotated[bool, typer.Option("--fp16", help="Convert to fp16, but for the nodes that need fp32.")] = False,
    bf16: Annotated[bool, typer.Option("--bf16", help="The same with bfloat16.")] = False,
    inputs: options.Inputs = None,
    tolerance: Annotated[float | None, typer.Option(help="The relative L2 error allowed. By default 1e-2.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="Nodes to keep in fp32, as in op:Softmax. Repeatable.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Export a model to ONNX, check it against PyTorch, and build a TensorRT engine."""
    outcome = Outcome(as_json, source=source, verdict=None, onnx=None, engine=None)

    def work() -> int:
        from workbench.engines.settings import Settings
        from workbench.session.session import Session

        halving = precision.Halving.asked_for(fp16, bf16, inputs, tolerance, keep)
        building = options.build_options(context.params)
        Settings.read(**{name: value for name, value in building.items() if name != "rebuild"})  # before slow work
        session = Session(source, **options.given(context.params, options.LOAD))
        if session.model:
            outcome.say(f"Loaded   {session.model._summary()}")
            outcome.remark(session.model.findings)
        if (export_options := options.given(context.params, options.EXPORT)) or session.model:
            session.export(**export_options)
        outcome.remark(session.graph.findings if halving else ())
        comparison = halving.convert(session, outcome) if halving else session.compare() if session.model else None
        return _write(session, comparison, output.expanduser(), keep_paths, building, outcome)

    outcome.run(lambda: _telling_of_old_files(work, output.expanduser(), outcome))


def _telling_of_old_files(work: Callable[[], int], folder: Path, outcome: Outcome) -> int:
    try:
        return work()
    finally:
        files = {"onnx": folder / "model.onnx", "engine": folder / "model.engine"}
        if old := [str(file) for fact, file in files.items() if not outcome.facts[fact] and file.is_file()]:
            outcome.say(f"Stale    {' and '.join(old)}: left by an earlier run", stale=old)


def _write(
    session: Session,
    comparison: Comparison | None,
    folder: Path,
    keep_paths: bool,
    building: dict[str, Any],
    outcome: Outcome,
) -> int:
    path = session.graph.save(folder / "model.onnx", keep_paths=keep_paths)
    outcome.say(f"Wrote    {path} ({count(len(session.graph.nodes), 'node')})", onnx=path)
    outcome.remark(session.graph.findings)
    recipe = session.recipe.save(folder / "recipe.json")
    outcome.say(f"Wrote    {recipe}", recipe=recipe)
    if comparison:
        outcome.verdict(comparison)
    try:
        _build(session, folder, building, outcome)
    finally:
        report = session.save_report(folder / "report.html", comparison=comparison)
        outcome.say(f"Wrote    {report}", report=report)
    return STATUS_OF_VERDICT[comparison.verdict] if comparison else GOOD


def _build(session: Session, folder: Path, building: dict[str, Any], outcome: Outcome) -> None:
    if reason := why_no_tensorrt():
        outcome.say(f"Skipped  {reason}", skipped=reason)
    else:
        engine = session.build(folder / "model.engine", **building)
        outcome.say(f"Engine   {engine}", engine=engine.path, builder=engine.builder, engine_was_run=False)
        outcome.remark(engine.findings)
