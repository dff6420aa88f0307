"""Running again what neighbours kept from its core."""

import logging
from collections.abc import Callable
from typing import TypeVar

from circle_kernel.kernel.client.session import InDoubt
from circle_kernel.trial.job import Events

T = TypeVar("T")
_ATTEMPTS = 3


def run_again_if_in_doubt(attempt: Callable[[bool], T], events: Events) -> T:
    """`attempt` is told whether it is a repeat, which starts from the first cell and extends the wall limit."""
    for number in range(_ATTEMPTS - 1):
        try:
            return attempt(number > 0)
        except InDoubt as error:
            logging.getLogger(__name__).info("A trial runs again, because %s.", error)
            events.restarted(str(error))
    return attempt(True)
