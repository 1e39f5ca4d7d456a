"""Starting, watching and stopping the child process."""

from __future__ import annotations

import contextlib
import json
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from workbench import jobs

_WORKER = Path(__file__).with_name("worker.py")
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Transcript:
    """All that a child said, and how it ended."""

    events: tuple[dict[str, Any], ...]
    output: str
    exit_status: int

    def of_kind(self, *kinds: str) -> list[dict[str, Any]]:
        """Give the events of some kinds, in order."""
        return [event for event in self.events if event["event"] in kinds]

    @property
    def log(self) -> str:
        """TensorRT's own words."""
        return "\n".join([*(event["text"] for event in self.of_kind("error", "warning")), self.output]).strip()


def run_worker(request: Mapping[str, Any]) -> Transcript:
    """Run the worker to its end. On a cancel or an interrupt, it is dead by the time that this raises."""
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        # -P keeps the worker's folder off the import path.
        subprocess.Popen([sys.executable, "-P", _WORKER], stdin=pipe, stdout=pipe, stderr=output, text=True) as child,
    ):
        assert child.stdin is not None
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        reader = threading.Thread(target=_forward, args=(child.stdout, lines), daemon=True)
        reader.start()
        try:
            print(json.dumps(request), file=child.stdin, flush=True)
            events = _collect(lines)
            status = child.wait()
        finally:
            child.kill()
            child.wait()
            reader.join()
        output.seek(0)
        return Transcript(tuple(events), output.read(), status)


def _forward(stream: IO[str], lines: queue.SimpleQueue[str | None]) -> None:
    for line in stream:
        if line.startswith("{") and line.endswith("\n"):  # a crash can cut the last line short
            lines.put(line)
    lines.put(None)


def _collect(lines: queue.SimpleQueue[str | None]) -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = []
    furthest = 0.0
    while True:
        jobs.stop_if_cancelled()
        with contextlib.suppress(queue.Empty):
            if (line := lines.get(timeout=_POLL_SECONDS)) is None:
                return events
            event = json.loads(line)
            if event["event"] == "progress":
                furthest = max(furthest, event["done"])
                jobs.report(event["activity"], furthest)
            else:
                events.append(event)
