"""``workbench doctor``: every blocker in one report."""

from __future__ import annotations

import typer

from workbench.cli import flags
from workbench.cli.exit_status import GOOD, status_of_failure
from workbench.cli.output import Outcome
from workbench.options.build import BuildOptions, BuildSettings
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench.options.outputs import OutputOptions


@flags.with_flags(LoadOptions, ExportOptions, OutputOptions, BuildOptions)
def doctor(context: typer.Context, source: flags.Source, as_json: flags.AsJson = False) -> None:
    """List everything that stops a model from becoming a TensorRT engine. Nothing is changed or written."""
    outcome = Outcome(as_json, source=source, skipped=[])

    def work() -> int:
        from workbench.doctor.diagnose import diagnose
        from workbench.loading.load import load

        settings = flags.given(context, BuildSettings) | flags.given(context, OutputOptions)
        subject = load(source, **flags.given(context, LoadOptions))
        result = diagnose(subject, **flags.given(context, ExportOptions), **settings)
        outcome.say(result.summary)
        outcome.remark(result.findings)
        outcome.skipped(result.skipped)
        if any(finding.remedy for finding in result.findings):
            outcome.say("workbench convert makes these repairs, and checks each.")
        return status_of_failure(result.findings) if result.findings else GOOD

    outcome.run(work)
