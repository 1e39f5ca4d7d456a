"""``workbench doctor``: every blocker in one report."""

from __future__ import annotations

import typer

from workbench.cli import options
from workbench.cli.output import BLOCKED, GOOD, Outcome


@options.with_flags(options.LOAD, options.EXPORT, options.BUILD)
def doctor(context: typer.Context, source: options.Source, as_json: options.AsJson = False) -> None:
    """List all that keeps a model from a TensorRT engine. Nothing is changed or written."""
    outcome = Outcome(as_json, source=source, skipped=[])

    def work() -> int:
        from workbench.doctor.diagnosing import diagnose
        from workbench.loading.load import load

        settings = {name: value for name, value in options.build_options(context.params).items() if name != "rebuild"}
        subject = load(source, **options.given(context.params, options.LOAD))
        result = diagnose(subject, **options.given(context.params, options.EXPORT), **settings)
        outcome.say(result.summary)
        outcome.remark(result.findings)
        outcome.skipped(result.skipped)
        if any(finding.remedy for finding in result.findings):
            outcome.say("workbench convert makes these repairs, and checks each.")
        return BLOCKED if result.findings else GOOD

    outcome.run(work)
