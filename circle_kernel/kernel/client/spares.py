"""Building the next sandbox ahead of need. A spare has run no code, and is used once, as any other."""

import os
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from circle_kernel.confine.scratch import scratch_parent
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.connection import KernelClient
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import Poll
from circle_kernel.kernel.protocol import Setup

KEPT_S = 5.0
_MOST = 2  # building one takes longer than a short trial does


@dataclass(eq=False)
class _Spare:
    key: tuple[Setup, str]
    built: "Future[KernelClient]" = field(default_factory=Future)
    taken: threading.Event = field(default_factory=threading.Event)


class Spares:
    """Only for a setup that has been used twice in a row, so that a single trial pays for none."""

    _latest: list[tuple[Setup, str]]  # the last two that were taken

    def __init__(self) -> None:
        self._forget()

    def take(self, setup: Setup) -> KernelClient:
        """The oldest spare, even if it must first be finished, or else a new sandbox."""
        key = setup, scratch_parent()
        with self._lock:
            self._latest = [*self._latest[-1:], key]
            if spare := next((each for each in self._spares if each.key == key), None):
                self._spares.remove(spare)
                spare.taken.set()
        if spare and not spare.built.exception():  # whoever needs a sandbox meets a fault for itself
            client = spare.built.result()
            with suppress(HarnessError):
                if client.sandbox.ask(Poll()).exit is None:
                    return client
            client.close()
        return KernelClient(Sandbox(setup))

    def prepare(self, setup: Setup, idle_cores: int) -> None:
        key = setup, scratch_parent()
        if setup.world is not None or os.environ.get("CIRCLE_KERNEL_SPARE") == "0":
            return
        with self._lock, suppress(RuntimeError):  # no thread can start, as when Python is ending
            while self._latest == [key, key] and len(self._spares) < min(idle_cores, _MOST):
                spare = _Spare(key)
                threading.Thread(target=self._keep, args=(spare,), name="spare-kernel", daemon=True).start()
                self._spares.append(spare)

    def _keep(self, spare: _Spare) -> None:
        with ExitStack() as unwanted:
            try:
                client = unwanted.enter_context(closing(KernelClient(Sandbox(spare.key[0]))))
                client.start()
            except Exception as error:
                spare.built.set_exception(error)
            else:
                spare.built.set_result(client)
                spare.taken.wait(KEPT_S)
            with self._lock:
                if spare in self._spares:
                    self._spares.remove(spare)
                elif not spare.built.exception():
                    unwanted.pop_all()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._spares: list[_Spare] = []
        self._latest = []


SPARES = Spares()
os.register_at_fork(after_in_child=SPARES._forget)
