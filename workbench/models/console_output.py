"""Collecting the hundreds of lines that torch prints, without touching what other threads print."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from workbench.logs import logger as own_logger


class _Diverted:
    """A stream that sends one thread's writes elsewhere."""

    def __init__(self, stream: Any, log: io.StringIO) -> None:
        self._stream, self._log, self._thread = stream, log, threading.get_ident()

    def write(self, text: str) -> int:
        return int((self._log if threading.get_ident() == self._thread else self._stream).write(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def collected_output() -> Iterator[io.StringIO]:
    """Collect what this thread prints, logs and warns of."""
    log, thread = io.StringIO(), threading.get_ident()

    def divert(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread or record.name == own_logger.name:
            return True
        with contextlib.suppress(Exception):  # as logging itself does with a malformed record
            log.write(f"{record.name}: {record.getMessage()}\n")
        return False

    def note(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))

    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    out: Any = _Diverted(sys.stdout, log)
    err: Any = _Diverted(sys.stderr, log)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), warnings.catch_warnings():
        warnings.simplefilter("default")
        warnings.showwarning = note  # type: ignore[assignment]
        for handler in handlers:
            handler.addFilter(divert)
        try:
            yield log
        finally:
            # A handler made inside the block keeps these streams.
            out._thread = err._thread = None
            for handler in handlers:
                handler.removeFilter(divert)
