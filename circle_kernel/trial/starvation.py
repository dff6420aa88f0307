"""Running again what neighbours kept from its core."""

import logging
from collections.abc import Callable
from typing import TypeVar

from circle_kernel.kernel.client.session import Starved
from circle_kernel.trial.job import Events

T = TypeVar("T")
_ATTEMPTS = 3


def unstarved(attempt: Callable[[bool], T], events: Events) -> T:
    """`attempt` is told whether it is a repeat, which must start from the first cell in a patient kernel."""
    for number in range(_ATTEMPTS - 1):
        try:
            return attempt(number > 0)
        except Starved as error:
            logging.getLogger(__name__).info("A trial runs again, because %s.", error)
            events.restarted(str(error))
    return attempt(True)
