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

from workbench.logs import ignoring
from workbench.logs import logger as own_logger

# The logs of each thread's open blocks, innermost last.
_LogsByThread = dict[int, list[io.StringIO]]


@contextlib.contextmanager
def collected_output() -> Iterator[io.StringIO]:
    """Collect what this thread prints, logs and warns about. The workbench's own log is not collected."""
    log = io.StringIO()
    with _redirection.into(log), _log_records_into(log):
        yield log


class _RoutedStream:
    """Stands in for stdout or stderr. A thread that is collecting writes to its log, and any other to the stream."""

    def __init__(self, stream: Any, logs: _LogsByThread) -> None:
        self._stream = stream
        self._logs = logs

    def write(self, text: str) -> int:
        logs = self._logs.get(threading.get_ident())
        target = logs[-1] if logs else self._stream
        return int(target.write(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Redirection:
    """The one replacement of stdout, stderr and the warnings' settings that all threads share.

    These belong to the whole process, and threads may leave their blocks in any order. So the first block to open
    replaces them, and the last one to close restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logs: _LogsByThread = {}
        self._originals = contextlib.ExitStack()

    @contextlib.contextmanager
    def into(self, log: io.StringIO) -> Iterator[None]:
        """Send what this thread prints and warns about to ``log``."""
        thread = threading.get_ident()
        with self._lock:
            if not self._logs:
                self._install()
            self._logs.setdefault(thread, []).append(log)
        try:
            # This also makes Python forget which warnings it has shown, so that each block gets them again.
            warnings.simplefilter("default")
            yield
        finally:
            with self._lock:
                self._logs[thread].remove(log)
                if not self._logs[thread]:
                    del self._logs[thread]
                if not self._logs:
                    self._originals.close()

    def _install(self) -> None:
        # A logging handler that is made inside a block keeps its stream. With a new dict for each replacement, such a
        # leftover stream only passes text on.
        self._logs = {}
        stdout: Any = _RoutedStream(sys.stdout, self._logs)
        stderr: Any = _RoutedStream(sys.stderr, self._logs)
        self._originals.enter_context(contextlib.redirect_stdout(stdout))
        self._originals.enter_context(contextlib.redirect_stderr(stderr))
        self._originals.enter_context(warnings.catch_warnings())
        warnings.showwarning = _print_warning  # type: ignore[assignment]


_redirection = _Redirection()


def _print_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
    sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))


@contextlib.contextmanager
def _log_records_into(log: io.StringIO) -> Iterator[None]:
    """Write what other libraries log from this thread to ``log``, and keep it from their handlers."""
    thread = threading.get_ident()

    def divert(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread or record.name == own_logger.name:
            return True
        with ignoring(Exception, outcome="A library's malformed log record is left out of the collected output."):
            log.write(f"{record.name}: {record.getMessage()}\n")
        return False

    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    for handler in handlers:
        handler.addFilter(divert)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(divert)
