"""Sharing out the host's cores among all kernels, those of other runs and users too."""

import errno
import itertools
import os
import random
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress


def host_cores() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class CoreLease:
    """A claim is a bound abstract socket, which needs no shared folder and ends with its process."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._claims: dict[int, socket.socket] = {}

    def take(self, pids: Iterable[int]) -> None:
        """Claim the least used cores, and keep these processes and their future children on them."""
        if sys.platform != "linux":
            return
        cores = host_cores()
        random.shuffle(cores)
        for turn in itertools.count():  # a second claim on a core is made only when none is free
            for core in cores:
                if len(self._claims) < self._count and core not in self._claims:
                    self._claim(core, turn)
            if len(self._claims) >= min(self._count, len(cores)):
                break
        for pid in pids:
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(int(thread), self._claims)

    def release(self) -> None:
        while self._claims:
            self._claims.popitem()[1].close()

    def _claim(self, core: int, turn: int) -> None:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0circle-kernel-core-{core}-{turn}")
            self._claims[core] = claim
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
