"""The user's own function or rule as an edit's argument, and how a recipe finds it again."""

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
from workbench.file_kinds import refuse_lfs_pointer
from workbench.files import as_path
from workbench.logs import log_ignored


class Code(Argument):
    """An object, or a reference such as ``file.py:name`` or ``pkg.module:name``, which is imported when needed."""

    def __init__(self, given: Any, pinned_source: str | None = None) -> None:
        if isinstance(given, dict) and not all(isinstance(given.get(key), str) for key in ("name", "source")):
            raise ValueError("the stored code is damaged")
        if isinstance(given, str) and not given.rpartition(":")[0]:
            raise ValueError(f"{given!r} doesn't say where the code is; write file.py:name")
        self._given = given
        self._pinned_source = pinned_source

    @property
    def name(self) -> str:
        """The name of the object, or the reference to it."""
        if isinstance(self._given, str):
            return self._given
        if isinstance(self._given, dict):
            return str(self._given["name"])
        own_name: str | None = getattr(self._given, "__name__", None)
        if own_name:
            return own_name
        reference = _reference_to(self._given)
        return reference.rpartition(":")[2] if reference else "rule"

    @property
    def runs_code(self) -> bool:
        return True

    @property
    def definition(self) -> str:
        """The source code that a script needs in order to define the object, or empty if it can be imported."""
        stored = self.json()
        return stored["source"] if isinstance(stored, dict) else ""

    @functools.cached_property
    def target(self) -> Any:
        """The object itself. Loading it runs the user's code."""
        if not isinstance(self._given, str | dict):
            return self._given
        try:
            if isinstance(self._given, dict):
                return _run_source(self._given["source"])[self._given["name"]]
            return _import_reference(self._given)
        except (Exception, SystemExit) as error:
            raise EditError(finding_from(error, "edit", f"Can't load {self.name}", code="user-code-failed")) from error

    def pinned(self) -> Code:
        """Return the same code, to be stored with the values that its constants have now, whatever later cells do."""
        return Code(self._given, _standalone_source(self._given)) if callable(self._given) else self

    def python(self, arrays: dict[str, Any] | None) -> str:
        if isinstance(self._given, str):
            return repr(self._given)
        return self.name if arrays is None or self.definition else repr(self.json())

    def json(self) -> Any:
        if isinstance(self._given, str | dict):
            return self._given
        source = self._pinned_source or _standalone_source(self._given)
        if source:
            return {"name": self.name, "source": source}
        reference = _reference_to(self._given)
        if reference:
            return reference
        raise EditError(
            f"{self.name} can't be stored: define it with def, or bind it to a name, at a file's top level.",
            code="code-not-storable",
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._given == other._given

    def __hash__(self) -> int:
        return hash(self.name)


def as_code(given: Any) -> Code:
    """Make `Code` from an object or a reference to one."""
    return given if isinstance(given, Code) else Code(given)


def _import_reference(reference: str) -> Any:
    place, _, name = reference.strip().rpartition(":")
    if place.lower().endswith(".py"):
        refuse_lfs_pointer(as_path(place))
        names = runpy.run_path(str(as_path(place)))
    else:
        names = vars(importlib.import_module(place))
    if name not in names:
        advice = "; run the cell that defines it" if place == "__main__" else ""
        raise NameError(f"{place} has no {name}{advice}")
    return names[name]


def _run_source(source: str) -> dict[str, Any]:
    file = f"<recipe {hash(source) & 0xFFFFFF:x}>"
    # Tracebacks and onnxscript look the source up here.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names: dict[str, Any] = {"__name__": "recipe"}
    exec(compile(source, file, "exec", dont_inherit=True), names)
    return names


def _reference_to(target: Any) -> str | None:
    """Return ``module:name`` for an object that some module has a name for. ``__main__`` is tried last."""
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
        log_ignored("The code is stored by its name, if it has one, and not by its source.")
        return None
    # Annotations may name what the body doesn't.
    lines = ["from __future__ import annotations", *sorted(parts, key=lambda part: part.startswith("def "))]
    return "\n".join(f"\n{line}" if line.startswith("def ") else line for line in lines)


def _definitions(function: Any, seen: set[Any]) -> Iterator[str]:
    """Yield the statements that a function needs, and then its source. Raises TypeError if it can't stand alone."""
    if not isinstance(function, types.FunctionType):
        raise TypeError(function)
    source = textwrap.dedent(inspect.getsource(function))
    if not source.startswith(f"def {function.__name__}(") or not _is_plain(function.__defaults__):
        raise TypeError(function)
    seen.add(function)
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    code = compile(f"from __future__ import annotations\n{source}", "", "exec")
    for name in dict.fromkeys(_global_names(code)):
        if name not in known or known[name] is function:
            continue
        value = known[name]
        if isinstance(value, types.ModuleType):
            yield f"import {_aliased(value.__name__, name)}"
        elif _is_plain(value):
            yield f"{name} = {python_for(value) if isinstance(value, float) else repr(value)}"
        elif getattr(value, "__globals__", None) is function.__globals__ and getattr(value, "__name__", "") == name:
            if value not in seen:  # a helper from the same file
                yield from _definitions(value, seen)
        else:
            yield _import_statement(value, name, function.__module__)
    yield source


def _import_statement(value: Any, name: str, users_module: str) -> str:
    """Write the import of an object under ``name``. Raises TypeError unless it comes from another module."""
    module = getattr(value, "__module__", "__main__")
    own_name = getattr(value, "__name__", "")
    if module in ("__main__", users_module) or getattr(sys.modules.get(module), own_name, None) is not value:
        raise TypeError(value)
    return f"from {module} import {_aliased(own_name, name)}"


def _aliased(own_name: str, name: str) -> str:
    return name if name == own_name else f"{own_name} as {name}"


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
