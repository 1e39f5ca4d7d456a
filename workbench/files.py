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

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of ``path`` if the block ends well and vanishes if not."""
    scratch = path.parent / f".{uuid.uuid4().hex[:12]}.partial"
    try:
        if path == Path():
            raise InputError("Give the name of a file.", code="bad-output-path")
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file.", code="bad-output-path")
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        yield scratch
        with contextlib.suppress(OSError):  # there may be no old file
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        reason = f"{path.parent} is a file" if path.parent.is_file() else error.strerror
        raise InputError(f"Can't write {path}: {reason}.", code="write-failed") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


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
        csv.writer(file).writerows([*map(list, rows[:1]), *(map(_inert, row.values()) for row in rows)])
    return path


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
