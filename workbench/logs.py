"""The library's log. It is silent unless a handler is added to the ``workbench`` logger, as ``--verbose`` does."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

logger = logging.getLogger("workbench")


def log_ignored(outcome: str) -> None:
    """Log the exception that is being handled, and what the code does instead of raising it."""
    logger.debug(outcome, exc_info=True, stacklevel=2)


@contextlib.contextmanager
def ignoring(*errors: type[BaseException], outcome: str) -> Iterator[None]:
    """Like ``contextlib.suppress``, but log the exception, and ``outcome``: what the code does instead."""
    try:
        yield
    except errors:
        logger.debug(outcome, exc_info=True, stacklevel=3)
