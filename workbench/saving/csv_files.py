"""Writing a table as CSV."""

from __future__ import annotations

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.file_kinds import head_of
from workbench.saving.rule import Output, unless
from workbench.saving.transaction import replacing

# How the header of each of our tables begins. Any of them may replace any other.
_HEADERS = (
    b"name,verdict,reason,trial,",
    b"name,counterpart,status,reason,",
    b"name,op,inputs,outputs,type,",
    b"op,inputs,outputs,type,",
    b"kind,M,K,N,count,",
    b"module,type,parameters,FLOPs",
)


def csv_output(path: Path) -> Output:
    """Describe a table that is to be written."""
    return Output(path, unless(lambda file: head_of(file).startswith(_HEADERS), "a table that the workbench wrote"))


def write_csv(path: Path, rows: Sequence[Mapping[str, object]], *, overwrite: bool) -> Path:
    """Write rows that share their keys. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with (
        replacing(csv_output(path), overwrite=overwrite) as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        if rows:
            writer.writerow(rows[0].keys())
        writer.writerows(map(_without_formula, row.values()) for row in rows)
    return path


def _without_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
