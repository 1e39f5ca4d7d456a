"""``workbench bundle``: a kit for a machine with a GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import flags
from workbench.cli.exit_status import GOOD
from workbench.cli.output import Outcome
from workbench.errors import listing
from workbench.files import as_path
from workbench.options.build import EngineSettings
from workbench.options.load import LoadOptions


@flags.with_flags(EngineSettings, LoadOptions)
def bundle(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="The folder that convert wrote, or an ONNX file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the kit.")],
    inputs: flags.Inputs = None,
    reference: Annotated[str | None, typer.Option(help="A model that computes the expected outputs.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Write a kit, whose check.py builds, runs, compares and times the graph on a machine with a GPU."""
    outcome = Outcome(as_json, source=source, kit=None)

    def work() -> int:
        from workbench.kits.bundle import write_kits

        model = reference and flags.runnable([reference], flags.given(context, LoadOptions))[0]
        settings, folder = flags.given(context, EngineSettings), as_path(output)
        kits = write_kits(source, folder, inputs or None, model, settings, overwrite=overwrite)
        for kit, (plan, expected) in kits.items():
            trials = [run.label for run in expected.runs]
            outcome.say(f"Wrote    {kit}", kit=folder, kits=list(kits), shapes=plan.profiles)
            outcome.say(f"Expects  the outputs of {expected.index.label}", reference=expected.index.label)
            outcome.say(f"         on {listing(trials, 30, '; ')}", trials=trials)
            outcome.remark(plan.findings)
            if expected.doubt:
                outcome.say(f"Doubt    {expected.doubt} Give real --inputs.", doubt=expected.doubt)
        which = "it" if len(kits) == 1 else "each"
        outcome.say(f"Copy {which} to a machine with a GPU, run `python check.py` there, and bring back result.npz.")
        return GOOD

    outcome.run(work)
