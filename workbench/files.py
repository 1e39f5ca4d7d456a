"""Paths as people give them, and writing files so that a failure leaves the old one as it was."""

from __future__ import annotations

import contextlib
import csv
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from workbench.errors import InputError
from workbench.logs import ignoring

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces ``path`` if the block succeeds, and is deleted if it raises."""
    scratch = path.parent / f".{uuid.uuid4().hex[:12]}.partial"
    try:
        if path == Path():
            raise InputError("Give the name of a file.", code="bad-output-path")
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file.", code="bad-output-path")
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        yield scratch
        with ignoring(OSError, outcome=f"{path} gets the default permissions, and not those of the old file."):
            if path.exists():
                shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        reason = f"{path.parent} is a file" if path.parent.is_file() else error.strerror
        raise InputError(f"Can't write {path}: {reason}.", code="write-failed") from error
    finally:
        with ignoring(OSError, outcome=f"The scratch file {scratch} is left behind, if it was made."):
            scratch.unlink(missing_ok=True)


def split_section(given: StrPath) -> tuple[Path, str | None]:
    """Read ``FILE`` or ``FILE:SECTION``, as in ``last.ckpt:ema``."""
    text = os.fspath(given).strip()
    file, _, section = text.rpartition(":")
    if file and not Path(text).expanduser().exists() and Path(file).expanduser().is_file():
        return Path(file).expanduser().absolute(), section
    return Path(text).expanduser().absolute(), None


def write_csv(path: StrPath, rows: Sequence[Mapping[str, object]]) -> Path:
    """Write rows that share their keys. Text that a spreadsheet would run as a formula gets an apostrophe."""
    path = Path(path).expanduser()
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if rows:
            writer.writerow(rows[0].keys())
        writer.writerows(map(_without_formula, row.values()) for row in rows)
    return path


def _without_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
