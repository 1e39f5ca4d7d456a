"""What a form for an edit is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import workbench as wb

Choices = Sequence[tuple[str, Any]]


@dataclass(frozen=True)
class Field:
    """One argument of an edit: a choice if it has ``choices``, or else text with ``suggestions``."""

    argument: str
    label: str
    hint: str = ""
    choices: Choices | None = None
    suggestions: Sequence[str] = ()
    text: str = ""
    optional: bool = False


@dataclass(frozen=True)
class Form:
    """An edit, the arguments that the selection gives it, and a function from those chosen so far to its fields."""

    label: str
    edit: Callable[..., wb.edits.Edit]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    fields: Callable[[Mapping[str, Any]], Sequence[Field]] = lambda _: ()
    is_for_graph: bool = False  # and not for the selection


def asks(*fields: Field) -> Callable[[Mapping[str, Any]], Sequence[Field]]:
    """Return the function for a form whose fields are always the same."""
    return lambda _: fields
