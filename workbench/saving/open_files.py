"""Files that this process keeps open. Windows refuses to replace such a file, so its holder lets go of it first."""

from __future__ import annotations

import os
import weakref
from pathlib import Path
from typing import Protocol

OPEN_FILES_STAY = os.name == "nt"


class Holder(Protocol):
    """Something that keeps a file open."""

    def let_go_of(self, path: Path) -> None:
        """If that is the open file, go on with a private copy of it."""


holders: weakref.WeakSet[Holder] = weakref.WeakSet()


def free_for_replacing(path: Path) -> None:
    """Make sure that nothing in this process keeps a file from being replaced."""
    if OPEN_FILES_STAY and path.exists():
        for holder in list(holders):
            holder.let_go_of(path)
