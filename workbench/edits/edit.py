"""The base class of edits, and the decorator that declares one."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_type_hints

import pydantic

from workbench.edits.arguments.literals import python_for
from workbench.errors import EditError
from workbench.graphs.draft import Change

EDITS: dict[str, type[Edit]] = {}


class Edit(Change):
    """A change to a graph, as data. ``repr()`` gives the Python that makes it, and ``str()`` says what it does."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __post_init__(self) -> None:
        for name, reader in _readers(type(self)).items():
            try:
                object.__setattr__(self, name, reader.validate_python(getattr(self, name)))
            except pydantic.ValidationError as error:
                reason = error.errors()[-1]["msg"].removeprefix("Value error, ").rstrip(".")
                raise EditError(
                    f"{type(self).__name__} has a problem with {name}: {reason}.", code="bad-edit-argument"
                ) from None

    def __repr__(self) -> str:
        return python_call(self)


Kind = TypeVar("Kind", bound=type[Edit])


@dataclass_transform(frozen_default=True)
def edit(cls: Kind) -> Kind:
    """Make a class an edit: a frozen dataclass that checks its arguments, and that recipes know by name."""
    EDITS[cls.__name__] = dataclasses.dataclass(frozen=True, repr=False)(cls)
    return cls


def arguments_of(edit: Edit) -> dict[str, Any]:
    """Return an edit's arguments by name, leaving out the keywords that are at their default."""
    given = ((field, getattr(edit, field.name)) for field in dataclasses.fields(edit))
    return {field.name: value for field, value in given if not field.kw_only or value != _default(field)}


def python_call(edit: Edit, arrays: dict[str, Any] | None = None) -> str:
    """Write the call that makes an edit. Large arrays are put into ``arrays``, and the call refers to them there."""
    keywords = {field.name for field in dataclasses.fields(edit) if field.kw_only}
    arguments = []
    for name, value in arguments_of(edit).items():
        expression = python_for(value, arrays)
        arguments.append(f"{name}={expression}" if name in keywords else expression)
    return f"{type(edit).__name__}({', '.join(arguments)})"


@functools.cache
def _readers(cls: type[Edit]) -> dict[str, pydantic.TypeAdapter[Any]]:
    kinds = get_type_hints(cls, include_extras=True)
    return {field.name: pydantic.TypeAdapter(kinds[field.name]) for field in dataclasses.fields(cls)}


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
