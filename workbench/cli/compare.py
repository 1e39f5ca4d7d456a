"""``workbench compare``: do two things compute the same, and if not, from which layer on?"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import flags
from workbench.cli.output import STATUS_OF_VERDICT, Outcome
from workbench.display import text_table
from workbench.errors import InputError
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
    candidate: Annotated[str, typer.Argument(help="The one in question.")],
    inputs: flags.Inputs = None,
    layers: Annotated[bool, typer.Option("--layers", help="Find the node where an error begins.")] = False,
    tolerance: Annotated[list[str] | None, typer.Option(metavar=_BOUND, help="The relative bound.")] = None,
    atol: Annotated[list[str] | None, typer.Option(metavar=_BOUND, help="An absolute bound on top.")] = None,
    provider: Annotated[str | None, typer.Option(help="Run the candidate with this ONNX Runtime provider.")] = None,
    latency: Annotated[bool, typer.Option("--latency", help="Time both sides.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the figures: of the layers with --layers.")] = None,
    reproducer: Annotated[Path | None, typer.Option(help="Cut the first divergence out into this folder.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Run two models on the same inputs. Exits with 0 for a match, 1 for a mismatch, 3 if inconclusive."""
    outcome = Outcome(as_json, verdict=None)

    def work() -> int:
        import workbench as wb

        bounds = {"tolerance": "\n".join(tolerance or ()), "atol": "\n".join(atol or ())}
        first, second = _subjects([reference, candidate], flags.given(context, LoadOptions))
        if provider:
            try:
                second = wb.runners.OnnxRuntime(second, provider=provider)
            except wb.RunError as error:  # status 1 would read as a mismatch
                raise InputError(*error.findings) from error
        result = wb.compare(first, second, inputs=inputs or None, layers=layers or bool(reproducer), **bounds)
        outcome.verdict(result)
        outcome.say(
            text_table("", *result._table()) if result.outputs else "No output was compared.", **result._facts()
        )
        _write(result, outcome, report, csv, reproducer)
        if latency:
            timed = wb.latency(first, second, inputs=inputs or None)
            outcome.say(repr(timed), latency=[timing._asdict() for timing in timed.timings])
        return STATUS_OF_VERDICT[result.verdict]

    outcome.run(work)


def _subjects(sources: list[str], load_options: dict[str, Any]) -> list[Any]:
    """Give the options of loading to the sides that are PyTorch models, if any is."""
    from workbench.engines.engine import SUFFIXES
    from workbench.loading.load import load

    results = (".npz", *SUFFIXES)
    files = [source for source in sources if source.lower().endswith((*results, ".onnx"))]
    plain = files if len(files) < len(sources) else []
    return [
        source if source.lower().endswith(results) else load(source, **{} if source in plain else load_options)
        for source in sources
    ]


def _write(
    result: Comparison, outcome: Outcome, report: Path | None, csv: Path | None, reproducer: Path | None
) -> None:
    if report:
        from workbench.reports.html_report import save_report

        outcome.say(f"Wrote    {save_report(result, report)}", report=report)
    if csv:
        outcome.say(f"Wrote    {result.save_csv(csv, layers=bool(result.layers))}", csv=csv)
    if reproducer and result.first_divergence:
        outcome.say(f"Wrote    {result.save_reproducer(reproducer)}", reproducer=reproducer)
    elif reproducer:
        outcome.skipped(["No layer diverges, so there is no reproducer."])
