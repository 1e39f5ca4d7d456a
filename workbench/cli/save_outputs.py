"""``workbench save-outputs``: a run in a file, to compare on another machine."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import flags
from workbench.cli.exit_status import GOOD
from workbench.cli.output import Outcome
from workbench.options.load import LoadOptions


@flags.with_flags(LoadOptions)
def save_outputs(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="A model, an ONNX file or an engine.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write.")],
    inputs: flags.Inputs = None,
    layers: Annotated[bool, typer.Option("--layers", help="Write every inner tensor too.")] = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Run a model, and write its inputs and outputs to a file that compare takes."""
    outcome = Outcome(as_json, source=source, outputs=None)

    def work() -> int:
        import workbench as wb

        (subject,) = flags.runnable([source], flags.given(context, LoadOptions))
        path = wb.save_outputs(subject, output, inputs=inputs or None, layers=layers, overwrite=overwrite)
        outcome.say(f"Wrote    {path}: {wb.runners.Saved(path).label.rpartition(', saved in ')[0]}", outputs=path)
        return GOOD

    outcome.run(work)
