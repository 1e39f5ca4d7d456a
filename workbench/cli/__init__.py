"""The ``workbench`` command: arguments in, text or JSON out."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import typer
from typer.core import TyperGroup

from workbench.cli.build import build
from workbench.cli.bundle import bundle
from workbench.cli.compare import compare
from workbench.cli.convert import convert
from workbench.cli.doctor import doctor
from workbench.cli.env import env
from workbench.cli.exit_status import BAD_INPUT, INTERRUPTED
from workbench.cli.inspect import inspect
from workbench.cli.lab import lab
from workbench.cli.output import INTERRUPTION, Outcome, reserve_stdout
from workbench.cli.replay import replay
from workbench.cli.save_outputs import save_outputs
from workbench.finding_codes import Code
from workbench.findings import Finding


class _Commands(TyperGroup):
    """Gives ``--json`` its object for a mistake in the arguments too, which ends a command before it starts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["wants_json"] = _wants_json(args)
        with _usage_errors_as_json(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _usage_errors_as_json(ctx):
            return super().invoke(ctx)


@contextlib.contextmanager
def _usage_errors_as_json(context: typer.Context) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "format_message") and context.meta["wants_json"]:  # their base class differs by Typer version
            outcome = Outcome(as_json=True)
            code: Code = "missing-argument" if type(error).__name__ == "MissingParameter" else "bad-option"
            outcome.record_error([Finding("command", error.format_message(), code=code)])
            outcome.finish(BAD_INPUT)
        raise


def _wants_json(arguments: Sequence[str]) -> bool:
    return "--json" in arguments and "--help" not in arguments and arguments[0] != "lab"


app = typer.Typer(
    cls=_Commands,
    help="Take a PyTorch model to a TensorRT engine, with every step checked.",
    epilog="Exit status: 0 good, 1 a mismatch or a blocker, 2 bad usage, input or too little memory, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab)
for command in (convert, doctor, build, bundle, compare, save_outputs, inspect, replay, env):
    app.command()(command)


def main(*, is_interrupted: bool = False) -> None:
    """Run the command, unless Ctrl-C has been pressed already."""
    wants_json = _wants_json(sys.argv[1:])
    if wants_json:
        reserve_stdout()
    if is_interrupted:
        outcome = Outcome(wants_json)
        outcome.record_error([INTERRUPTION])
        outcome.finish(INTERRUPTED)
        sys.exit(INTERRUPTED)
    app()
