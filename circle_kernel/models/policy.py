"""How long and how often a provider is asked."""

import random
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from circle_kernel.errors import Cancelled, InputError, ProviderError
from circle_kernel.records import Usage

_LONGEST_WAIT_S = 86_400
# Told why this thread's request is about to be tried again. Models are shared, so it cannot belong to one.
on_retry: ContextVar[Callable[[str], None] | None] = ContextVar("on_retry", default=None)


@dataclass(frozen=True)
class RequestPolicy:
    attempts: int = 8
    timeout_s: float = 600.0  # for one attempt, from start to last byte
    requests_per_minute: float | None = None  # for one open model, retries included
    backoff_s: float = 0.5  # the first wait, which then doubles
    max_backoff_s: float = 30.0
    costly_attempts: int = 3  # of those that are cut off or time out, which are paid for in full
    max_server_delay_s: float = 600.0  # a server that asks for a longer wait stops the run

    def __post_init__(self) -> None:
        if min(self.attempts, self.costly_attempts) < 1:
            raise InputError("A request needs at least one attempt.")
        if not 0 < self.timeout_s <= _LONGEST_WAIT_S:
            raise InputError("The request time-out must be above zero and at most a day.")
        if self.requests_per_minute is not None and not self.requests_per_minute >= 60 / _LONGEST_WAIT_S:
            raise InputError("The rate limit must allow at least one request a day.")
        waits = (self.backoff_s, self.max_backoff_s, self.max_server_delay_s)
        if not all(0 <= wait_s <= _LONGEST_WAIT_S for wait_s in waits):
            raise InputError("A back-off must be between zero and a day.")

    def delay_s(self, failures: int) -> float:
        """Jittered, so that requests which failed together do not return together."""
        longest = min(self.max_backoff_s, self.backoff_s * 2.0 ** min(failures - 1, 64))
        return random.uniform(longest / 2, longest)


class FailedRequest(ProviderError):
    """A ProviderError that says what its attempts cost."""

    def __init__(self, message: str, usage: Usage = Usage()) -> None:  # noqa: B008 (frozen)
        super().__init__(message)
        self.usage = usage


def wait(seconds: float, cancel: threading.Event) -> None:
    if cancel.wait(seconds):
        raise Cancelled("The run is stopping.")


class RateLimit:
    """Spaces requests evenly, over all threads."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._interval_s = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next = 0.0
        self._lock = threading.Lock()

    def reserve(self) -> float:
        """Books the next free moment, and gives the seconds until then."""
        with self._lock:
            now = time.monotonic()
            start = max(now, self._next)
            self._next = start + self._interval_s
        return start - now
