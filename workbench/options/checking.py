"""Checking given values against the types of a set of options."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

from workbench.errors import InputError
from workbench.options.definition import options_of

if TYPE_CHECKING:
    import pydantic


def checked(options_class: type, given: Mapping[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """Convert some options to their types, or raise InputError. Relative paths start at ``folder``."""
    return {name: _with_absolute_paths(_converted(options_class, name, value), folder) for name, value in given.items()}


def as_json(options_class: type, options: object) -> dict[str, Any]:
    """Return the values that ``options`` has for the options of a set, as plain data."""
    adapters = _adapters(options_class)
    return {name: adapter.dump_python(getattr(options, name), mode="json") for name, adapter in adapters.items()}


def _converted(options_class: type, name: str, value: Any) -> Any:
    import pydantic

    read = options_of(options_class)[name].read
    try:
        return _adapters(options_class)[name].validate_python(read(value) if read else value)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    except ValueError as error:
        reason = str(error)
    raise InputError(f"{name} can't be {str(value)[:60]!r}: {reason.rstrip('.')}.", code="bad-option")


def _with_absolute_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_absolute_paths(item, folder) for item in value)
    return (folder / value).absolute() if isinstance(value, Path) else value


@functools.cache
def _adapters(options_class: type) -> dict[str, pydantic.TypeAdapter[Any]]:
    import pydantic  # slow to import, and neither a form nor the TensorRT worker needs it

    hints = get_type_hints(options_class, include_extras=True)
    return {name: pydantic.TypeAdapter(hints[name]) for name in options_of(options_class)}
