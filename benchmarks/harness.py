"""Measuring a function in a process of its own, so that no case warms another's caches or adds to its memory."""

from __future__ import annotations

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Work = Callable[[], object]
Case = Callable[..., Work]  # prepares, and returns the work to be timed


@dataclass(frozen=True)
class Cost:
    """The medians of some runs, and what the work returned."""

    cpu: float
    wall: float
    peak_mib: float
    result: object


def measure(case: Case, *arguments: object, runs: int = 3) -> Cost:
    """Time a case's work. The peak memory is the whole process's."""
    command = [sys.executable, sys.argv[0], "--case", case.__name__, json.dumps(arguments, default=str)]
    outputs = [subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout for _ in range(runs)]
    *figures, results = zip(*(json.loads(output.splitlines()[-1]) for output in outputs), strict=True)
    cpu, wall, peak = map(statistics.median, figures)
    return Cost(cpu, wall, peak, results[0])


def run(main: Callable[[], None]) -> None:
    """Run a benchmark, or in a child process one of its cases."""
    if sys.argv[1:2] != ["--case"]:
        main()
        return
    work = getattr(sys.modules["__main__"], sys.argv[2])(*json.loads(sys.argv[3]))
    cpu, wall = _cpu_seconds(), time.perf_counter()
    result = work()
    print(json.dumps([_cpu_seconds() - cpu, time.perf_counter() - wall, _peak_mib(), result], default=str))


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _peak_mib() -> float:
    # getrusage would report the parent's peak, which Linux hands down through exec.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
