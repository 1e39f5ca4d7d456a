"""Noticing that code which was imported earlier is no longer what its file says."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from workbench.logs import ignoring
from workbench.models.own_code.locations import is_installed
from workbench.source_lines import is_model_code

Namespace = Mapping[str, Any]  # the globals of a module


def stale_files(starts: Iterable[object]) -> list[Path]:
    """List the changed files among those that some classes, functions or modules use, directly or not.

    Python keeps no source, so only the bodies of functions and the constants in capitals can be compared.
    """
    functions: dict[Path, list[types.FunctionType]] = {}
    namespaces: dict[Path, Namespace] = {}
    seen: dict[int, object] = {}
    pending = list(starts)
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        pending.extend(_parts_of(item))
        namespace = _namespace_of(item)
        file = _editable_file(namespace)
        if file is None:
            continue
        if file not in namespaces:
            namespaces[file] = namespace
            pending.extend(namespace.values())
        if isinstance(item, types.FunctionType) and item.__code__.co_filename == namespace["__file__"]:
            functions.setdefault(file, []).append(item)
    return sorted(file for file in namespaces if _differs(file, namespaces[file], functions.get(file, [])))


def _parts_of(item: object) -> list[object]:
    """Return a class's bases and methods, or the function inside a decorator."""
    kind = type(item)  # isinstance would ask lazy objects for their class, and so load them
    if issubclass(kind, type):
        return [*vars(item).values(), *getattr(item, "__bases__", ())]
    if kind is types.FunctionType:
        return [inspect.unwrap(item)]  # type: ignore[arg-type]
    if kind in (staticmethod, classmethod, types.MethodType):
        return [item.__func__]  # type: ignore[attr-defined]
    return []


def _namespace_of(item: Any) -> Namespace:
    if type(item) is types.FunctionType:
        return item.__globals__
    return vars(item) if type(item) is types.ModuleType else {}


def _editable_file(namespace: Namespace) -> Path | None:
    """Return the file of a module, if a person may edit it and Python compiled it in the usual way."""
    if not isinstance(namespace.get("__loader__"), SourceFileLoader) or "__file__" not in namespace:
        return None
    file = Path(namespace["__file__"])
    return None if is_installed(file) or not is_model_code(str(file)) else file


def _differs(file: Path, namespace: Namespace, functions: Iterable[types.FunctionType]) -> bool:
    with ignoring(OSError, SyntaxError, ValueError, outcome=f"{file} is no longer what was imported."):
        tree = ast.parse(file.read_bytes())
        on_disk = set(_code_objects(compile(tree, str(file), "exec", dont_inherit=True)))
        has_other_constant = any(namespace.get(name) != value for name, value in _constants(tree).items())
        return has_other_constant or any(function.__code__ not in on_disk for function in functions)
    return True


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def _constants(tree: ast.Module) -> dict[str, object]:
    """Find the names in capitals that a file sets to a plain value, and nowhere to anything else."""
    stored = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    constants: dict[str, object] = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) if name.isupper() and stored.count(name) == 1:
                constants[name] = value
    return constants
