"""The client's line to one Dask worker."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from queue import SimpleQueue
from typing import Any

from circle_kernel.engines import worker
from circle_kernel.errors import CircleKernelError, HarnessError
from circle_kernel.kernel.client.setup import Setup


class WorkerLost(HarnessError):
    """Its trials go on elsewhere."""


def proof_of(setup: Setup) -> Setup:
    """The part of a setup that a worker proves."""
    return replace(setup, world=None)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, CircleKernelError) else f"{type(error).__name__}: {error}"


class Link:
    """Its thread has the worker prove each of `setups` as they come, and delivers its trials' letters."""

    def __init__(
        self, client: Any, address: str, jobs: int | None, setups: list[Setup], say: Callable[[str], None]
    ) -> None:
        self.address = address
        self.room: dict[Setup, int] = {}  # kernels at once; 0 where the proof failed
        self.inboxes: dict[int, SimpleQueue[worker.Letter]] = {}
        self.lost = False
        self._client, self._setups, self._say = client, setups, say
        self._guest, self._lock = uuid.uuid4().hex, threading.Lock()
        self._refused = False
        threading.Thread(target=self._follow, args=(jobs,), daemon=True).start()

    def may_take(self, setup: Setup) -> bool:
        """True too while the proof is awaited."""
        return not (self.lost or self._refused) and self.room.get(setup) != 0

    def send(self, function: Callable[..., Any], *arguments: object) -> None:
        try:
            self._call(function, *arguments)
        except Exception as error:
            self.lose(describe(error))

    def lose(self, cause: str | None) -> None:
        """Without a cause, it is we who leave."""
        with self._lock:
            if self.lost:
                return
            self.lost = True
        if cause and not self._refused:
            self._say(f"Worker {self.address} was lost ({cause}). Its trials go on elsewhere.")
        for inbox in list(self.inboxes.values()):
            inbox.put(WorkerLost(cause))

    def leave(self) -> None:
        self.lose(None)
        with suppress(Exception):  # the lease ends its kernels if this does not
            self._call(worker.leave)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._client.run(function, self._guest, *arguments, workers=[self.address])[self.address]

    def _follow(self, jobs: int | None) -> None:
        while not self._setups:
            if self.lost:
                return None
            time.sleep(0.02)
        try:
            self._call(worker.join, version("circle-kernel"), jobs)
        except OSError as error:
            return self.lose(describe(error))
        except Exception as error:
            self._refused = True
            return self._say(f"Warning: worker {self.address} takes no trials: {describe(error)}")
        try:
            while not self.lost:
                for setup in self._setups[len(self.room) :]:
                    self.room[setup] = self._prove(setup)
                for number, letter in self._call(worker.collect):
                    if inbox := self.inboxes.get(number):
                        inbox.put(letter)
        except Exception as error:
            self.lose(describe(error))
            self.leave()

    def _prove(self, setup: Setup) -> int:
        try:
            fitting: int = self._call(worker.prove, setup)
        except CircleKernelError as error:
            self._say(f"Warning: worker {self.address} takes no trials: {error}")
            return 0
        if not fitting:
            self._say(
                f"Warning: a trial under {setup.profile.name} can outgrow worker {self.address}, "
                "which runs them one at a time. One that does outgrow its host is an error."
            )
        return fitting or 1
