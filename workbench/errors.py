"""The exceptions that the library raises on purpose."""

from __future__ import annotations

import difflib
import re
import traceback
from collections.abc import Iterable
from typing import Any, ClassVar

from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.source_lines import own_line, source_line

MEMORY_ADVICE = "There is too little memory. Use smaller inputs, or a machine with more."
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|bad[_ ]alloc|out of memory|failed to map segment|(can't|cannot|to) allocate memory", re.I
)


class WorkbenchError(Exception):
    """The base of every error here. ``findings`` holds the same facts as the message, as data."""

    _stage: ClassVar[str] = "workbench"

    def __init__(self, *findings: Finding | str, code: Code = "other") -> None:
        """Each message that is given as text becomes a finding with ``code``."""
        self.findings = tuple(
            Finding(self._stage, item, code=code) if isinstance(item, str) else item for item in findings
        )
        super().__init__(*map(str, self.findings))

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class LoadError(WorkbenchError):
    """A source can't be loaded."""

    _stage = "load"


class InputError(WorkbenchError):
    """Inputs or options don't fit the model."""

    _stage = "input"


class RunError(WorkbenchError):
    """A runtime can't run a model."""

    _stage = "run"


class ExportError(WorkbenchError):
    """An export failed, or its results differ from the model's. ``graph`` is the wrong export, if there is one."""

    _stage = "export"

    def __init__(self, *findings: Finding | str, graph: Any = None, code: Code = "other") -> None:
        super().__init__(*findings, code=code)
        self.graph = graph


class EditError(WorkbenchError):
    """An edit was refused, and nothing changed."""

    _stage = "edit"


class BuildError(WorkbenchError):
    """TensorRT built no engine. ``log`` has its output, and ``raw`` the fields of each error of its parser."""

    _stage = "build"

    def __init__(
        self, *findings: Finding | str, log: str = "", raw: Iterable[dict[str, Any]] = (), code: Code = "other"
    ) -> None:
        super().__init__(*findings, code=code)
        self.log = log
        self.raw = tuple(raw)


class CancelledError(WorkbenchError):
    """The work was cancelled."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Write a sentence that offers the names similar to a misspelt one, or else lists the known names."""
    known = list(known)
    similar = similar_names(name, known)
    if similar:
        return f"Did you mean {similar}?"
    return f"Choose from {listing(known)}." if known else "There are none."


def similar_names(name: str, known: Iterable[str]) -> str:
    """Quote the known names that are similar to a misspelt one, as in ``'a' or 'b'``. Empty if there are none."""
    return " or ".join(map(repr, difflib.get_close_matches(name, list(known), n=3)))


def listing(names: Iterable[str], limit: int = 20, separator: str = ", ") -> str:
    """Join names for a message."""
    names = list(names)
    return separator.join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def first_line(error: BaseException) -> str:
    """Shorten an exception to the first line of its message, and the next if that one only announces it."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    text = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    return text[:400]


def says_out_of_memory(text: str) -> bool:
    """Return whether an error of Python, PyTorch or a runtime is about a lack of memory."""
    return _OUT_OF_MEMORY.search(text) is not None


def finding_from(
    error: BaseException, stage: str, lead: str, *, code: Code, fix: str | None = None, log: str = ""
) -> Finding:
    """Turn an exception that passed through a model's code into one short finding at that line."""
    frames = traceback.extract_tb(error.__traceback__)
    source = own_line([source_line(frame.filename, frame.lineno or 0, frame.name) for frame in frames])
    details = "".join(traceback.format_exception(error)) + log
    if isinstance(error, MemoryError) or says_out_of_memory(first_line(error)):
        code, fix = "out-of-memory", MEMORY_ADVICE
    cause = f"it calls sys.exit({error.code!r})" if isinstance(error, SystemExit) else first_line(error)
    return Finding(stage, f"{lead}: {cause}", source=source, fix=fix, details=details, code=code)
