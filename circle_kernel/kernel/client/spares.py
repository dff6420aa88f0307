"""Building the next sandbox ahead of need. A spare has run no code, and is used once, as any other."""

import logging
import os
import threading
from contextlib import ExitStack, suppress

from circle_kernel.confine.scratch import scratch_parent
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.connection import KernelClient
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import Poll
from circle_kernel.kernel.protocol import Setup

KEPT_S = 5.0


class Connected:
    """A supervised sandbox, and the client for its kernel."""

    def __init__(self, setup: Setup) -> None:
        self.started = False
        with ExitStack() as opened:
            self.sandbox = Sandbox(setup, supervised=True)
            opened.callback(self.sandbox.close)
            self.client = KernelClient(self.sandbox)
            opened.callback(self.client.close)
            self.close = opened.pop_all().close


class Spares:
    """At most one, and only for a setup that has been used twice in a row, so that a single trial pays for none."""

    _spare: "_Spare | None"
    _latest: tuple[Setup, str] | None

    def __init__(self) -> None:
        self._forget()

    def take(self, setup: Setup) -> Connected:
        """The spare, even if it must first be finished, or else a new sandbox."""
        key = setup, scratch_parent()
        with self._lock:
            self._repeated, self._latest = key == self._latest, key
            spare = self._spare if self._spare and self._spare.key == key else None
            if spare:
                self._spare = None
                spare.wanted.set()
        return (spare and spare.collect()) or Connected(setup)

    def prepare(self, setup: Setup) -> None:
        """The caller knows that a core is idle."""
        key = setup, scratch_parent()
        with self._lock:
            wanted = self._repeated and key == self._latest and setup.world is None
            if wanted and self._spare is None and os.environ.get("CIRCLE_KERNEL_SPARE") != "0":
                spare = _Spare(key)
                with suppress(RuntimeError):  # no thread can start, as when Python is ending
                    threading.Thread(
                        target=self._keep, args=(spare,), name="spare-kernel", daemon=True
                    ).start()
                    self._spare = spare

    def _keep(self, spare: "_Spare") -> None:
        if spare.build():
            spare.wanted.wait(KEPT_S)
        with self._lock:
            if unwanted := self._spare is spare:
                self._spare = None
        if unwanted and spare.connected:
            spare.connected.close()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._spare = None
        self._latest = None
        self._repeated = False


class _Spare:
    def __init__(self, key: tuple[Setup, str]) -> None:
        self.key, self.wanted = key, threading.Event()
        self.connected: Connected | None = None
        self._built = threading.Event()

    def build(self) -> bool:
        try:
            self.connected = Connected(self.key[0])
            self.connected.client.start()
            self.connected.started = True
        except Exception:  # whoever needs a sandbox meets the fault for itself
            logging.getLogger(__name__).debug("A spare sandbox could not be built.", exc_info=True)
        finally:
            self._built.set()
        return self.connected is not None and self.connected.started

    def collect(self) -> Connected | None:
        self._built.wait()
        if self.connected:
            with suppress(HarnessError):
                if self.connected.started and self.connected.sandbox.ask(Poll()).exit is None:
                    return self.connected
            self.connected.close()
        return None


SPARES = Spares()
os.register_at_fork(after_in_child=SPARES._forget)
