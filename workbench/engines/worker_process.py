"""Starting, watching and stopping the child process."""

from __future__ import annotations

import contextlib
import json
import math
import queue
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from dataclasses import dataclass
from typing import IO, Any, Self

from workbench import jobs
from workbench.engines.worker.common import Event
from workbench.errors import BuildError

# It gets this process's import path, so that it finds the same workbench and the same TensorRT.
_START = "import sys; sys.path[:] = sys.argv[1:]; from workbench.engines.worker.server import main; main()"
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Transcript:
    """All that a child said, and how it ended."""

    events: tuple[Event, ...]
    output: str
    exit_status: int

    def of_kind(self, *kinds: str) -> list[Event]:
        """Give the events of some kinds, in order."""
        return [event for event in self.events if event["event"] in kinds]

    @property
    def log(self) -> str:
        """TensorRT's own words."""
        return "\n".join([*(event["text"] for event in self.of_kind("error", "warning")), self.output]).strip()


class WorkerProcess:
    """A process that is dead by the time that its ``with`` block ends, however that ends."""

    def __init__(self, request: Event, timeout: float | None = None) -> None:
        self.events: list[Event] = []
        self._timeout, self._deadline = timeout, time.monotonic() + (math.inf if timeout is None else timeout)
        self._output = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        pipe, command = subprocess.PIPE, [sys.executable, "-P", "-c", _START, *map(str, sys.path)]
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._output, text=True)
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        reader = threading.Thread(target=_forward, args=(self._process.stdout, self._lines), daemon=True)
        reader.start()
        self.close = weakref.finalize(self, _stop, self._process, reader, self._output)
        self._furthest = 0.0
        self.send(request)

    def send(self, request: Event) -> None:
        """Hand it a request. If it has died, the next `wait_for` tells."""
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)

    def wait_for(self, kind: str | None) -> Event | None:
        """Pass progress on until an event of some kind comes. Gives None if the child ends first."""
        while True:
            jobs.stop_if_cancelled()
            if time.monotonic() > self._deadline:
                raise BuildError(f"TensorRT was stopped at the time limit of {self._timeout:g} s.", code="timeout")
            with contextlib.suppress(queue.Empty):
                if (line := self._lines.get(timeout=_POLL_SECONDS)) is None:
                    self._lines.put(None)
                    return None
                event: Event = json.loads(line)
                if event["event"] == "progress":
                    self._furthest = max(self._furthest, event["done"])
                    jobs.report(event["activity"], self._furthest)
                    continue
                self.events.append(event)
                if event["event"] == kind:
                    return event

    def transcript(self) -> Transcript:
        """Wait for its end."""
        self.wait_for(None)
        status = self._process.wait()
        self._output.seek(0)
        return Transcript(tuple(self.events), self._output.read(), status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _stop(process: subprocess.Popen[Any], reader: threading.Thread, output: IO[str]) -> None:
    with contextlib.suppress(BrokenPipeError), output, process:
        process.kill()
        reader.join()


def _forward(stream: IO[str], lines: queue.SimpleQueue[str | None]) -> None:
    for line in stream:
        if line.startswith("{") and line.endswith("\n"):  # a crash can cut the last line short
            lines.put(line)
    lines.put(None)
