"""Lock files, which the system releases when their process dies."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from workbench import jobs
from workbench.logs import ignoring, log_ignored

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_POLL_SECONDS = 0.02


class BusyError(OSError):
    """Someone else holds a lock."""


@contextlib.contextmanager
def locked(path: Path, *, patience: float = 0) -> Iterator[bool]:
    """Hold a lock file, which exists only meanwhile. Yields False where the file system has no locks.

    Raises:
        BusyError: It is still held by another thread or process after ``patience`` seconds.
    """
    deadline = time.monotonic() + patience
    while True:
        with path.open("ab") as file:
            try:
                is_locked = _lock(file.fileno())
                # Its last holder deletes it, so what was opened may no longer be the file of that name.
                is_ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                log_ignored(f"{path} is held by someone else.")
                is_ours = False
            if is_ours:
                try:
                    yield is_locked
                finally:
                    if sys.platform == "win32":  # which can't delete an open file
                        file.close()
                    with ignoring(OSError, outcome=f"{path} is left for the next save to remove."):
                        path.unlink()
                return
        if time.monotonic() >= deadline:
            raise BusyError(errno.EBUSY, "another process is still saving in that folder")
        jobs.stop_if_cancelled()
        time.sleep(_POLL_SECONDS)


def _lock(descriptor: int) -> bool:
    """Lock an open file, or raise BlockingIOError. Return False if the file system can't lock."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:
        raise BlockingIOError from error
    except OSError:
        log_ignored("This file system has no locks, so saves don't wait for each other.")
        return False
    return True
