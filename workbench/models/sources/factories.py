"""Loading a model from the user's own code: ``pkg.module:factory`` and ``file.py:factory``."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import torch

from workbench.errors import LoadError, suggest
from workbench.files import as_path
from workbench.logs import ignoring
from workbench.models.checkpoints.reader import Checkpoint
from workbench.models.configs import factory_arguments
from workbench.models.load_errors import load_errors
from workbench.models.own_code.fresh_imports import OwnCode
from workbench.models.sources.source import Loaded
from workbench.options.load import GivenConfig


def own_code_for(place: str) -> OwnCode:
    """Make an empty set of modules for ``file.py`` or ``pkg.module``."""
    importlib.invalidate_caches()
    file = _file_of(place)
    if file:
        return OwnCode(list(dict.fromkeys([_import_root(file), file.parent])))
    home = _home_of(place.partition(".")[0])
    return OwnCode([Path.cwd()], projects=[home] if home else [])


def load_named_factory(
    place: str, attribute: str, own_code: OwnCode, config: GivenConfig, checkpoint: Checkpoint | None
) -> Loaded:
    """Import a class or a function, and call it. ``own_code`` must be active."""
    return call_factory(import_named(place, attribute, own_code), attribute, config, checkpoint)


def import_named(place: str, attribute: str, own_code: OwnCode) -> Any:
    """Import something from ``file.py`` or ``pkg.module``. ``own_code`` must be active."""
    file = _file_of(place)
    if file and not file.is_file():
        raise LoadError(f"There is no file {file}.", code="missing-file")
    with load_errors(f"Can't import {place}", code="user-code-failed"):
        if file:
            module_name = ".".join([*file.parent.relative_to(_import_root(file)).parts, file.stem])
            factory: Any = own_code.run_file(file, module_name)
        else:
            factory = importlib.import_module(place)
    for name in attribute.split("."):
        if not hasattr(factory, name):
            own = [key for key, value in vars(factory).items() if callable(value) and not key.startswith("_")]
            raise LoadError(f"{place} has nothing named {name!r}. {suggest(name, own)}", code="unknown-name")
        factory = getattr(factory, name)
    return factory


def call_factory(factory: Any, name: str, config: GivenConfig, checkpoint: Checkpoint | None) -> Loaded:
    """Call a class or a function with the keyword arguments of a config."""
    if isinstance(factory, torch.nn.Module):
        return Loaded(factory, name)
    if not callable(factory):
        raise LoadError(
            f"{name} is a {type(factory).__name__}, not a class or a function that makes a model.", code="not-a-model"
        )
    arguments, findings = factory_arguments(factory, name, config, checkpoint)
    with load_errors(f"{name} fails", code="user-code-failed"):
        module = factory(**arguments)
    if not isinstance(module, torch.nn.Module):
        raise LoadError(f"{name} returns a {type(module).__name__}, not a torch.nn.Module.", code="not-a-model")
    return Loaded(module, name, findings=findings)


def _file_of(place: str) -> Path | None:
    return Path(os.path.abspath(as_path(place))) if place.lower().endswith(".py") else None  # noqa: PTH100 (ends "..")


def _import_root(file: Path) -> Path:
    """Return the folder around a file's outermost package, or its own folder if it is in none."""
    levels = [0]
    with ignoring(OSError, outcome="Importing the file will say what is wrong."):
        # Relative imports show that it is in a package, even if that has no __init__.py.
        levels += map(len, re.findall(rb"^\s*from (\.+)", file.read_bytes(), re.MULTILINE))
    outside = list(file.parents)[max(levels) :]
    return next((folder for folder in outside if not (folder / "__init__.py").is_file()), file.parent)


def _home_of(package: str) -> Path | None:
    """Return the file or folder that a top-level module would be imported from."""
    with ignoring(ImportError, ValueError, outcome="Importing the module will say what is wrong."):
        spec = importlib.util.find_spec(package)
        return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    return None
