"""Text or JSON on stdout, and progress and errors on stderr."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import typer
from tqdm import tqdm

from workbench.cli.exit_status import BAD_INPUT, INTERRUPTED, status_of_error
from workbench.errors import WorkbenchError, finding_from
from workbench.findings import Finding, Mention, spelled
from workbench.jobs import Job
from workbench.logs import log_ignored, logger
from workbench.options.build import BuildOptions
from workbench.options.definition import options_of
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench.options.parts import PartsChoice

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison

# The flags that are not simply their option's name.
_SPECIAL_FLAGS = {
    name: option.flag
    for options in (LoadOptions, ExportOptions, BuildOptions, PartsChoice)
    for name, option in options_of(options).items()
    if option.flag
}
INTERRUPTION = Finding("command", "Interrupted.", code="cancelled")
_QUOTES = "'\""
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

_reserved_stdout: TextIO | None = None


class Outcome:
    """A command's output: lines of text as the work goes on, or with ``--json`` one object of ``facts`` at the end."""

    def __init__(self, as_json: bool, **facts: Any) -> None:
        self._as_json = as_json
        self._stdout = _reserved_stdout or sys.stdout
        self.facts: dict[str, Any] = {**facts, "findings": [], "error": None}

    def say(self, line: str, **facts: Any) -> None:
        """Print a line, and record the same ``facts`` for the JSON."""
        self.facts.update(facts)
        if not self._as_json:
            tqdm.write(_printable(line), file=self._stdout)

    def remark(self, findings: Iterable[Finding]) -> None:
        """Print findings, and add them to the JSON's ``findings``."""
        findings = [finding for finding in findings if finding_as_data(finding) not in self.facts["findings"]]
        self.show(findings)
        self.facts["findings"].extend(map(finding_as_data, findings))

    def show(self, findings: Iterable[Finding]) -> None:
        """Print findings that have their place elsewhere in the JSON."""
        for finding in findings:
            self.say(f"  {quoting_findings(str(finding), [finding])}".replace("\n", "\n  "))

    def skipped(self, reasons: Iterable[str]) -> None:
        """Report checks and steps that were left out."""
        for reason in reasons:
            self.say(f"Skipped  {reason}", skipped=[*self.facts.get("skipped", ()), reason])

    def verdict(self, result: Comparison) -> None:
        """Report a comparison, with what it covered and the findings that limit it."""
        from workbench.comparison.comparison import summary_of  # it needs NumPy, which --help doesn't

        facts = {name: getattr(result, name) for name in ("verdict", "reason", "reference", "candidate", "trials")}
        first, *others = quoting_findings(summary_of(result), result.findings).split("\n")
        self.say(f"Verdict  {first}", **facts, sizes=dict(result.sizes))
        for line in others:
            self.say(f"         {line}")
        self.remark(result.findings)

    def run(self, work: Callable[[], int]) -> NoReturn:
        """Do a command's work with a progress line, and exit with the status that it returns, or that of its error."""
        try:
            # What a model's own code prints must not end up inside the JSON.
            with contextlib.redirect_stdout(sys.stderr):
                status = _with_progress(work)
        except WorkbenchError as error:
            status = status_of_error(error)
            self._report(error.findings)
        except KeyboardInterrupt:
            log_ignored("The command was interrupted.")
            status = INTERRUPTED
            self._report([INTERRUPTION])
        except (Exception, SystemExit) as error:
            status = BAD_INPUT
            lead = "Out of memory" if isinstance(error, MemoryError) else f"Unexpected {type(error).__name__}"
            fix = "--verbose shows where it happened."
            self._report([finding_from(error, "command", lead, fix=fix, code="unexpected-error")])
        self.finish(status)
        raise typer.Exit(status)

    def record_error(self, findings: Sequence[Finding]) -> None:
        """Put the error that ended the command into the JSON."""
        self.facts["error"] = "\n".join(map(str, findings))
        self.facts["findings"].extend(map(finding_as_data, findings))

    def finish(self, status: int) -> None:
        """Print the JSON object, if one was asked for."""
        if self._as_json:
            text = json.dumps(_finite({"status": status, **self.facts}), indent=2, default=str)
            typer.echo(text, file=self._stdout)

    def _report(self, findings: Sequence[Finding]) -> None:
        self.record_error(findings)
        logger.debug("The command failed", exc_info=True)
        text = "\n".join(quoting_findings(str(finding), [finding]) for finding in findings)
        typer.echo(_printable(f"Error: {text}"), err=True)


def reserve_stdout() -> None:
    """Keep this process's stdout for the JSON. From now on all else goes to stderr, also from C code and children."""
    global _reserved_stdout
    sys.stdout.flush()
    _reserved_stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)


def _with_progress(work: Callable[[], int]) -> int:
    with tqdm(bar_format="[{elapsed}] {desc}", leave=False, disable=None) as line:

        def show(activity: str, done: float | None) -> None:
            line.set_description_str(activity if done is None else f"{activity} ({done:.0%})", refresh=False)

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # how a CI job is cancelled
        job = Job(work, on_progress=show)
        try:
            while not job.wait(timeout=0.2):
                line.refresh()
        except KeyboardInterrupt:
            job.cancel()
            job.wait(timeout=2)  # time enough to stop a build and remove its files
            raise
        return job.result()


@contextlib.contextmanager
def showing_log(verbose: bool) -> Iterator[None]:
    """With ``verbose``, print the library's log on stderr."""
    if not verbose:
        yield
        return
    level = logger.level
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


def quoting_findings(line: str, findings: Iterable[Finding]) -> str:
    """Return a line that may repeat the messages of some findings, with the options that they name as flags."""
    return spelled(line, findings, _as_flag)


def _as_flag(option: Mention) -> str:
    flag = _SPECIAL_FLAGS.get(option.name, f"--{option.name.replace('_', '-')}")
    if option.value in ("", "True"):
        return flag
    return f"{flag} {shlex.quote(option.value.strip(_QUOTES))}"


def _printable(text: str) -> str:
    """Escape control characters, so that a name in a model can't send commands to the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _finite(fact: Any) -> Any:
    """Return data with inf and NaN as text, since JSON has no such numbers."""
    if isinstance(fact, dict):
        return {key: _finite(item) for key, item in fact.items()}
    if isinstance(fact, list | tuple):
        return list(map(_finite, fact))
    return str(fact) if isinstance(fact, float) and not math.isfinite(fact) else fact


def finding_as_data(finding: Finding) -> dict[str, Any]:
    """Return a finding as it appears in the JSON."""
    facts = {name: getattr(finding, name) for name in ("code", "stage", "message", "node", "op_type", "module", "fix")}
    facts["source"] = str(finding.source) if finding.source else None
    for name in ("nodes", "remedy", "narrows", "cost"):  # only the doctor's findings have these
        if hasattr(finding, name):
            facts[name] = getattr(finding, name)
    return facts
