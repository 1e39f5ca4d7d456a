"""Findings: the problems and remarks that errors and results carry."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.finding_codes import Code
from workbench.source_lines import SourceLine

# `mention` puts these private-use characters around an option, and a Finding takes them out again.
_START, _END = "\ue000", "\ue001"
_MARKED = re.compile(f"{_START}(\\w+)=([^{_END}]*){_END}")


class Mention(NamedTuple):
    """An option that a finding's advice names. ``value`` is Python, or empty where the person is to choose one."""

    name: str
    value: str

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


def mention(name: str, value: object = None) -> str:
    """Name an option inside a finding's message or fix, so that each front end can spell it in its own way.

    In Python it reads ``trust=True``, and on the command line ``--trust``.
    """
    return f"{_START}{name}={'' if value is None else repr(value)}{_END}"


@dataclass(frozen=True)
class Finding:
    """One problem or remark.

    Attributes:
        stage: The step that met it: ``load``, ``trace``, ``export``, ``graph``, ``run``, ``edit``,
            ``precision``, ``build`` or ``compare``.
        message: What happened, in a sentence. The wording may change between releases.
        node: The name of the node that it is about, if any.
        module: The path of the PyTorch module that it is about, if any.
        source: The line of the model's code that it leads to, if known.
        fix: What to try next.
        details: The long log or traceback behind it.
        op_type: The node's operator.
        code: The kind of cause, such as ``missing-file``. Codes are stable, so scripts can test them.
    """

    stage: str
    message: str
    node: str | None = None
    module: str | None = None
    source: SourceLine | None = None
    fix: str | None = None
    details: str = ""
    op_type: str | None = None
    code: Code = field(default="other", kw_only=True)
    _mentions: tuple[Mention, ...] = field(default=(), kw_only=True, compare=False)

    def __post_init__(self) -> None:
        marked = [Mention(*parts) for parts in _MARKED.findall(f"{self.message}\n{self.fix}")]
        if not marked:
            return
        object.__setattr__(self, "_mentions", (*self._mentions, *marked))
        object.__setattr__(self, "message", _unmarked(self.message))
        if self.fix:
            object.__setattr__(self, "fix", _unmarked(self.fix))

    def _mentioned_options(self) -> tuple[Mention, ...]:
        return self._mentions

    def __str__(self) -> str:
        lines = [self.message]
        if self.node:
            lines.append(f"  node {self.node}" + (f" in module {self.module}" if self.module else ""))
        if self.source:
            lines.append(f"  {self.source}  {self.source.text}".rstrip())
        if self.fix:
            lines.append(f"  {self.fix}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Finding ({self.stage}): {self}>"


def mentions_of(finding: Finding) -> tuple[Mention, ...]:
    """List the options that a finding's advice names."""
    return finding._mentioned_options()


def spelled(text: str, findings: Iterable[Finding], spell: Callable[[Mention], str]) -> str:
    """Return text that may quote some findings, with each option that they name as ``spell`` writes it."""
    options = [option for finding in findings for option in mentions_of(finding)]
    # ``config='a.yaml'`` goes before ``config=``, which is its beginning.
    for option in sorted(options, key=lambda option: -len(option.value)):
        text = text.replace(str(option), spell(option))
    return text


def _unmarked(text: str) -> str:
    return _MARKED.sub(r"\1=\2", text)
