"""A line of progress below a notebook cell that calls the library itself. It shows after a second."""

from __future__ import annotations

import importlib
import sys
import threading
import time
from typing import Any

_line: _Line | None = None


def show(activity: str, done: float | None) -> None:
    """Show what is happening below the running cell. Only the cell's own thread can start the line."""
    global _line
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    # A widget's callback has no cell to write below.
    if _line is None and shell and threading.current_thread() is threading.main_thread() and _runs_a_cell(shell):
        _line = _Line(shell)
        _line.start()
    if _line:
        _line.text = activity if done is None else f"{activity} ({done:.0%})"


def _runs_a_cell(shell: Any) -> bool:
    request = shell.get_parent() if hasattr(shell, "get_parent") else {}
    return bool(request.get("msg_type") == "execute_request" and not request["content"].get("silent"))


class _Line:
    """The progress line of one run of a cell. A thread redraws it every second until the cell ends."""

    def __init__(self, shell: Any) -> None:
        self.text = ""
        self._shell = shell
        self._started = time.monotonic()
        self._ended = threading.Event()
        self._handle: Any = None
        self._ticker = threading.Thread(target=self._tick, name="workbench-progress", daemon=True)

    def start(self) -> None:
        self._handle = importlib.import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)
        self._ticker.start()
        self._shell.events.register("post_execute", self._end)

    def _tick(self) -> None:
        while not self._ended.wait(1):
            self._handle.update({"text/plain": f"[{time.monotonic() - self._started:.0f} s] {self.text}…"}, raw=True)

    def _end(self) -> None:
        global _line
        _line = None
        self._ended.set()
        self._ticker.join()
        self._handle.update({"text/plain": ""}, raw=True)
        self._shell.events.unregister("post_execute", self._end)
