"""The objects that TensorRT reports to: a logger and a progress monitor. Both turn its reports into events."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.engines.worker.protocol import Logged, MemoryNeeded, Planned, Progress, Send

_MEMORY = re.compile(r"Total (Weights|Activation) Memory: (\d+)")


def make_logger(trt: Any, send: Callable[[Logged], None], send_plan: Send = lambda _: None) -> Any:
    """Make a logger that sends warnings and errors. Of the rest, ``send_plan`` gets what describes the engine."""

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                send(Logged(message, is_error=int(severity) <= int(trt.ILogger.Severity.ERROR)))
            elif message.startswith("Layers:"):
                send_plan(Planned(message))
            elif memory := _MEMORY.match(message):
                send_plan(MemoryNeeded(memory[1], int(memory[2])))

    return Logger()


@dataclass
class _Phase:
    steps: int
    finished: int = 0


def make_monitor(trt: Any, send: Send) -> Any:
    """Make a progress monitor that sums up TensorRT's nested phases as one share of the build."""

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            super().__init__()
            self.phases: dict[str, _Phase] = {}  # outermost first

        def announce(self, activity: str) -> None:
            done, step_share = 0.0, 1.0
            for phase in self.phases.values():
                step_share /= phase.steps
                done += step_share * phase.finished
            send(Progress(activity, min(done, 1.0)))

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.phases[name] = _Phase(max(steps, 1))
            self.announce(name)

        def step_complete(self, name: str, step: int) -> bool:
            if name in self.phases:
                self.phases[name].finished = step + 1
                self.announce(name)
            return True

        def phase_finish(self, name: str) -> None:
            self.phases.pop(name, None)

    return Monitor()
