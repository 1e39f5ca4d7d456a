"""Batches with their expected outputs, kept on disk so that memory doesn't grow with their number."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import weakref
from pathlib import Path

from workbench.comparison.verdicts import Trial
from workbench.errors import InputError


class Spool:
    """A list of trials in a private folder, which is removed with this object."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="workbench-"))
        self._length = 0
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def append(self, trial: Trial) -> None:
        """Add a trial at the end."""
        self[self._length] = trial
        self._length += 1

    def __setitem__(self, index: int, trial: Trial) -> None:
        try:
            (self._folder / str(index)).write_bytes(pickle.dumps(trial, pickle.HIGHEST_PROTOCOL))
        except OSError as error:
            message = (
                f"The batches can't be kept in {self._folder.parent}: {error.strerror}. Give fewer, or set TMPDIR."
            )
            raise InputError(message, code="past-limit") from error

    def __getitem__(self, index: int) -> Trial:
        trial: Trial = pickle.loads((self._folder / str(index)).read_bytes())
        return trial

    def __len__(self) -> int:
        return self._length
