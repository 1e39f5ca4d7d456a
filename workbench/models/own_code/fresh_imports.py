"""Importing a model's own files afresh, into a set of modules that belongs to that model."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import importlib.util
import io
import linecache
import re
import sys
import types
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from workbench.errors import LoadError, finding_from, first_line
from workbench.file_kinds import refuse_lfs_pointer
from workbench.findings import Finding
from workbench.logs import log_ignored
from workbench.models.own_code.locations import NEVER_RELOADED, is_installed, is_own_folder
from workbench.models.own_code.staleness import stale_files
from workbench.source_lines import source_line

Modules = dict[str, Any]  # a part of sys.modules

# How libraries refuse to register an operator or a model for the second time.
_REGISTERED_TWICE = re.compile(r"\balready\b|\btwice\b|multiple times|\bduplicate", re.IGNORECASE)

# The modules that were left in sys.modules for pickle and inspect to find. The next load may replace them.
_left_behind: weakref.WeakSet[types.ModuleType] = weakref.WeakSet()


class OwnCode:
    """The person's modules as one load found them on disk. Hold `model_lock` to use it, since sys.modules is shared.

    Attributes:
        roots: The folders that come first on the import path.
        findings: Where the code that runs is not the code on disk.
        sources: The files that have been imported, and what they said then.
    """

    def __init__(self, roots: Sequence[Path], projects: Sequence[Path] = (), *, may_borrow: bool = False) -> None:
        """Start with no modules.

        Args:
            roots: See the class.
            projects: Further places of the model's code, which are on the import path already.
            may_borrow: A module that is nowhere on the path may come from the file that an earlier load used.
        """
        self._may_borrow = may_borrow
        self.roots = tuple(roots)
        self._places = (*roots, *projects)
        self.findings: list[Finding] = []
        self.sources: dict[str, bytes] = {}
        self._modules: Modules = {}
        self._set_aside: Modules | None = None
        self._path_entries = [str(root) for root in roots]

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Let imports of the person's files find this load's modules, and not those of the notebook or another load."""
        if self._set_aside is not None:
            yield
            return
        self._set_aside = self._take_own_modules()
        sys.modules.update(self._modules)
        outer_path = list(sys.path)
        sys.path[:0] = self._path_entries
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            with _lines_as_imported(self.sources):
                yield
        finally:
            sys.meta_path.remove(self)
            self._modules = self._take_own_modules()
            self._restore_path(outer_path)
            _restore_modules(self._set_aside, self._modules)
            self._set_aside = None

    def run_file(self, file: Path, name: str) -> types.ModuleType:
        """Import a file under a name, or under a similar one if that belongs to a library."""
        while name in sys.modules:
            name += "_"
        loader = _FreshLoader(name, str(file), self)
        module = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=str(file)))
        module.__file__ = str(file)
        sys.modules[name] = module
        loader.exec_module(module)
        return sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        """Find a module as Python would, and have it compiled from its source if it is the person's own."""
        later_finders = sys.meta_path[sys.meta_path.index(PathFinder) :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None) or self._spec_from_notebook(name)
        top = name.partition(".")[0]
        is_own = self._is_own(top, sys.modules[top]) if path and top in sys.modules else self._is_own_spec(spec)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_own:
            spec.loader = _FreshLoader(name, spec.origin, self)
        return spec

    def use_earlier_copy(self, name: str, file: Path, error: Exception) -> None:
        """Deal with a file that registers something in a library, and so can run only once in a process."""
        earlier = (self._set_aside or {}).get(name)
        if getattr(earlier, "__file__", None) != str(file):
            raise error
        if _has_changed(earlier, file):
            lead = f"{file.name} has changed, but can't run twice in one process"
            raise LoadError(finding_from(error, "load", lead, fix="Restart the kernel.", code="stale-code")) from error
        log_ignored(f"The earlier copy of {name} is used.")
        sys.modules.update({key: item for key, item in (self._set_aside or {}).items() if _is_within(key, name)})
        message = f"{file.name} can't run twice in one process, so its earlier copy is used: {first_line(error)}"
        fix = "If you have changed a file that it imports, restart the kernel."
        self.findings.append(Finding("load", message, fix=fix, code="stale-code"))

    def note_imports(self, tree: ast.Module) -> None:
        """Report a file of the person's that can't be imported, because a library of its name has been."""
        for name in _absolute_imports(tree) & sys.modules.keys() - NEVER_RELOADED - sys.stdlib_module_names:
            files = (root / file for root in self.roots for file in (f"{name}.py", f"{name}/__init__.py"))
            hidden = next(filter(Path.is_file, files), None)
            if hidden and not is_installed(hidden) and not self._is_own(name, sys.modules[name]):
                message = f"`import {name}` gives the installed library, which is in use already, and not {hidden}."
                finding = Finding("load", message, fix="Give your file another name.", code="stale-code")
                if finding not in self.findings:
                    self.findings.append(finding)

    def _spec_from_notebook(self, name: str) -> ModuleSpec | None:
        """Find a file that the notebook imported from a place which is not on the import path."""
        theirs = (self._set_aside or {}).get(name)
        file = getattr(theirs, "__file__", None)
        if file is None or "." in name or not Path(file).is_file():
            return None
        if theirs in _left_behind and not self._may_borrow:
            return None
        return importlib.util.spec_from_file_location(name, file)

    def _take_own_modules(self) -> Modules:
        """Remove the person's modules from sys.modules, and return them."""
        modules = sys.modules.copy()
        tops = {name for name, module in modules.items() if "." not in name and self._is_own(name, module)}
        return {name: sys.modules.pop(name) for name in modules if name.partition(".")[0] in tops}

    def _is_own(self, name: str, module: object) -> bool:
        namespace = vars(module) if type(module) is types.ModuleType else {}  # a lazy module would load itself
        return name not in NEVER_RELOADED and self._is_own_spec(namespace.get("__spec__"))

    def _is_own_spec(self, spec: ModuleSpec | None) -> bool:
        if spec is None or spec.name in NEVER_RELOADED:
            return False
        places = list(spec.submodule_search_locations or ())
        if not places and isinstance(spec.loader, SourceFileLoader):
            places = [spec.loader.path]
        return bool(places) and all(_is_own_place(place, self._places) for place in places)

    def _restore_path(self, outer_path: list[str]) -> None:
        """Take the person's folders off sys.path, and keep them for the next use. What libraries added stays."""
        added = Counter(sys.path) - Counter(outer_path)
        theirs = [entry for entry in added if not is_own_folder(Path(entry).absolute(), self._places)]
        staying = [entry for entry in theirs if entry not in self._path_entries]
        self._path_entries = [entry for entry in added if entry not in staying]
        sys.path[:] = [*outer_path, *staying]


