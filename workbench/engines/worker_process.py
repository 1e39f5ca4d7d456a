"""Starting, watching and stopping the worker, which is the child process that runs TensorRT."""

from __future__ import annotations

import math
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from typing import IO, Any, Self, TypeVar

from workbench import jobs
from workbench.engines.worker.protocol import (
    Event,
    Logged,
    Progress,
    Request,
    Started,
    Task,
    decode_event,
    encode_request,
)
from workbench.errors import BuildError
from workbench.logs import ignoring

SomeEvent = TypeVar("SomeEvent", bound=Event)

# The worker gets this process's import path, so that it finds the same workbench and the same TensorRT.
_START = "import sys; sys.path[:] = sys.argv[1:]; from workbench.engines.worker.server import main; main()"
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Transcript:
    """All that a worker reported: its events other than progress, what it printed, and its exit status."""

    events: tuple[Event, ...]
    output: str
    exit_status: int

    def of_kind(self, kind: type[SomeEvent]) -> list[SomeEvent]:
        """Return the events of one class, in order."""
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def has_started(self) -> bool:
        """Whether the worker found a TensorRT to use."""
        return bool(self.of_kind(Started))

    @property
    def errors(self) -> list[str]:
        """The errors that TensorRT logged."""
        return [event.text for event in self.of_kind(Logged) if event.is_error]

    @property
    def log(self) -> str:
        """The warnings and errors that TensorRT logged, and then what it printed."""
        logged = [event.text for event in self.of_kind(Logged)]
        return "\n".join([*logged, self.output]).strip()


class _Lines:
    """A queue of the worker's lines, ended by None. Unlike ``queue.Queue``, it times out without an exception."""

    def __init__(self) -> None:
        self._lines: deque[str | None] = deque()
        self._changed = threading.Condition()

    def put(self, line: str | None) -> None:
        with self._changed:
            self._lines.append(line)
            self._changed.notify()

    def wait(self, seconds: float) -> bool:
        """Return whether there is a line to take, as soon as there is one or the time is up."""
        with self._changed:
            return bool(self._changed.wait_for(lambda: self._lines, seconds))

    def take(self) -> str | None:
        return self._lines.popleft()


class WorkerProcess:
    """A running worker. Like ``Popen`` it starts when it is made. It is killed when its ``with`` block ends."""

    def __init__(self, task: Task, timeout: float | None = None) -> None:
        self._events: list[Event] = []
        self._most_done = 0.0
        self._timeout = timeout
        self._output = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            text=True,
        )
        self._lines = _Lines()
        reader = threading.Thread(target=_forward, args=(self._process.stdout, self._lines), daemon=True)
        reader.start()
        self.close = weakref.finalize(self, _stop, self._process, reader, self._output)
        self.send(task)

    def send(self, request: Request) -> None:
        """Send a request, which gets the whole time limit. If the worker has died, the next `wait_for` returns None."""
        self._deadline = math.inf if self._timeout is None else time.monotonic() + self._timeout
        # On Windows a dead pipe is a plain OSError.
        with ignoring(OSError, outcome="The TensorRT worker has ended, so the request is dropped."):
            print(encode_request(request), file=self._process.stdin, flush=True)

    def wait_for(self, kind: type[SomeEvent]) -> SomeEvent | None:
        """Return the next event of one class, or None if the worker ends first."""
        while (event := self._next_event()) is not None:
            if isinstance(event, kind):
                return event
        return None

    def seen(self, kind: type[SomeEvent]) -> list[SomeEvent]:
        """Return the events of one class that have come so far."""
        return [event for event in self._events if isinstance(event, kind)]

    def transcript(self) -> Transcript:
        """Wait for the worker to end, and return all that it reported."""
        while self._next_event() is not None:
            pass
        status = self._process.wait()
        self._output.seek(0)
        return Transcript(tuple(self._events), self._output.read(), status)

    def _next_event(self) -> Event | None:
        """Wait for an event, and record it or report it as the job's progress. Return None once the worker ends."""
        line = self._next_line()
        if line is None:
            self._lines.put(None)  # for the next caller
            return None
        event = decode_event(line)
        if isinstance(event, Progress):
            self._most_done = max(self._most_done, event.done)
            jobs.report(event.activity, self._most_done)
        else:
            self._events.append(event)
        return event

    def _next_line(self) -> str | None:
        """Wait for a line, unless the job is cancelled or the time is up."""
        while True:
            jobs.stop_if_cancelled()
            if time.monotonic() > self._deadline:
                raise BuildError(f"TensorRT was stopped at the time limit of {self._timeout:g} s.", code="timeout")
            if self._lines.wait(_POLL_SECONDS):
                return self._lines.take()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _stop(process: subprocess.Popen[Any], reader: threading.Thread, output: IO[str]) -> None:
    unread_request = ignoring(OSError, outcome="The TensorRT worker ended before it read its last request.")
    with unread_request, output, process:  # closes the pipes, and waits for the process
        process.kill()
        reader.join()


def _forward(stream: IO[str], lines: _Lines) -> None:
    for line in stream:
        if line.startswith("{") and line.endswith("\n"):  # a crash can cut the last line short
            lines.put(line)
    lines.put(None)
