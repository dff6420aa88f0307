"""The process that speaks to a target. When its connection to us closes, it stops the program and tidies up.

A user's function may hang, exit or run the program in its own process, so it needs this distance too.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.probe.targets.base import Flooded, Received, Send, Target

CLOSE_S = 12
_OPENERS = {
    "jupyter": "jupyter:jupyter",
    "mcp": "mcp:mcp",
    "command": "local:command",
    "python": "local:function",
}


class _Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._busy = connection, False
        self._requests: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        self._tidy: str | None = None

    def run(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        Thread(target=self._listen, daemon=True).start()
        if not (first := self._requests.get()):
            return
        sys.path += [folder for folder in first["path"] if folder not in sys.path]
        target = Target(**first["target"])
        try:
            with resolve_name(f"circle_kernel.probe.targets.{_OPENERS[target.kind]}")(target) as send:
                with suppress(KeyboardInterrupt):
                    self._serve(send)
                self._limit(CLOSE_S / 2)
                with suppress(KeyboardInterrupt):
                    if self._tidy:
                        self._send(send, self._tidy, None)
        except InputError as error:
            self._tell({"error": str(error)})
        except Exception as error:
            self._tell({"error": f"The target cannot be used ({type(error).__name__}: {error})."})

    def _serve(self, send: Send) -> None:
        self._tell({})
        while request := self._requests.get():
            self._tidy = request["tidy"]
            self._tell(self._send(send, request["code"], request["most"]))

    def _send(self, send: Send, code: str, most: int | None) -> dict[str, Any]:
        received, self._busy = Received(most), True
        try:
            return asdict(send(code, received))
        except Flooded:
            return asdict(received.reply("far more came back than the program prints", down=True))
        finally:
            self._busy = False

    def _tell(self, message: dict[str, Any]) -> None:
        with suppress(OSError):
            self._connection.send_bytes(json.dumps(message).encode())

    def _limit(self, seconds: float) -> None:
        """So that a target that does not answer leaves time to remove its kernel."""
        signal.signal(signal.SIGALRM, self._interrupt)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def _interrupt(self, *_: object) -> None:
        if self._busy:
            raise KeyboardInterrupt

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._requests.put(json.loads(self._connection.recv_bytes()))
        self._requests.put(None)
        if self._busy:
            os.killpg(0, signal.SIGINT)  # as Ctrl-C would, so that what a function started gets it too
        time.sleep(CLOSE_S)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    _Worker(Connection(descriptor)).run()
