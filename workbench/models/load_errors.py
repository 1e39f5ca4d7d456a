"""Turning the errors of other people's loading code into LoadErrors."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType

from workbench.errors import LoadError, WorkbenchError, finding_from
from workbench.finding_codes import Code
from workbench.models.console_output import collected_output


@contextlib.contextmanager
def load_errors(lead: str, fix: str | None = None, *, code: Code) -> Iterator[None]:
    """Keep a library quiet while it loads, and turn its failure into a LoadError at the user's line of code."""
    with collected_output() as log:
        try:
            yield
        except WorkbenchError:
            raise
        except (Exception, SystemExit) as error:
            raise LoadError(finding_from(error, "load", lead, fix=fix, log=log.getvalue(), code=code)) from error


def optional_package(name: str) -> ModuleType:
    """Import one of the packages of the extra ``models``."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise LoadError(
            f"This source needs the package {name}: `pip install {name}` ({error}).", code="missing-package"
        ) from error
