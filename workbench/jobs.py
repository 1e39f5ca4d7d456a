"""Cancellable work with progress.

Slow functions call `report`. Inside a `Job`, that call informs the job's listener, and raises if the job was cancelled.
Outside one, it shows below the running notebook cell. So no function needs arguments for progress or cancelling.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

from workbench import cell_progress
from workbench.errors import CancelledError
from workbench.logs import logger

Result = TypeVar("Result")
ProgressListener = Callable[[str, float | None], None]


class _Controls(NamedTuple):
    """What the code inside a job needs of it."""

    cancelled: threading.Event
    on_progress: ProgressListener | None


class _Stage(NamedTuple):
    activity: str
    position: int
    total: int


_current: ContextVar[_Controls | None] = ContextVar("job", default=None)
_last_activity: ContextVar[str] = ContextVar("last_activity", default="")
_stage: ContextVar[_Stage | None] = ContextVar("stage", default=None)


class Job(Generic[Result]):
    """Runs ``work()`` on a thread of its own, starting at once.

    Args:
        work: Any function that calls the library.
        on_progress: Gets what is happening and the share done, from 0 to 1, or None where that is unknown.
        on_done: Gets the job when it has ended, however it did.
    """

    def __init__(
        self,
        work: Callable[[], Result],
        *,
        on_progress: ProgressListener | None = None,
        on_done: Callable[[Job[Result]], None] | None = None,
    ) -> None:
        self._controls = _Controls(threading.Event(), on_progress)
        self._future: futures.Future[Result] = futures.Future()
        if on_done:
            self._future.add_done_callback(lambda _: on_done(self))
        threading.Thread(target=self._run, args=(work,), name="workbench-job", daemon=True).start()

    def cancel(self) -> None:
        """Ask the work to stop. A build stops at once, other work at the end of its current stage."""
        self._controls.cancelled.set()

    def wait(self, *, timeout: float | None = None) -> bool:
        """Wait for the work to end, for at most ``timeout`` seconds, and return whether it has."""
        return bool(futures.wait([self._future], timeout).done)

    def result(self) -> Result:
        """Wait for the work, and return its result or raise its exception."""
        return self._future.result()

    def _run(self, work: Callable[[], Result]) -> None:
        _current.set(self._controls)
        try:
            result = work()
        except BaseException as error:  # sys.exit() in a model's code must end the job too
            self._future.set_exception(error)
        else:
            self._future.set_result(result)


def in_job() -> bool:
    """Return whether this code runs inside a `Job`."""
    return _current.get() is not None


def stop_if_cancelled() -> None:
    """Raise CancelledError if the surrounding job was cancelled."""
    job = _current.get()
    if job and job.cancelled.is_set():
        raise CancelledError("Cancelled.", code="cancelled")


def report(activity: str, done: float | None = None) -> None:
    """Tell the surrounding job what is happening."""
    stop_if_cancelled()
    outer = _stage.get()
    if outer:
        activity = outer.activity
        done = (outer.position + (done or 0)) / outer.total
    if activity != _last_activity.get():
        _last_activity.set(activity)
        logger.info("%s", activity)
    job = _current.get()
    if job is None:
        cell_progress.show(activity, done)
    elif job.on_progress:
        job.on_progress(activity, done)


@contextlib.contextmanager
def stage(activity: str, index: int, total: int) -> Iterator[None]:
    """Show what is reported inside as progress through one of several stages."""
    token = _stage.set(_Stage(activity, index, total))
    try:
        report(activity)
        yield
    finally:
        _stage.reset(token)
