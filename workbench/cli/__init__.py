"""The ``workbench`` command: arguments in, text or JSON out."""

from __future__ import annotations

import typer

from workbench.cli.build import build
from workbench.cli.compare import compare
from workbench.cli.convert import convert
from workbench.cli.doctor import doctor
from workbench.cli.inspect import inspect
from workbench.cli.lab import lab
from workbench.cli.replay import replay

app = typer.Typer(
    help="Take a PyTorch model to a TensorRT engine, with every step checked.",
    epilog="Exit status: 0 good, 1 a mismatch or a blocker, 2 bad usage or input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab)
for command in (convert, doctor, build, compare, inspect, replay):
    app.command()(command)


def main() -> None:
    """Run the command."""
    app()
