"""``workbench lab``: the notebooks, in JupyterLab."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.exit_status import BAD_INPUT
from workbench.files import as_path

_PACKAGE = Path(__file__).parents[1]
# A wheel has the notebooks inside the package, and a checkout beside it.
_NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
_DEFAULT_FOLDER = Path("workbench-notebooks")


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy the notebooks that a folder lacks into it, and return the paths of all of them in order."""
    folder.mkdir(parents=True, exist_ok=True)
    copies = []
    for notebook in _NOTEBOOKS.glob("*.ipynb"):
        copy = folder / notebook.name
        copies.append(copy)
        if not os.path.lexists(copy):
            copy.write_bytes(notebook.read_bytes())
    return sorted(copies)


def lab(
    context: typer.Context,
    folder: Annotated[Path, typer.Option(help="Where your copies of the notebooks live.")] = _DEFAULT_FOLDER,
) -> None:
    """Open the first notebook in JupyterLab. Other options, such as --port=8899, go to JupyterLab."""
    folder = as_path(folder).absolute()
    try:
        first = copy_notebooks(folder)[0]
    except OSError as error:
        typer.echo(f"Can't put the notebooks in {folder}: {error.strerror}. Choose another with --folder.", err=True)
        raise typer.Exit(BAD_INPUT) from error
    typer.echo(f"Your notebooks are in {folder}.")
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    command.append(f"--LabApp.default_url=/lab/tree/{first.name}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most GPU containers
        command.append("--allow-root")
    command += context.args
    if os.name == "nt":
        raise typer.Exit(subprocess.call(command))
    os.execv(sys.executable, command)  # so that Ctrl+C and signals reach JupyterLab itself
