"""Recognising a report on disk. This needs no matplotlib, so that a name can be checked before any slow work."""

from __future__ import annotations

from pathlib import Path

from workbench.file_kinds import head_of
from workbench.saving.rule import Output, unless

_POLICY = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
_STYLE = b":root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }"


def report_output(path: Path) -> Output:
    """Describe a report that is to be written."""
    return Output(path, unless(_is_report, "a report that the workbench wrote"))


def _is_report(path: Path) -> bool:
    head = head_of(path)
    return _POLICY in head and _STYLE in head
