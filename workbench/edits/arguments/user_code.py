"""The person's own function or rule as an edit's argument, and how a recipe finds it again."""

from __future__ import annotations

import dis
import functools
import importlib
import inspect
import linecache
import runpy
import sys
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.edits.arguments.literals import Argument, python_for
from workbench.errors import EditError, finding_from


class Code(Argument):
    """An object, or the place of one: ``file.py:name`` or ``pkg.module:name``. It is imported when first needed."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, dict) and not all(isinstance(given.get(key), str) for key in ("name", "source")):
            raise ValueError("the stored code is damaged")
        if isinstance(given, str) and not given.rpartition(":")[0]:
            raise ValueError(f"{given!r} names no code; write file.py:name")
        self._given = given

    @property
    def name(self) -> str:
        """What it is called."""
        if isinstance(self._given, str | dict):
            return self._given if isinstance(self._given, str) else str(self._given["name"])
        return getattr(self._given, "__name__", None) or (_place_of(self._given) or ":rule").rpartition(":")[2]

    @property
    def definition(self) -> str:
        """The source that a script needs for it."""
        stored = self.json()
        return stored["source"] if isinstance(stored, dict) else ""

    @functools.cached_property
    def target(self) -> Any:
        """The object."""
        if not isinstance(self._given, str | dict):
            return self._given
        try:
            if isinstance(self._given, dict):
                return _run_source(self._given["source"])[self._given["name"]]
            place, _, name = self._given.strip().rpartition(":")
            is_file = place.lower().endswith(".py")
            names = runpy.run_path(str(Path(place).expanduser())) if is_file else vars(importlib.import_module(place))
            if name not in names:
                raise NameError(f"{place} has no {name}" + "; run the cell that defines it" * (place == "__main__"))
            return names[name]
        except (Exception, SystemExit) as error:
            raise EditError(finding_from(error, "edit", f"Can't load {self.name}", code="user-code-failed")) from error

    def python(self, arrays: dict[str, Any] | None) -> str:
        if isinstance(self._given, str):
            return repr(self._given)
        return self.name if arrays is None or self.definition else repr(self.json())

    def json(self) -> Any:
        if isinstance(self._given, str | dict):
            return self._given
        if source := _standalone_source(self._given):
            return {"name": self.name, "source": source}
        if place := _place_of(self._given):
            return place
        raise EditError(
            f"{self.name} can't be stored: define it with def, or bind it to a name, at a file's top level.",
            code="code-not-storable",
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._given == other._given

    def __hash__(self) -> int:
        return hash(self.name)


def as_code(given: Any) -> Code:
    """Take an object or its place."""
    return given if isinstance(given, Code) else Code(given)


def _run_source(source: str) -> dict[str, Any]:
    file = f"<recipe {hash(source) & 0xFFFFFF:x}>"
    linecache.cache[file] = (
        len(source),
        None,
        source.splitlines(keepends=True),
        file,
    )  # for errors, and for onnxscript
    names: dict[str, Any] = {"__name__": "recipe"}
    exec(compile(source, file, "exec", dont_inherit=True), names)
    return names


def _place_of(target: Any) -> str | None:
    """Find a module that has a name for an object, the person's own main one last."""
    for module_name, module in sorted(sys.modules.copy().items(), key=lambda item: item[0] == "__main__"):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is target and not name.startswith("_"):
                file = getattr(module, "__file__", None)
                is_loose_file = file and module_name != "__main__" and not getattr(module, "__package__", "")
                return f"{Path(str(file)).name if is_loose_file else module_name}:{name}"
    return None


def _standalone_source(function: Any) -> str | None:
    """Write a function with the imports, constants and helpers that it needs, if that is all that it needs."""
    try:
        parts = dict.fromkeys(_definitions(function, set()))
    except (TypeError, OSError):
        return None
    # Annotations may name what the body doesn't.
    lines = ["from __future__ import annotations", *sorted(parts, key=lambda part: part.startswith("def "))]
    return "\n".join(f"\n{line}" if line.startswith("def ") else line for line in lines)


def _definitions(function: Any, seen: set[Any]) -> Iterator[str]:
    source = textwrap.dedent(inspect.getsource(function)) if isinstance(function, types.FunctionType) else ""
    if not source.startswith(f"def {function.__name__ if source else ''}(") or not _is_plain(function.__defaults__):
        raise TypeError(function)
    seen.add(function)
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    code = compile(f"from __future__ import annotations\n{source}", "", "exec")
    for name in dict.fromkeys(_global_names(code)):
        if name in known and (value := known[name]) is not function:
            if isinstance(value, types.ModuleType):
                yield f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
            elif _is_plain(value):
                yield f"{name} = {python_for(value) if isinstance(value, float) else repr(value)}"
            elif getattr(value, "__globals__", None) is function.__globals__ and getattr(value, "__name__", "") == name:
                yield from () if value in seen else _definitions(value, seen)
            elif (home := getattr(value, "__module__", "__main__")) not in ("__main__", function.__module__) and (
                getattr(sys.modules.get(home), own_name := getattr(value, "__name__", ""), None) is value
            ):
                yield f"from {home} import {own_name}" + f" as {name}" * (name != own_name)
            else:
                raise TypeError(value)
    yield source


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        yield from _global_names(constant) if isinstance(constant, types.CodeType) else ()


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
