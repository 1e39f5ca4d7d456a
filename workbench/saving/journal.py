"""The list of renames that ends a save of several files, and the clearing up after a save that was killed.

Only one file can be renamed at a time. So a save first writes all its files under hidden names, and then a journal of
the renames. From then on the save counts as done: whoever finds the journal, to read or to write, completes it.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import xxhash

from workbench.errors import WorkbenchError
from workbench.logs import ignoring, log_ignored
from workbench.saving.locks import locked

Result = TypeVar("Result")

_HIDDEN_FILE = re.compile(r"\.([0-9a-f]{12})(\.\w+)?\.partial")
_SAMPLE_BYTES = 65536
_MOST_READS = 10


class Move(NamedTuple):
    """The rename of a ``scratch`` file to its ``target``, which is made only if that still has the ``old`` content."""

    scratch: str
    target: str
    old: str | None


@dataclass(frozen=True)
class HiddenFiles:
    """The files of one save that are not in their places yet. All are in one ``folder``, and share a ``key``."""

    folder: Path
    key: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def lock(self) -> Path:
        """The file that is locked for as long as the save goes on."""
        return self.folder / f".{self.key}.partial"

    @property
    def journal(self) -> Path:
        """The list of renames."""
        return self.folder / f".{self.key}.journal.partial"

    def scratch(self, number: int) -> Path:
        """Return the path of one of the files."""
        return self.folder / f".{self.key}.{number}.partial"

    def record(self, renames: Sequence[tuple[Path, Path]]) -> None:
        """Write the journal for some pairs of a scratch file and its target."""
        contents = {target: _sample(target) for _, target in renames}
        moves = []
        for scratch, target in renames:
            moves.append(Move(scratch.name, target.name, contents[target]))
            contents[target] = _sample(scratch)
        draft = self.folder / f".{self.key}.draft.partial"
        draft.write_text(json.dumps(moves), "utf-8")
        draft.replace(self.journal)

    def finish(self) -> None:
        """Make the journal's renames that are still missing. Several processes may do that at once."""
        for move in self._moves():
            scratch, target = self.folder / move.scratch, self.folder / move.target
            is_as_expected = _sample(target) == move.old
            if not scratch.exists():
                continue
            if not is_as_expected:  # someone has put another file there since the save was killed
                return
            with ignoring(FileNotFoundError, outcome="Another process has just made this rename."):
                scratch.replace(target)

    def remove(self) -> None:
        """Delete what is left of these files. The journal goes first, so that it never lists a deleted file."""
        self.journal.unlink(missing_ok=True)
        for file in self.folder.glob(f".{self.key}.*.partial"):
            file.unlink()

    def _moves(self) -> list[Move]:
        outcome = "There is no journal, so the save replaces nothing."
        with ignoring(FileNotFoundError, ValueError, TypeError, RecursionError, outcome=outcome):
            moves = [Move(*entry) for entry in json.loads(self.journal.read_bytes())]
            # The folder may be a download, so its journal is not trusted to name anything outside.
            if all(_HIDDEN_FILE.fullmatch(move.scratch) and Path(move.target).name == move.target for move in moves):
                return moves
        return []


def finish_saves(folder: Path) -> None:
    """Complete each save in a folder that has got as far as its journal."""
    with ignoring(OSError, ValueError, outcome=f"{folder} is read as it is."):
        for files in _saves_in(folder):
            files.finish()


def clear_killed_saves(folder: Path, *, sparing: HiddenFiles) -> None:
    """Complete or discard the saves whose process is gone, and delete their hidden files."""
    for files in set(_saves_in(folder)) - {sparing}:
        outcome = "The files of another save stay, because it is still going on or they can't be removed."
        with ignoring(OSError, outcome=outcome), locked(files.lock) as is_surely_over:
            files.finish()
            if is_surely_over:
                files.remove()


def read_whole(main: Path, read: Callable[[], Result]) -> Result:
    """Read files that were saved together with ``main``, and read them again if they were replaced meanwhile."""

    def settled_stamp() -> object:
        finish_saves(main.parent)
        return stamp_of(main)

    for _ in range(_MOST_READS):
        before = settled_stamp()
        try:
            result = read()
        except (WorkbenchError, OSError):
            if settled_stamp() == before:
                raise
            log_ignored("The files were replaced while they were read, so they are read again.")
        else:
            if settled_stamp() == before:
                return result
    return read()


def is_scratch(path: Path) -> bool:
    """Return whether a file is one of the hidden ones of a save."""
    return _HIDDEN_FILE.fullmatch(path.name) is not None


def stamp_of(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when a file is written or replaced, or None if there is no such file."""
    if not os.path.exists(path):  # noqa: PTH110 (Path raises on a long name)
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _saves_in(folder: Path) -> list[HiddenFiles]:
    matches = (_HIDDEN_FILE.fullmatch(name) for name in os.listdir(folder))  # noqa: PTH208 (quicker in a full folder)
    return [HiddenFiles(folder, key) for key in {match[1] for match in matches if match}]


def _sample(path: Path) -> str | None:
    """Hash a file's size and both its ends. Unlike its time, those stay the same when the folder is copied."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLE_BYTES, 0))
        return xxhash.xxh3_64_hexdigest(head + file.read(), seed=size)
