"""How many models and operators reach an engine that is right, with the workbench and with stock tools.

    python benchmarks/coverage.py results.jsonl --suites timm torchvision

Each result is appended to the file, and a later run goes on where the last one stopped. The cases run in a shuffled
order that is always the same, so a partial run is a fair sample. Exits with 1 if a case of ours is wrong or crashes.
"""

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import gc
import hashlib
import importlib
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple, NoReturn

import psutil
import torch
from coverage_case import NotACaseError
from coverage_tools import TOOLS, Outcome, warm_up

import workbench as wb

SUITES = ("transformers", "torchvision", "timm", "operators")
KINDS = ("ok", "stuck", "wrong", "crash", "skipped")


class Trial(NamedTuple):
    """One case, with one tool."""

    suite: str
    name: str
    tool: str


def _attempt(trial: Trial, folder: Path) -> Outcome:
    torch.manual_seed(0)
    try:
        case = importlib.import_module(f"coverage_{trial.suite}").make(trial.name)
        return TOOLS[trial.tool](case, folder)
    except NotACaseError as error:
        return Outcome("skipped", str(error))
    except wb.WorkbenchError as error:
        traceback.print_exc()
        return Outcome("stuck", "; ".join(f"[{item.code}] {item}" for item in error.findings))
    except Exception as error:
        traceback.print_exc()
        return Outcome("crash", f"{type(error).__name__}: {error}")


def _be_child(trial: Trial, folder: Path, verbose: bool) -> NoReturn:
    try:
        os.setpgid(0, 0)
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
        if not verbose:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
        (folder / "outcome.json").write_text(json.dumps(_attempt(trial, folder)))
    finally:
        os._exit(0)


def _use_of(child: psutil.Process) -> tuple[float, float]:
    """Return the CPU seconds and the GiB that a process and its children use."""
    seconds = memory = 0.0
    for process in (child, *child.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
            memory += process.memory_info().rss / 2**30
    return seconds, memory


def run_forked(trial: Trial, options: argparse.Namespace) -> tuple[Outcome, float]:
    """Run a trial in a copy of this process, within the limits. Return its outcome and its CPU seconds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pid = os.fork()
        if not pid:
            _be_child(trial, folder, options.verbose)
        child, deadline = psutil.Process(pid), time.monotonic() + 10 * options.seconds
        try:
            while True:
                has_ended = child.status() == psutil.STATUS_ZOMBIE
                seconds, memory = _use_of(child)
                if has_ended:
                    break
                if seconds > options.seconds:
                    return Outcome("stuck", f"[limit] No result in {options.seconds} s"), seconds
                if time.monotonic() > deadline:
                    return Outcome("stuck", "[limit] It hangs, or the machine is busy"), seconds
                if memory > options.gib:
                    return Outcome("stuck", f"[limit] Needs more than {options.gib} GiB"), seconds
                time.sleep(0.1)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            _, status = os.waitpid(pid, 0)
        if not (folder / "outcome.json").exists():
            return Outcome("crash", f"The process ended with status {os.waitstatus_to_exitcode(status)}"), seconds
        return Outcome(*json.loads((folder / "outcome.json").read_text())), seconds


def read_results(file: Path) -> dict[Trial, Outcome]:
    """Return the latest outcome of each trial."""
    rows = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return {Trial(row["suite"], row["name"], row["tool"]): Outcome(row["kind"], row["detail"]) for row in rows}


def _trials(options: argparse.Namespace) -> list[Trial]:
    trials = [
        Trial(suite, name, tool)
        for suite in options.suites
        for name in importlib.import_module(f"coverage_{suite}").names()
        if any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in options.only)
        for tool in options.tools
    ]
    return sorted(trials, key=lambda trial: hashlib.sha256(f"{trial.suite}/{trial.name}".encode()).digest())


def _run_pending(options: argparse.Namespace) -> None:
    done = read_results(options.results)
    pending = [trial for trial in _trials(options) if trial not in done or done[trial].kind in options.again]
    torch.set_num_threads(1)
    if any(trial.tool != "load" for trial in pending):
        warm_up()
    gc.freeze()  # or each child would walk, and so copy, all that was imported
    for number, trial in enumerate(pending, 1):
        (kind, detail), seconds = run_forked(trial, options)
        row = {**trial._asdict(), "kind": kind, "detail": " ".join(detail.split())[:900], "seconds": round(seconds, 1)}
        with options.results.open("a") as stream:
            print(json.dumps(row), file=stream)
        print(f"[{number}/{len(pending)}] {' '.join(trial)}: {kind} {row['detail']}", file=sys.stderr, flush=True)


def _print_report(results: dict[Trial, Outcome]) -> None:
    print(f"| Suite | Tool | {' | '.join(KINDS)} |\n|---|---|{'---|' * len(KINDS)}")
    for suite, tool in sorted({(trial.suite, trial.tool) for trial in results}):
        counts = Counter(item.kind for trial, item in results.items() if (trial.suite, trial.tool) == (suite, tool))
        print(f"| {suite} | {tool} | {' | '.join(str(counts[kind]) for kind in KINDS)} |")
    print()
    for trial, outcome in sorted(results.items(), key=lambda item: (item[0].suite, item[1])):
        if trial.tool == "ours" and outcome.kind not in ("ok", "skipped"):
            print(f"- {trial.suite} `{trial.name}`, {outcome.kind}: {outcome.detail[:200]}")


def main() -> int:
    """Run what is not in the results yet, print the report, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="a file of JSON lines")
    parser.add_argument("--suites", nargs="*", choices=SUITES, default=SUITES, help="with none, only report")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["ours", "stock"])
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="names of cases, with wildcards")
    parser.add_argument("--again", nargs="+", choices=KINDS, default=[], help="rerun the cases that ended so")
    parser.add_argument("--seconds", type=int, default=120, help="the CPU time for each case")
    parser.add_argument("--gib", type=float, default=6, help="the memory for each case")
    parser.add_argument("--verbose", action="store_true", help="show what the cases print, and tracebacks")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running case is ended too
    _run_pending(options)
    results = read_results(options.results)
    _print_report(results)
    return int(any(item.kind in ("wrong", "crash") for trial, item in results.items() if trial.tool != "stock"))


if __name__ == "__main__":
    sys.exit(main())
