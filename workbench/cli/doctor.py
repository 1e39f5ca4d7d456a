"""``workbench doctor``: every blocker in one report."""

from __future__ import annotations

import typer

from workbench.cli import flags
from workbench.cli.output import BLOCKED, GOOD, Outcome


@flags.with_flags(flags.LOAD, flags.EXPORT, flags.BUILD)
def doctor(context: typer.Context, source: flags.Source, as_json: flags.AsJson = False) -> None:
    """List all that keeps a model from a TensorRT engine. Nothing is changed or written."""
    outcome = Outcome(as_json, source=source, skipped=[])

    def work() -> int:
        from workbench.doctor.diagnose import diagnose
        from workbench.loading.load import load

        settings = {name: value for name, value in flags.build_options(context.params).items() if name != "rebuild"}
        subject = load(source, **flags.given(context.params, flags.LOAD))
        result = diagnose(subject, **flags.given(context.params, flags.EXPORT), **settings)
        outcome.say(result.summary)
        outcome.remark(result.findings)
        outcome.skipped(result.skipped)
        if any(finding.remedy for finding in result.findings):
            outcome.say("workbench convert makes these repairs, and checks each.")
        return BLOCKED if result.findings else GOOD

    outcome.run(work)
