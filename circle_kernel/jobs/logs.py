"""Diagnostics, with tracebacks and without keys: a run's run.log, and `--debug`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from circle_kernel.text import printable, redacted

LOG_NAME = "run.log"


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(redacted(super().format(record)))


@contextmanager
def logged_to(handler: logging.Handler) -> Iterator[None]:
    """All that this package logs meanwhile. Warnings still reach a person who has set up no logging."""
    logger = logging.getLogger("circle_kernel")
    handler.setFormatter(_Redacting("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    alone = not logger.hasHandlers() and isinstance(handler, logging.FileHandler)
    handlers, level = [handler, *filter(None, [logging.lastResort if alone else None])], logger.level
    logger.handlers += handlers
    logger.setLevel(logging.DEBUG)
    try:
        yield
    except Exception:
        logger.debug("Stopped by an error.", exc_info=True)
        raise
    finally:
        logger.setLevel(level)
        for each in handlers:
            logger.removeHandler(each)
        handler.close()
