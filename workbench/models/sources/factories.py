"""Loading a model from the user's own code: ``pkg.module:factory`` and ``file.py:factory``."""

from __future__ import annotations

import contextlib
import importlib
import linecache
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from workbench.errors import LoadError, suggest
from workbench.findings import Finding
from workbench.logs import ignoring
from workbench.models.checkpoints.reader import Checkpoint
from workbench.models.configs import factory_arguments
from workbench.models.load_errors import load_errors
from workbench.models.sources.source import Loaded
from workbench.options.load import GivenConfig
from workbench.source_lines import source_line


def load_named_factory(place: str, attribute: str, config: GivenConfig, checkpoint: Checkpoint | None) -> Loaded:
    """Import a class or a function, and call it."""
    file = Path(place).expanduser().absolute() if place.lower().endswith(".py") else None
    with _importable(file.parent if file else Path.cwd()):
        with load_errors(f"Can't import {place}", code="user-code-failed"):
            factory: Any = _run_file(file) if file else importlib.import_module(place)
        for name in attribute.split("."):
            if not hasattr(factory, name):
                own = [key for key, value in vars(factory).items() if callable(value) and not key.startswith("_")]
                raise LoadError(f"{place} has nothing named {name!r}. {suggest(name, own)}", code="unknown-name")
            factory = getattr(factory, name)
        return call_factory(factory, attribute, config, checkpoint)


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


@contextlib.contextmanager
def _importable(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        with ignoring(ValueError, outcome="The imported code has taken its folder off sys.path already."):
            sys.path.remove(str(folder))


def _run_file(file: Path) -> types.ModuleType:
    """Run a file afresh, so that the user's latest changes take effect."""
    if not file.is_file():
        raise LoadError(f"There is no file {file}.", code="missing-file")
    linecache.checkcache(str(file))
    try:
        code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        source = source_line(str(file), error.lineno or 1)
        raise LoadError(
            Finding("load", f"{file.name} is not valid Python: {error.msg}.", source=source, code="user-code-failed")
        ) from error
    packages = list(_packages_around(file))
    name = ".".join([*(folder.name for folder in reversed(packages)), file.stem])
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
        name += "_"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(file)
    module.__package__ = name.rpartition(".")[0]
    with _importable(packages[-1].parent if packages else file.parent):
        exec(code, vars(module))
    return module


def _packages_around(file: Path) -> Iterator[Path]:
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            return
        yield folder
