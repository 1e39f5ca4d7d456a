"""``workbench replay``: apply a recipe's steps to another model."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import flags
from workbench.cli.exit_status import BLOCKED, GOOD, STATUS_OF_VERDICT
from workbench.cli.output import Outcome
from workbench.display import count
from workbench.files import as_path
from workbench.options.load import LoadOptions


@flags.with_flags(LoadOptions)
def replay(
    context: typer.Context,
    recipe: Annotated[Path, typer.Argument(help="A recipe.json.")],
    source: flags.Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    allow_mismatch: Annotated[
        bool, typer.Option("--allow-mismatch", help="Write the file although the edits change its results.")
    ] = False,
    inputs: flags.Inputs = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Apply a recipe's edits to an ONNX file or to a fresh export, check the result, and save it."""
    outcome = Outcome(as_json, source=source, verdict=None, onnx=None)

    def work() -> int:
        from workbench.graphs.io.onnx_outputs import onnx_outputs
        from workbench.recipes.recipe import Recipe
        from workbench.saving.rule import check_outputs
        from workbench.session.session import Session

        check_outputs(onnx_outputs(as_path(output), has_weights_file=False), overwrite=overwrite)  # before slow work
        steps = Recipe.open(recipe, trust=context.params["trust"])
        session = Session(source, **flags.given(context, LoadOptions))
        result = session.replay(steps)
        if inputs:
            result = session.compare(inputs=inputs)
        outcome.facts["steps"] = [str(step) for step in session.history[1:]]
        for number, step in enumerate(session.history[1:], 1):
            outcome.say(f"Step {number:<4}{step}")
            outcome.remark(step.graph.findings)
        outcome.verdict(result)
        if result.verdict == "mismatch" and not allow_mismatch:
            outcome.say("Nothing was written. If the edits are meant to change the results, add --allow-mismatch.")
            return BLOCKED
        path = session.graph.save(output, overwrite=overwrite)
        outcome.say(f"Wrote    {path} ({count(len(session.graph.nodes), 'node')})", onnx=path)
        if result.verdict == "mismatch":  # which the user allowed
            return GOOD
        return STATUS_OF_VERDICT[result.verdict]

    outcome.run(work)
