"""Turning the errors of other people's loading code into LoadErrors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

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
