"""What all edits share."""

from __future__ import annotations

import abc
import dataclasses
import functools
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_type_hints

import pydantic

from workbench.edits.arguments.literals import python_for
from workbench.errors import EditError
from workbench.graphs.draft import Draft

EDITS: dict[str, type[Edit]] = {}


class Edit(abc.ABC):
    """A change to a graph, as data. ``repr()`` gives the Python that makes it, and ``str()`` says what it does."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __post_init__(self) -> None:
        for name, reader in _readers(type(self)).items():
            try:
                object.__setattr__(self, name, reader.validate_python(getattr(self, name)))
            except pydantic.ValidationError as error:
                reason = error.errors()[-1]["msg"].removeprefix("Value error, ").rstrip(".")
                raise EditError(f"{type(self).__name__} has a problem with {name}: {reason}.") from None

    @abc.abstractmethod
    def _change(self, draft: Draft) -> None:
        """Carry the edit out on a private copy, or raise EditError. The caller checks the result's validity."""

    def _arguments(self) -> dict[str, Any]:
        """Give the arguments that are not at their default."""
        given = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in given if not field.kw_only or value != _default(field)}

    def _python(self, arrays: dict[str, Any] | None = None) -> str:
        """Write the call. Large arrays are put into ``arrays``, and referred to there."""
        keywords = {field.name for field in dataclasses.fields(self) if field.kw_only}
        arguments = (
            f"{name}=" * (name in keywords) + python_for(value, arrays) for name, value in self._arguments().items()
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return self._python()


Kind = TypeVar("Kind", bound=type[Edit])


@dataclass_transform(frozen_default=True)
def edit(cls: Kind) -> Kind:
    """Make a class an edit: a frozen dataclass that checks its arguments, and that recipes know by name."""
    EDITS[cls.__name__] = dataclasses.dataclass(frozen=True, repr=False)(cls)
    return cls


@functools.cache
def _readers(cls: type[Edit]) -> dict[str, pydantic.TypeAdapter[Any]]:
    kinds = get_type_hints(cls, include_extras=True)
    return {field.name: pydantic.TypeAdapter(kinds[field.name]) for field in dataclasses.fields(cls)}


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
