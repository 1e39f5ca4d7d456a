"""``workbench compare``: check that two models compute the same, and find the layer where they don't."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import flags
from workbench.cli.exit_status import STATUS_OF_VERDICT
from workbench.cli.output import Outcome
from workbench.display import text_table
from workbench.files import as_path
from workbench.options.load import LoadOptions

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison

_BOUND = "NUMBER|OUTPUT=NUMBER"


@flags.with_flags(LoadOptions)
def compare(
    context: typer.Context,
    reference: Annotated[
        str, typer.Argument(help="A model, an ONNX file, an engine, or a .npz file of saved outputs.")
    ],
    candidate: Annotated[str, typer.Argument(help="The model to check, of any of the same kinds.")],
    inputs: flags.Inputs = None,
    layers: Annotated[bool, typer.Option("--layers", help="Find the node where an error begins.")] = False,
    tolerance: Annotated[list[str] | None, typer.Option(metavar=_BOUND, help="The relative bound.")] = None,
    atol: Annotated[list[str] | None, typer.Option(metavar=_BOUND, help="An absolute bound on top.")] = None,
    metric: flags.Metric = None,
    provider: Annotated[str | None, typer.Option(help="Run the candidate with this ONNX Runtime provider.")] = None,
    latency: Annotated[bool, typer.Option("--latency", help="Time both sides.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the figures: of the layers with --layers.")] = None,
    reproducer: Annotated[Path | None, typer.Option(help="Cut the first divergence out into this folder.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Run two models on the same inputs. Exits with 0 for a match, 1 for a mismatch, 3 if inconclusive."""
    outcome = Outcome(as_json, verdict=None)

    def work() -> int:
        import workbench as wb
        from workbench.comparison.tables import output_table
        from workbench.engines.layers import layer_table

        _check_files(report, csv, reproducer, overwrite)
        bounds = {"tolerance": "\n".join(tolerance or ()), "atol": "\n".join(atol or ())}
        first, second = flags.runnable([reference, candidate], flags.given(context, LoadOptions))
        if provider:
            second = wb.runners.OnnxRuntime(second, provider=provider)
        result = wb.compare(
            first, second, inputs=inputs or None, layers=layers or bool(reproducer), metric=metric, **bounds
        )
        outcome.verdict(result)
        table = text_table("", *output_table(result.outputs)) if result.outputs else "No output was compared."
        outcome.say(table, **_json_fields(result))
        if result.engine_layers:
            outcome.say(text_table("", *layer_table(result.engine_layers)))
        _write_files(result, outcome, report, csv, reproducer, overwrite)
        if latency:
            timed = wb.latency(first, second, inputs=inputs or None)
            outcome.say(repr(timed), latency=[timing._asdict() for timing in timed.timings])
        return STATUS_OF_VERDICT[result.verdict]

    outcome.run(work)


def _json_fields(result: Comparison) -> dict[str, Any]:
    """Return what ``--json`` says about a comparison: everything but the arrays."""
    from workbench.comparison.tables import layer_row, output_row

    fields = {name: getattr(result, name) for name in ("verdict", "reason", "reference", "candidate", "trials")}
    fields["outputs"] = [output_row(output) for output in result.outputs]
    fields["first_divergence"] = layer_row(result.first_divergence) if result.first_divergence else None
    fields["layers"] = [layer_row(layer) for layer in result.layers]
    if result.metric:
        fields["metric"] = dataclasses.asdict(result.metric)
    if result.ms is not None:
        fields |= {"ms": result.ms, "engine_layers": list(map(dataclasses.asdict, result.engine_layers))}
    return fields


def _check_files(report: Path | None, csv: Path | None, reproducer: Path | None, overwrite: bool) -> None:
    """Refuse the names of other files before the slow work."""
    from workbench.comparison.layers.reproducer import reproducer_outputs
    from workbench.reports.report_file import report_output
    from workbench.saving.csv_files import csv_output
    from workbench.saving.rule import check_outputs

    outputs = reproducer_outputs(as_path(reproducer)) if reproducer else []
    if report:
        outputs.append(report_output(as_path(report)))
    if csv:
        outputs.append(csv_output(as_path(csv)))
    check_outputs(outputs, overwrite=overwrite)


def _write_files(
    result: Comparison,
    outcome: Outcome,
    report: Path | None,
    csv: Path | None,
    reproducer: Path | None,
    overwrite: bool,
) -> None:
    if report:
        from workbench.reports.html_report import save_report

        outcome.say(f"Wrote    {save_report(result, report, overwrite=overwrite)}", report=report)
    if csv:
        outcome.say(f"Wrote    {result.save_csv(csv, layers=bool(result.layers), overwrite=overwrite)}", csv=csv)
    if reproducer and result.first_divergence:
        outcome.say(f"Wrote    {result.save_reproducer(reproducer, overwrite=overwrite)}", reproducer=reproducer)
    elif reproducer:
        outcome.skipped(["No layer diverges, so there is no reproducer."])
