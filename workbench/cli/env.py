"""``workbench env``: what this machine can do."""

from __future__ import annotations

from workbench.cli import flags
from workbench.cli.exit_status import GOOD
from workbench.cli.output import Outcome


@flags.with_flags()
def env(as_json: flags.AsJson = False) -> None:
    """Say what this machine can export, build and run, and what to install for the rest."""
    outcome = Outcome(as_json)

    def work() -> int:
        from workbench.machine import environment

        found = environment()
        outcome.facts.update(system=found.system, gpu=found.gpu, abilities=[item._asdict() for item in found.abilities])
        for line in repr(found).split("\n"):
            outcome.say(line)
        return GOOD

    outcome.run(work)