class _FreshLoader(SourceFileLoader):
    """Compiles a file anew. Python's own cache misses an edit that keeps the size and comes within a second.

    Attributes:
        source: What was compiled.
    """

    def __init__(self, name: str, path: str, own_code: OwnCode) -> None:
        super().__init__(name, path)
        self._own_code = own_code
        self.source = b""

    def get_code(self, fullname: str) -> types.CodeType:
        linecache.checkcache(self.path)
        refuse_lfs_pointer(Path(self.path))
        self.source = self.get_data(self.path)
        try:
            code = compile(self.source, self.path, "exec", dont_inherit=True)
        except SyntaxError as error:
            message = f"{Path(self.path).name} is not valid Python: {error.msg}."
            line = source_line(self.path, error.lineno or 1)
            raise LoadError(Finding("load", message, source=line, code="user-code-failed")) from error
        self._own_code.sources[self.path] = self.source
        return code

    def exec_module(self, module: types.ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception as error:
            if isinstance(error, LoadError) or not _REGISTERED_TWICE.search(str(error)):
                raise
            self._own_code.use_earlier_copy(self.name, Path(self.path), error)
        self._own_code.note_imports(ast.parse(self.source))


@contextlib.contextmanager
def _lines_as_imported(sources: Mapping[str, bytes]) -> Iterator[None]:
    """Make tracebacks quote the code that runs, also if its file has been edited since."""
    files = list(sources)
    for file in files:  # linecache never refreshes an entry that has no time
        linecache.cache[file] = 0, None, list(io.StringIO(importlib.util.decode_source(sources[file]))), file
    try:
        yield
    finally:
        for file in files:
            linecache.cache.pop(file, None)


@functools.cache
def _is_own_place(place: str, roots: tuple[Path, ...]) -> bool:
    return is_own_folder(Path(place).absolute().parent, roots)


def _restore_modules(set_aside: Modules, fresh: Modules) -> None:
    """Give the notebook its modules back, and leave the fresh ones under all other names."""
    in_notebook = _packages_named_in_notebook()
    tops = {name: module for name, module in set_aside.items() if "." not in name}
    notebooks = {name for name, module in tops.items() if module not in _left_behind or name in in_notebook}
    left = {name: module for name, module in fresh.items() if name.partition(".")[0] not in notebooks}
    sys.modules.update({name: module for name, module in set_aside.items() if name.partition(".")[0] not in left})
    sys.modules.update(left)
    _left_behind.update(module for name, module in left.items() if "." not in name)


def _packages_named_in_notebook() -> set[str]:
    """Find the packages whose modules, classes or functions the notebook has names for."""
    names = set()
    for name, value in list(vars(sys.modules["__main__"]).items()):
        if name.startswith("_"):  # IPython keeps each cell's result under such a name
            continue
        if type(value) is types.ModuleType:
            names.add(value.__name__)
        elif issubclass(type(value), type | types.FunctionType):
            names.add(str(value.__module__))
    return {name.partition(".")[0] for name in names}


def _has_changed(module: Any, file: Path) -> bool:
    loader = module.__loader__
    return loader.source != file.read_bytes() if isinstance(loader, _FreshLoader) else file in stale_files([module])


def _is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def _absolute_imports(tree: ast.Module) -> set[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}
