"""``workbench convert``: the whole workflow in one command."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import flags, parts, precision
from workbench.cli.exit_status import GOOD, STATUS_OF_VERDICT, status_of_failure
from workbench.cli.output import Outcome, finding_as_data, quoting_findings
from workbench.display import count, model_summary
from workbench.files import as_path
from workbench.options.build import BuildOptions, BuildSettings
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench.options.outputs import OutputOptions
from workbench.options.parts import PartsChoice

if TYPE_CHECKING:
    from workbench.doctor.results import Repair
    from workbench.session.session import Session

_TOLERANCE_HELP = (
    "The relative L2 error allowed: by default 0.01 for half precision, 0.05 for int8 and FP8, and 0.15 for int4. "
    "With --metric, the drop allowed."
)
_PARTS_HELP = "Convert a language model, an encoder-decoder or a pipeline as several graphs, and check them together."
_NARROWING_HELP = (
    "Allow repairs after which the model accepts fewer inputs: those that give a dynamic axis one size, or turn a "
    "value that depends on the inputs into a constant."
)


@flags.with_flags(LoadOptions, ExportOptions, OutputOptions, BuildOptions, PartsChoice)
def convert(
    context: typer.Context,
    source: flags.Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for model.onnx and model.engine.")],
    in_parts: Annotated[bool, typer.Option("--parts", help=_PARTS_HELP)] = False,
    keep_paths: Annotated[bool, typer.Option("--keep-paths", help="Keep source folders in the ONNX file.")] = False,
    fp16: Annotated[bool, typer.Option("--fp16", help="Convert to fp16, except for nodes that need fp32.")] = False,
    bf16: Annotated[bool, typer.Option("--bf16", help="The same with bfloat16.")] = False,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize to int8, with scales from the --inputs.")] = False,
    fp8: Annotated[bool, typer.Option("--fp8", help="The same with FP8.")] = False,
    int4: Annotated[bool, typer.Option("--int4", help="Quantize only the weights, to int4.")] = False,
    tolerance: Annotated[float | None, typer.Option(help=_TOLERANCE_HELP)] = None,
    metric: flags.Metric = None,
    keep: Annotated[list[str] | None, typer.Option(help="Nodes to keep in fp32, as in op:Softmax. Repeatable.")] = None,
    allow_narrowing: Annotated[bool, typer.Option("--allow-narrowing", help=_NARROWING_HELP)] = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Export a model, repair it, check it against the original, and build a TensorRT engine."""
    folder = as_path(output)
    formats = {"fp16": fp16, "bf16": bf16, "int8": int8, "fp8": fp8, "int4": int4}
    if in_parts or flags.given(context, PartsChoice):
        parts.convert_in_parts(context, source, folder, [name for name, is_set in formats.items() if is_set])
    outcome = Outcome(as_json, source=source, verdict=None, onnx=None, engine=None, applied=[], skipped=[])

    def work() -> int:
        from workbench.saving.rule import check_outputs
        from workbench.session.conversion import ConversionFiles, convert_outputs, why_no_engine, write_conversion
        from workbench.session.session import Session

        exporting = flags.given(context, ExportOptions)
        inputs = exporting.get("inputs")
        lower_precision = precision.PrecisionFlags.asked_for(formats, inputs, tolerance, metric, keep)
        settings = flags.given(context, BuildSettings)
        BuildSettings(**settings)  # a mistake shows before the slow work
        outputs = flags.given(context, OutputOptions)
        OutputOptions(**outputs)
        files = ConversionFiles.of(folder)
        check_outputs(convert_outputs(files, source), overwrite=overwrite)
        session = Session(source, **flags.given(context, LoadOptions))
        outcome.say(f"Loaded   {model_summary(session.model) if session.model else session.graph.name}")
        outcome.remark((session.model or session.graph).findings)
        outcome.remark(parts.advice_for(session.model))
        if not session.model:
            exporting.pop("inputs", None)  # they still serve the comparison below
        repair = session.repair(allow_narrowing=allow_narrowing, **exporting, **outputs, **settings)
        _report_repair(repair, session, outcome)
        if repair.graph is None:
            return status_of_failure(repair.remaining)
        status = GOOD
        has_original = session.model or repair.applied  # an unchanged ONNX file has nothing to be compared with
        comparison = None
        if has_original:
            comparison = session.compare(inputs=inputs) if inputs and not session.model else session.compare()
        if lower_precision:
            status, comparison = lower_precision.convert(session, outcome)
        if comparison:
            outcome.verdict(comparison)
        building = None if repair.remaining else flags.given(context, BuildOptions)
        if building is not None:
            outcome.skipped(filter(None, [why_no_engine(building)]))
        build_error = write_conversion(
            session, files, source, comparison, building, keep_paths=keep_paths, overwrite=overwrite
        )
        _report_files(session, folder, outcome)
        if build_error:
            raise build_error
        if repair.remaining:
            return status_of_failure(repair.remaining)
        if status == GOOD and comparison:
            return STATUS_OF_VERDICT[comparison.verdict]
        return status

    def work_with_one_build() -> int:
        from workbench.engines.kept_build import keeping_trial_builds

        if any(formats.values()):  # the graph that the doctor tries is not the one that is built
            return work()
        is_rebuild = flags.given(context, BuildOptions).get("rebuild")
        with keeping_trial_builds(None if is_rebuild else folder / "model.engine"):
            return work()

    outcome.run(lambda: _reporting_stale_files(work_with_one_build, folder, outcome))


def _reporting_stale_files(work: Callable[[], int], folder: Path, outcome: Outcome) -> int:
    """Do the work. However it ends, name the files in the folder that this run should have replaced and did not."""
    try:
        return work()
    finally:
        files = {"onnx": folder / "model.onnx", "engine": folder / "model.engine"}
        old = [str(file) for fact, file in files.items() if not outcome.facts[fact] and file.is_file()]
        if old and (folder / "recipe.json").is_file():  # without that, no conversion has left them
            outcome.say(f"Stale    {' and '.join(old)}: left by an earlier run", stale=old)


def _report_repair(repair: Repair, session: Session, outcome: Outcome) -> None:
    for fix in repair.applied:
        facts = {
            "title": fix.title,
            "narrows": fix.narrows,
            "cost": fix.cost,
            "verdict": fix.comparison.verdict,
            "findings": list(map(finding_as_data, fix.findings)),
        }
        line = quoting_findings(f"Fixed    {fix}", fix.comparison.findings)
        outcome.say(line, applied=[*outcome.facts["applied"], facts])
    if session.model and session.history:
        outcome.remark(session.history[0].graph.findings)
    if repair.remaining:
        outcome.say(f"Blocked  {count(len(repair.remaining), 'blocker')} left, so no engine is built")
        outcome.remark(repair.remaining)
    outcome.skipped(repair.skipped)


def _report_files(session: Session, folder: Path, outcome: Outcome) -> None:
    onnx, recipe, report = (folder / name for name in ("model.onnx", "recipe.json", "report.html"))
    outcome.say(f"Wrote    {onnx} ({count(len(session.graph.nodes), 'node')})", onnx=onnx)
    outcome.say(f"Wrote    {recipe}", recipe=recipe)
    engine = session.history[-1].engine
    if engine:
        outcome.say(
            f"Engine   {engine}", engine=engine.path, builder=engine.builder, gpus=engine.gpus, engine_was_run=False
        )
        outcome.remark(engine.findings)
    outcome.say(f"Wrote    {report}", report=report)
