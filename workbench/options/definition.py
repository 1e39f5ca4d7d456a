"""How a set of options is defined, and how a public function takes one as keywords.

A set is a frozen dataclass whose fields come from `option`. The function's signature and docstring, the command line's
flags, the widget's forms and the keys of recipes and configs all derive from it.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Option:
    """One option, with what each front end needs to offer it.

    Attributes:
        default: Its value when it is not given. True or False makes it a switch.
        help: What it does, in a sentence, for ``--help``.
        doc: The same for Python's ``help()``, where that needs other words.
        label: The name of its field in a form. By default, the option's own name.
        hint: An example of what may be typed into that field.
        is_path: Whether that field completes the names of files.
        choices: The values that the form offers, by their labels. The first stands for the default.
        number: The type to read its text as, if it is a number.
        repeat: How several uses of its flag add up: to the ``lines`` of one text, or to a ``list``.
        flag: Its flag, where that is not the option's own name.
        read: Turns the other ways of giving it into the field's type, or raises ValueError.
    """

    default: Any
    help: str
    doc: str = ""
    label: str = ""
    hint: str = ""
    is_path: bool = False
    choices: Mapping[str, Any] | None = None
    number: type[int | float] | None = None
    repeat: Literal["lines", "list"] | None = None
    flag: str = ""
    read: Callable[[Any], Any] | None = None


def option(default: Any, help: str, **details: Any) -> Any:
    """Define a field of a set of options. `Option` describes the arguments."""
    return dataclasses.field(default=default, metadata={"option": Option(default, help, **details)})


def options_of(options_class: type[Any]) -> dict[str, Option]:
    """Return the options of a set by name, in order."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(options_class)}


def takes_keywords(options_class: type[Any]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Let people call a function with each option as a keyword, while the function gets them as one ``options``.

    The options are added to its signature, and to the end of the ``Args`` in its docstring.
    """
    options = options_of(options_class)

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Result:
            given = {name: keywords.pop(name) for name in options if name in keywords}
            return function(*arguments, **keywords, options=options_class(**given))

        signature = inspect.signature(function)
        own = [parameter for name, parameter in signature.parameters.items() if name != "options"]
        added = inspect.signature(options_class).parameters.values()
        in_order = sorted([*own, *added], key=lambda parameter: parameter.kind)  # **others come last
        call.__signature__ = signature.replace(parameters=in_order)  # type: ignore[attr-defined]
        call.__doc__ = _with_options(inspect.getdoc(function) or "", options)
        return call

    return decorate


def _with_options(docstring: str, options: Mapping[str, Option]) -> str:
    """Put the options in the place of the line that describes the argument ``options``."""
    described = "\n".join(
        textwrap.fill(f"{name}: {item.doc or item.help}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, item in options.items()
    )
    return "\n".join(described if line.startswith("    options: ") else line for line in docstring.splitlines())
