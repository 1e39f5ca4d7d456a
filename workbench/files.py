"""Paths as people give them."""

from __future__ import annotations

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def as_path(given: StrPath) -> Path:
    """Make a path, with ``~`` as the home folder. As in a shell, ``~results`` is a plain name if no user has it."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path raises on an unknown user)


def split_section(given: StrPath) -> tuple[Path, str | None]:
    """Read ``FILE`` or ``FILE:SECTION``, as in ``last.ckpt:ema``."""
    text = os.fspath(given).strip()
    file, _, section = text.rpartition(":")
    if file and not as_path(text).exists() and as_path(file).is_file():
        return as_path(file).absolute(), section
    return as_path(text).absolute(), None
