"""Diagnostics, with tracebacks and without keys: a run's run.log, and `--debug`."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from circle_kernel.text import printable

LOG_NAME = "run.log"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_PASSWORD_IN_ADDRESS = re.compile(r"(?<=://)[^/\s@]{1,300}@")
_SHORTEST_SECRET = 6
secrets: set[str] = set()  # besides those that the environment names as such


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = _PASSWORD_IN_ADDRESS.sub("[password]@", super().format(record))
        named = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        for secret in sorted(named | secrets, key=len, reverse=True):
            text = text.replace(secret, "[key]") if len(secret) >= _SHORTEST_SECRET else text
        return printable(text)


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
